"""Signals, exit codes and the end of every process that a run started."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from retape.store.reader import open_cassette
from support.world import NO_NAMESPACES, RETAPE, python

both_ways = pytest.mark.parametrize("isolate", ["on", "off"])

# Names each signal that it gets, until SIGUSR1.
PATIENT = """
    import signal, subprocess, sys, urllib.request
    urllib.request.urlopen("https://api.example.test/").read()
    wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", flush=True)
    while (heard := signal.sigwait(wanted)) != signal.SIGUSR1:
        print(heard.name, flush=True)
    sys.exit(7)
"""
DAEMON = "(setsid sh -c 'trap \"\" {ignored}; echo $$; exec sleep 600 >&- 2>&-' &) | head -1"

# Retape as it runs where there is no Linux to speak of.
ELSEWHERE = python("""
    import asyncio, psutil, sys
    from retape.cli.main import main
    sys.platform = "darwin"
    sys.modules["retape.sandbox.linux"] = None
    sys.argv.pop(1)
    main()
""")


def record(user, command, *flags, **options):
    return user.start([RETAPE, "record", "run.tape", *flags, "--", *command], **options)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def finish(recorder):
    """Signals are passed on in order, so by this one's arrival every earlier one has arrived."""
    recorder.send_signal(signal.SIGUSR1)
    return recorder.communicate()[0], recorder.returncode


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_a_signal_reaches_the_command_once_and_the_cassette_is_sealed(user, number, send):
    with record(user, python(PATIENT)) as recorder:
        recorder.stdout.readline()
        send(recorder.pid, number)
        assert recorder.stdout.readline() == f"{number.name}\n"
        assert finish(recorder) == ("", 7)
    cassette = open_cassette(str(user.folder / "run.tape"))
    assert cassette.seal is not None and len(list(cassette.events())) == 1


@pytest.mark.parametrize("sent_by", ["keyboard", "kill"])
@pytest.mark.slow
def test_in_a_terminal_an_interrupt_arrives_once(user, sent_by):
    import fcntl
    import termios

    keyboard, terminal = os.openpty()
    agent = python("import os; assert os.tcgetpgrp(0) == os.getpgrp(); assert input() == 'hi'\nif 1:" + PATIENT)
    with record(user, agent, stdin=terminal, before=lambda: fcntl.ioctl(0, termios.TIOCSCTTY)) as recorder:
        os.write(keyboard, b"hi\n")
        assert recorder.stdout.readline() == "ready\n"
        for _ in range(2):
            os.write(keyboard, b"\x03") if sent_by == "keyboard" else recorder.send_signal(signal.SIGINT)
            assert recorder.stdout.readline() == "SIGINT\n"
        assert finish(recorder) == ("", 7)
    os.close(keyboard)
    os.close(terminal)


@both_ways
@pytest.mark.slow
def test_ctrl_c_ends_an_agent_that_owns_a_terminal_and_leaves_a_sealed_cassette(user, isolate):
    import fcntl
    import termios

    keyboard, terminal = os.openpty()
    agent = python("""
        import os, subprocess, urllib.request
        assert all(map(os.isatty, range(3)))
        urllib.request.urlopen("https://api.example.test/").read()
        subprocess.run(["sh", "-c", "echo $$ ready; exec sleep 600"])
    """)
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    own = {"before": lambda: fcntl.ioctl(0, termios.TIOCSCTTY), **streams}
    with record(user, agent, "--isolate", isolate, **own) as recorder, open(keyboard) as screen:
        os.close(terminal)
        tool = int(next(line for line in screen if "ready" in line).split()[0])
        os.write(keyboard, b"\x03")
        assert recorder.wait() == 128 + signal.SIGINT
    assert is_gone(tool)
    assert open_cassette(str(user.folder / "run.tape")).seal.exit_code == 128 + signal.SIGINT


@pytest.mark.slow
def test_an_interrupted_replay_exits_as_its_command_did(user):
    user.record(["curl", "-s", "http://api.example.test/"])
    with user.start([RETAPE, "replay", "run.tape", "--", "sh", "-c", "echo; exec sleep 600"]) as replayer:
        replayer.stdout.readline()
        replayer.terminate()
        assert replayer.wait() == 128 + signal.SIGTERM


@both_ways
@pytest.mark.slow
def test_a_command_killed_by_a_signal_exits_as_in_a_shell(user, isolate):
    with record(user, ["sh", "-c", "echo; exec sleep 600"], "--isolate", isolate) as recorder:
        recorder.stdout.readline()
        recorder.terminate()
        assert recorder.wait() == 128 + signal.SIGTERM


def test_a_signal_that_nohup_turned_off_stays_off(user):
    assert user.record(["sh", "-c", "kill -HUP $$; echo alive"], prefix=["nohup"]).out == "alive\n"


@pytest.mark.parametrize(("isolate", "ignored"), [("on", "TERM"), ("off", "USR2")])
@pytest.mark.slow
def test_a_daemon_does_not_outlive_the_run(user, isolate, ignored):
    recorded = user.record(["sh", "-c", DAEMON.format(ignored=ignored)], "--isolate", isolate)
    assert recorded.code == 0
    assert not psutil.pid_exists(int(recorded.out))


