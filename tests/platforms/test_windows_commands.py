"""Each command on Python for Windows, under Wine."""

import json
import os
import signal
import socket

import httpx
import pytest

from support import steps
from support.command import wait_for
from support.origin import RESET, Reply, sse

pytestmark = pytest.mark.slow

CHAT = """
    import json, os, sys, urllib.request

    url = os.environ["URL"]
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": sys.argv[1] + " \\N{TEAPOT}"}]}
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), headers)
    print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""


def model(request):
    message = {"role": "assistant", "content": f"{len(request.json['messages'][0]['content'])} letters"}
    return {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def test_the_demo_runs(windows):
    done = windows("demo", expect=0)
    assert "Retape exited 123. Three runs, 1 real refund" in done.stdout
    assert "-- python agent.py" in done.stdout


def test_a_run_with_a_stream_a_subprocess_and_its_own_server_replays_on_both_systems(windows, retape, tls_origin):
    answers = {"/stream": lambda: sse({"n": 1}, {"n": 2}), "/reset": lambda: Reply(iter([b"half", RESET]))}
    tls_origin.handler = lambda request: answers.get(request.path, lambda: request.target)()
    source = """
        import http.server, subprocess, sys, threading, httpx

        url = sys.argv[1]
        with httpx.stream("GET", f"{url}/stream", timeout=60) as response:
            print(list(response.iter_lines()))
        try:
            httpx.get(f"{url}/reset", timeout=60)
        except httpx.TransportError:
            print("cut short")
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(httpx.get(f"http://127.0.0.1:{server.server_port}", timeout=60).status_code, flush=True)
        child = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read())"
        subprocess.run([sys.executable, "-c", child, f"{url}/child?city={sys.argv[2]}"])
    """
    agent = [*windows.agent(source), tls_origin.url]
    recorded = windows.record([*agent, "Lisbon"])
    assert recorded.stdout.splitlines()[1:] == ["cut short", "501", "b'/child?city=Lisbon'"]
    connections = tls_origin.connections

    replayed = windows.replay([*agent, "Lisbon"])
    assert replayed.stdout == recorded.stdout and "the guarantee is weaker" in replayed.stderr
    assert (replayed.report["matched"], replayed.report["isolation"]) == (3, "variables")
    on_linux = retape.replay([*retape.agent(source), tls_origin.url, "Lisbon"], tape=windows.folder / "run.tape")
    assert on_linux.stdout == recorded.stdout
    assert tls_origin.connections == connections


def test_a_changed_prompt_diverges_and_is_then_updated_or_accepted(windows, tls_origin):
    tls_origin.handler, windows.environ["URL"] = model, tls_origin.url
    agent = windows.agent(CHAT)
    windows.record([*agent, "Hi"])
    done = windows(
        *("replay", "run.tape", "--report", "report.json", "--html", "run.html", "--"),
        *("cmd", "/c", *agent, "Hello", "2>NUL"),
        expect=123,
    )
    assert "Hello" in done.stderr and len(tls_origin.requests) == 1
    assert "Hello" in (windows.folder / "run.html").read_text()

    assert windows("update", "run.tape", "--", *agent, "Hello", expect=0).stdout.startswith("7 letters")
    windows("accept", "run.tape", "--", *agent, "Hello there", expect=0)
    assert windows.replay([*agent, "Hello there"]).stdout == "7 letters\n"
    assert len(tls_origin.requests) == 2


def test_what_needs_linux_or_is_missing_is_refused_by_name(windows):
    done = windows.record(["cmd", "/c", "echo", "ran"], "--isolate", "on", expect=125)
    assert "only Linux" in done.stderr and not done.stdout
    assert "command not found" in windows.record(["no-such-agent"], expect=127).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = windows("serve", "--mode", "replay", "--cassettes", ".", "--listen", taken.getsockname()[1], expect=125)
    assert "Unknown error" not in done.stderr and "Free that port" in done.stderr
    assert "variables only: only Linux has them" in windows("doctor", expect=0).stdout


def test_cassettes_from_linux_are_read_exchanged_and_looked_after(windows):
    steps.write_tape(windows.folder / "run.tape", steps.agent_run())
    assert json.loads(windows("show", "run.tape", "--json", expect=0).stdout)["events"]
    windows("export", "run.tape", "run.har", expect=0)
    windows("import", "run.har", r"tapes\copy.tape", expect=0)
    windows("diff", "run.tape", r"tapes\copy.tape", expect=0)
    windows("redact", "run.tape", r"tapes\redacted.tape", expect=0)
    windows("scan", "run.tape", expect=0)
    windows("hold", r"tapes\copy.tape", "--reason", "audit", expect=0)
    windows("invalidate", r"tapes\redacted.tape", "--reason", "old", expect=0)
    windows("verify", r"tapes\copy.tape", expect=0)
    listed = windows("ls", "tapes", expect=0).stdout
    assert "held" in listed and "invalid" in listed


def test_piped_output_is_utf_8_and_a_reader_may_leave(windows, retape, origin):
    origin.handler = model
    retape.record([*retape.agent(CHAT), "Hi"], tape=windows.folder / "run.tape", env={"URL": origin.url})
    assert "Hi \N{TEAPOT}" in windows("show", "run.tape", "1", expect=0).stdout
    leaving = """
        import os, subprocess
        reading, writing = os.pipe()
        os.close(reading)
        print(subprocess.call(["retape", "show", "run.tape"], stdout=writing))
    """
    assert windows.python(windows.agent(leaving)[1]).stdout == "141\n"


def test_a_cassette_is_locked_while_it_is_recorded_and_pruned_when_it_expires(windows):
    done = windows.record(["retape", "hold", "run.tape", "--reason", "audit"], "--keep", "1s", expect=125)
    assert "still being recorded" in done.stderr
    windows("prune", ".", "--yes", expect=0)
    assert not (windows.folder / "run.tape").exists()


def test_noise_is_learned(windows, tls_origin):
    source = """
        import contextlib, os, sys, urllib.request
        with contextlib.suppress(OSError):
            urllib.request.urlopen(f"{sys.argv[1]}/?ticket=T{os.urandom(8).hex()}")
    """
    agent = [*windows.agent(source), tls_origin.url]
    windows.record(agent)
    windows("learn", "run.tape", "--", *agent, expect=0)
    assert "ticket" in (windows.folder / "retape.toml").read_text()
    windows.replay(agent)


def test_a_snapshot_is_rewound_in_a_copy_that_is_then_removed(windows, tls_origin):
    source = """
        import os, pathlib, sys, urllib.request
        notes = pathlib.Path("src/notes.txt")
        urllib.request.urlopen(f"{sys.argv[1]}/?notes={notes.read_text()}")
        notes.write_text(notes.read_text() + "more")
        print(os.getcwd())
    """
    agent = [*windows.agent(source), tls_origin.url]
    notes = windows.write("src/notes.txt", "first")
    windows.write("read-only.txt", "as git's objects are").chmod(0o444)
    windows.record(agent, "--snapshot")
    notes.write_text("today's")

    done = windows.replay(agent)
    assert "runs in a copy of its folder, which is weaker" in done.stderr
    assert [(each["path"], each["asRecorded"]) for each in done.report["files"]["changes"]] == [("src/notes.txt", True)]
    assert notes.read_text() == "today's"
    assert not (windows.folder.parents[1] / done.stdout.strip()[3:].replace("\\", "/")).exists()


def test_a_cache_that_cannot_be_hidden_leaves_home_as_it_was(windows):
    """Windows lets few users make symbolic links. Wine says that it has made one, and has not."""
    windows.agent("import os; os.makedirs(os.path.expanduser('~/.cache/tool'), exist_ok=True)")
    letter = windows.write("../home/letter.txt", "Dear all")
    both = """
        import os, subprocess
        os.environ["USERPROFILE"] = os.path.abspath("../home")
        for verb in ("record", "replay"):
            subprocess.run(["retape", verb, "run.tape", "--", "python", "agent.py"], check=True)
    """
    done = windows.python(windows.agent(both, "both.py")[1])
    assert done.returncode == 0 and letter.read_text() == "Dear all"
    assert "cannot hide the caches" in done.stderr and "Developer Mode" in done.stderr


def test_a_run_is_forked_promoted_and_tested_from_another_drive(windows, tls_origin, tmp_path):
    tls_origin.handler, windows.environ["URL"] = model, tls_origin.url
    agent = [*windows.agent(CHAT), "Hi"]
    windows.record(agent, tape=(tape := f"Z:{tmp_path}/run.tape"))
    windows("fork", tape, "fork.tape", "--at", "1", "--status", "503", "--reason", "down", expect=0)
    windows("promote", tape, r"cases\hi.toml", "--", *agent, expect=0)
    windows("test", "cases", "--report", "suite.json", expect=0)
    windows("merge", "suite.json", expect=0)
    assert len(tls_origin.requests) == 1
    windows("trial", tape, "--out", "trials", "--reason", "again", "--candidate", "a:X=1", "--", *agent, expect=0)
    assert len(tls_origin.requests) > 1


def test_a_boundary_and_an_mcp_server_in_a_batch_file_replay(windows):
    windows.write("server.cmd", "@python server.py\n")
    windows.write(
        "server.py",
        """
        import json, sys
        open("started.txt", "a").write("once")
        for line in sys.stdin:
            print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {"tools": []}}), flush=True)
        """,
    )
    agent = windows.agent(
        """
        import os, subprocess, retape

        @retape.boundary("random")
        def roll():
            return os.urandom(4).hex()

        print(roll())
        server = subprocess.Popen(["retape", "mcp", "--", "server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\\n')
        server.stdin.flush()
        print(server.stdout.readline().decode().replace(" ", "").strip())
        server.communicate()
        """
    )
    assert '"tools":[]' in windows.round_trip(agent).stdout
    assert (windows.folder / "started.txt").read_text() == "once"


def test_the_service_records_until_ctrl_c_and_refuses_names_that_windows_reserves(windows, origin):
    with windows.start(
        "serve", "--mode", "record", "--cassettes", "tapes", "--listen", "0", process_group=0
    ) as service:
        try:
            url = json.loads(service.stderr.readline())["url"]
            assert "$env:HTTPS_PROXY" in windows("env", "--proxy", url, "--format", "powershell", expect=0).stdout
            with httpx.Client(base_url=url, trust_env=False) as control:
                for name in ("refund:hidden", "NUL", "a/com1.x", "what?", "dot./a"):
                    assert control.post("/runs", json={"cassette": name}).status_code == 400, name
                run = control.post("/runs", json={"cassette": "team/refund"}).json()
            httpx.get(origin.url, proxy=run["proxy"]).raise_for_status()
        finally:
            os.killpg(service.pid, signal.SIGINT)
            log = service.communicate(timeout=60)[1]
    assert service.returncode == 0, log
    assert len(windows.events("tapes/team/refund.tape")) == 1


def test_a_server_is_recorded_per_request_and_one_request_replays(windows, tls_origin):
    published, port = free_port(), free_port()
    source = """
        import http.server, sys, urllib.request

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                traced = {"traceparent": self.headers["traceparent"]}
                body = urllib.request.urlopen(urllib.request.Request(sys.argv[1] + self.path, None, traced)).read()
                self.send_response_only(200)
                self.send_header("content-length", len(body))
                self.end_headers()
                self.wfile.write(body)

        server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
        print("listening", flush=True)
        try:
            server.serve_forever()
        except KeyboardInterrupt:
            pass
    """
    server = [*windows.agent(source), tls_origin.url, port]
    flags = ("--per-request", "--publish", f"{published}:{port}")
    with windows.start("record", "tapes", *flags, "--", *server, process_group=0) as recording:
        try:
            assert recording.stdout.readline() == "listening\n"
            answer = httpx.get(f"http://127.0.0.1:{published}/order", trust_env=False, timeout=60)
            assert answer.json()["target"] == "/order"
            [tape] = wait_for(lambda: list(windows.folder.glob("tapes/*.tape")), 120)
        finally:
            os.killpg(recording.pid, signal.SIGINT)
            log = recording.communicate(timeout=60)[1]
    assert "Traceback" not in log, log
    assert windows.replay(server, tape=f"tapes/{tape.name}").report["matched"] == 2
    assert len(tls_origin.requests) == 1
