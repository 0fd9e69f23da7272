"""The installed `retape` command, run in a folder of the test's own."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from retape.store.reader import open_cassette

BIN = Path(sys.executable).parent
RETAPE = str(BIN / "retape")
ROOT = Path(__file__).resolve().parents[2]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def clean_environment():
    """The test's environment, less the developer's own settings, proxies and keys."""
    dropped = ("_PROXY", "_KEY", "_TOKEN", "_SECRET", "_BASE_URL")
    return {
        name: value
        for name, value in os.environ.items()
        if not name.upper().endswith(dropped) and not name.startswith(("RETAPE_", "AWS_", "PYTEST_"))
    } | {"AWS_EC2_METADATA_DISABLED": "true", "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


class Command:
    """`retape("show", "run.tape")` gives a CompletedProcess with text output, and never a traceback."""

    program = (RETAPE,)

    def __init__(self, folder, environ):
        self.folder, self.environ = folder, environ

    def __call__(self, *arguments, env=None, expect=None, **options):
        options = {"cwd": self.folder, "timeout": 240, "errors": "replace", **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        command = [*self.program, *map(str, arguments)]
        done = subprocess.run(command, env=self.environ | (env or {}), capture_output=True, text=True, **options)
        assert "/cli/main.py" not in done.stderr.replace("\\", "/"), done.stderr
        assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def start(self, *arguments, env=None, **options):
        options = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "text": True, **options}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen([*self.program, *map(str, arguments)], env=self.environ | (env or {}), **options)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def agent(self, source, name="agent.py"):
        """The command that runs this Python source."""
        return [sys.executable, str(self.write(name, source))]

    def record(self, command, *flags, tape="run.tape", expect=0, **options):
        return self("record", tape, *flags, "--", *command, expect=expect, **options)

    def replay(self, command, *flags, tape="run.tape", expect=0, **options):
        """The result's `report` is the JSON report, or None if there was no verdict."""
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        done = self("replay", tape, "--report", report, *flags, "--", *command, expect=expect, **options)
        done.report = json.loads(report.read_text()) if report.exists() else None
        return done

    def round_trip(self, command, *origins, env=None):
        """Record, replay, and check that the output is the same and that no origin was called again."""
        recorded = self.record(command, env=env)
        before = [origin.connections for origin in origins]
        replayed = self.replay(command)
        assert replayed.stdout == recorded.stdout
        assert [origin.connections for origin in origins] == before
        return replayed

    def events(self, tape="run.tape"):
        return list(open_cassette(str(self.folder / tape)).events())