@both_ways
@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.slow
def test_nothing_outlives_a_retape_that_is_killed(user, isolate, send):
    script = DAEMON.format(ignored="TERM") + "; exec sleep 600"
    with record(user, ["sh", "-c", script], "--isolate", isolate) as recorder:
        pids = [int(recorder.stdout.readline())]
        pids += [each.pid for each in psutil.Process(recorder.pid).children(recursive=True)]
        send(recorder.pid, signal.SIGKILL)
    while not all(map(is_gone, pids)):
        time.sleep(0.01)


def test_a_reader_sees_the_end_of_a_pipe_that_only_the_command_held(user):
    assert user.record(["cat"], prefix=["sh", "-c", 'echo typed | "$@"', "-"]).out == "typed\n"


@pytest.mark.parametrize(
    ("program", "code", "words"),
    [("absent", 127, "PATH"), ("", 127, "not found"), ("python agent.py", 127, "each word"), ("/usr", 126, "folder")],
)
@pytest.mark.slow
def test_a_name_that_is_no_program_is_explained_though_part_of_path_is_closed(user, program, code, words):
    (closed := user.folder / "closed").mkdir(mode=0)
    recorded = user.record([program], variables={"PATH": f"{closed}:{os.environ['PATH']}"})
    closed.rmdir()
    assert recorded.code == code and words in recorded.err


@pytest.mark.parametrize(
    ("content", "mode", "code", "words"),
    [
        (None, 0, 127, "command not found"),
        ("#!/bin/sh\n", 0o644, 126, "permission denied"),
        ("#!/no/such/interpreter\n", 0o755, 126, "#! line"),
        ("\0\0\0", 0o755, 126, "not a program"),
    ],
)
@pytest.mark.slow
def test_a_command_that_cannot_start_is_explained(user, content, mode, code, words):
    if content:
        (user.folder / "agent").write_text(content)
        (user.folder / "agent").chmod(mode)
    recorded = user.record(["./agent"])
    assert recorded.code == code and words in recorded.err


@pytest.mark.slow
def test_without_linux_a_run_records_replays_and_keeps_its_own_server(user):
    agent = python("""
        import http.server, threading, urllib.request
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(urllib.request.urlopen(f"http://localhost:{server.server_port}").status)
        for url in ("https://api.example.test", "http://localhost:11434"):
            print(urllib.request.urlopen(url).read())
    """)
    assert "weaker" in user.round_trip(agent, events=2, prefix=ELSEWHERE).err
    assert user.record(agent, "--isolate", "on", prefix=ELSEWHERE).code == 125


def test_without_linux_signals_arrive_and_background_jobs_end(user):
    script = "sleep 600 & echo $!; wait"
    with user.start([*ELSEWHERE, RETAPE, "record", "run.tape", "--", "sh", "-c", script]) as recorder:
        job = int(recorder.stdout.readline())
        recorder.terminate()
        assert recorder.wait() == 128 + signal.SIGTERM
    assert is_gone(job)


def test_idle_tells_a_waiting_command_from_one_with_a_busy_grandchild(user):
    driver = python("""
        import os, subprocess, time
        from retape.proxy.authority import Authority
        from retape.sandbox.child import launch
        from retape.sandbox.spec import NetworkSpec, SandboxSpec, Stdio

        def start(script):
            reader, writer = os.pipe()
            command = ["sh", "-c", script]
            spec = SandboxSpec(command, os.environ, NetworkSpec("on"), stdio=Stdio(stdout=writer))
            child = launch(spec, Authority.load())
            os.read(reader, 1)
            return child

        waiting, busy = start("echo; sleep 600"), start("sh -c 'echo; while :; do :; done' & wait")
        while not waiting.idle():
            time.sleep(0.01)
        print({busy.idle() for _ in range(20)})
    """)
    assert user.run(driver).out == "{False}\n"


@pytest.mark.parametrize("prefix", [[], NO_NAMESPACES], ids=["namespace", "fallback"])
@pytest.mark.slow
def test_many_runs_in_one_process_with_threads_leak_nothing(user, prefix):
    driver = python("""
        import concurrent.futures, gc, os, signal, threading, warnings, psutil
        from retape.errors import CommandError
        from retape.proxy.authority import Authority
        from retape.sandbox.child import launch
        from retape.sandbox.spec import NetworkSpec, SandboxSpec, Stdio
        from retape.doctor.round_trip import round_trip

        gc.disable()
        warnings.simplefilter("error")
        authority = Authority.load(public_roots=False)

        def runs(_=None):
            assert round_trip(["curl", "-sS"], authority, "auto").problem is None
            launch(SandboxSpec(["sleep", "600"], os.environ, NetworkSpec("auto")), authority).close()
            try:
                launch(SandboxSpec(["absent"], os.environ, NetworkSpec("auto")), authority)
            except CommandError:
                pass

        def state():
            handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
            me = psutil.Process()
            print(me.num_fds(), me.children(), threading.active_count(), handlers, len(warnings.filters))

        runs()
        state()
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            others = pool.map(runs, range(12))
            for _ in range(3):
                runs()
            list(others)
        runs()
        state()
    """)
    outcome = user.run([*prefix, *driver])
    assert (outcome.code, outcome.err) == (0, "")
    before, after = outcome.out.splitlines()
    assert before == after and "[] 1" in after


def test_launching_needs_neither_asyncio_nor_ssl_nor_a_way_out():
    code = "import sys, retape.sandbox.child; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"asyncio", "ssl", "psutil", "retape.sandbox.forwarding"} & set(loaded.split())
