"""Closed and broken standard streams, and errors with no file descriptor left."""

import os
import subprocess
import sys

import pytest

from support.command import RETAPE
from support.steps import http, write_tape

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and /proc")

VERDICTS = {
    "replay empty.tape -- sh -c 'exit 7'": 7,
    "replay a.tape -- true": 123,
    "replay missing.tape -- true": 125,
    "replay --no-such-flag": 2,
    "record new.tape -- true": 0,
    "diff a.tape a.tape": 0,
    "diff a.tape empty.tape": 1,
    "verify a.tape": 0,
}


@pytest.fixture
def shell(retape):
    write_tape(retape.folder / "a.tape", [http("GET", "https://shop.test/a", None, {})])
    write_tape(retape.folder / "empty.tape", [])

    def run(line, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL} | streams
        return subprocess.run(f"{RETAPE} {line}", shell=True, cwd=retape.folder, env=retape.environ, **streams)

    return run


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.slow
@pytest.mark.parametrize("streams", [">&-", "<&- >&- 2>&-", "2>/dev/full"])
@pytest.mark.parametrize(("line", "code"), VERDICTS.items())
def test_a_closed_or_full_stream_leaves_the_verdict(shell, line, code, streams):
    done = shell(f"{line} {streams}")
    assert (done.returncode, b"Traceback" in done.stderr) == (code, False)


@pytest.mark.slow
@pytest.mark.parametrize(("line", "code"), [*VERDICTS.items(), ("show a.tape", 141)])
def test_a_reader_that_left_leaves_the_verdict(shell, unread_pipe, line, code):
    assert shell(line, stdout=unread_pipe, stderr=unread_pipe).returncode == code


def test_output_that_was_lost_is_an_error(shell):
    done = shell("export a.tape - --format har >/dev/full")
    assert (done.returncode, b"No space left" in done.stderr) == (125, True)


@pytest.mark.slow
def test_closed_descriptors_are_not_used_for_a_cassette_or_a_socket(shell, retape):
    look = "sh -c 'echo noise; echo noise >&2; found=$(readlink /proc/$$/fd/[012]); echo $found >found'"
    assert shell(f"record new.tape -- {look} <&- >&- 2>&-").returncode == 0
    assert (retape.folder / "found").read_text().split() == ["/dev/null"] * 3
    assert shell("verify new.tape").returncode == 0


@pytest.mark.parametrize(
    ("failure", "code", "said"),
    [
        ("raise click.UsageError('wrong flag', click.Context(main.retape))", 2, "wrong flag"),
        ("raise main.RetapeError('no cassette')", 125, "no cassette"),
        ("import decimal", 125, "Too many open files"),
        ("raise KeyError('bug')", 125, "internal error: KeyError"),
    ],
)
def test_a_failure_is_reported_with_no_descriptor_left(failure, code, said):
    source = f"""
import click, resource
from retape.cli import main
def fail(**_):
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    {failure}
main.retape.main = fail
main.main()
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert (done.returncode, said in done.stderr) == (code, True), done.stderr
