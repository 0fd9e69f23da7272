"""The table of system calls, against the real kernel."""

import errno
import os
import socket
import subprocess
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("seccomp is Linux's", allow_module_level=True)

from retape.sandbox.linux.seccomp import Argument, FilteredThread, Trap, install


def run_under(traps, code):
    command = [sys.executable, "-ISc", f"import os, socket\n{code}"]
    with FilteredThread(traps, drop_setuid=True) as filtered:
        return filtered.run(lambda: subprocess.run(command, capture_output=True, text=True))


def test_a_handler_reads_a_path_and_fails_the_call_or_lets_it_go_ahead(tmp_path):
    def refuse(call):
        if call.read_string(call.arguments[call.name == "mkdirat"]).endswith(b"/no"):
            call.fail(errno.EROFS)

    code = f"os.mkdir('{tmp_path}/yes'); os.mkdir('{tmp_path}/no')"
    assert "Read-only" in run_under([Trap("mkdir", refuse), Trap("mkdirat", refuse)], code).stderr
    assert os.listdir(tmp_path) == ["yes"]


def test_only_calls_that_meet_every_condition_are_stopped(tmp_path):
    seen = []
    when = [Argument(2, os.O_CREAT), Argument(2, os.O_ACCMODE, equals=os.O_RDWR), Argument(1)]
    trap = Trap("openat", lambda call: seen.append(call.read_string(call.arguments[1])), when)
    opens = [("a", os.O_CREAT | os.O_WRONLY), ("a", os.O_RDWR), ("b", os.O_CREAT | os.O_RDWR)]
    assert run_under([trap], f"os.chdir('{tmp_path}')\nfor each in {opens}: os.open(*each)").returncode == 0
    assert seen == [b"b"]


def test_a_handler_swaps_the_callers_socket_and_answers_for_the_kernel():
    ours, theirs = socket.socketpair()
    kinds = []

    def join(call):
        with socket.socket(fileno=call.copy_descriptor(call.integer(0))) as original:
            kinds.append(original.family)
        call.add_descriptor(theirs.fileno(), at=call.integer(0))
        call.succeed()

    with ours, theirs:
        code = "s = socket.socket(socket.AF_UNIX); s.connect('/nowhere'); s.send(b'hello')"
        assert run_under([Trap("connect", join)], code).stderr == ""
        assert (ours.recv(5), kinds) == (b"hello", [socket.AF_UNIX])


def test_a_second_listener_is_refused():
    traps = [Trap("connect", lambda call: None)]
    with FilteredThread(traps, drop_setuid=True) as filtered, pytest.raises(OSError, match="busy"):
        filtered.run(lambda: install(traps))
