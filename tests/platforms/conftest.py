"""`windows` is the `retape` fixture for Windows: retape.exe in a virtual environment on drive C, under Wine."""

import contextlib
import fcntl
import functools
import os
import re
import shutil
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.command import ROOT, Command

CACHE = ROOT / ".cache/wine"
DRIVE = CACHE / "prefix/drive_c"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


class WindowsCommand(Command):
    program = ("wine", r"C:\venv\Scripts\retape.exe")

    def __call__(self, *arguments, **options):
        arguments = [f"Z:{each}" if isinstance(each, Path) else each for each in arguments]
        done = super().__call__(*arguments, **{"input": "", "timeout": 120, **options})
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def start(self, *arguments, **options):
        return super().start(*arguments, stdin=subprocess.PIPE, **options)

    def agent(self, source, name="agent.py"):
        self.write(name, source)
        return ["python", name]

    def python(self, *arguments, env=None):
        command, env = ["wine", r"C:\venv\Scripts\python.exe", *arguments], self.environ | (env or {})
        return subprocess.run(command, cwd=self.folder, env=env, input="", capture_output=True, text=True, timeout=120)

    def pytest(self, *arguments, env=None, **expected):
        """Checks pytest's counts, and gives its output."""
        done = self.python("-m", "pytest", "-q", "--tb=short", *arguments, env=env)
        counts = re.findall(r"(\d+) (passed|failed|error|skipped)", "".join(done.stdout.splitlines()[-1:]))
        assert {word: int(count) for count, word in counts} == expected, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout


@pytest.fixture
def own_network():
    """As root, gives the test a network with only loopback. Wine takes a long time over each socket that it can see."""
    with open("/proc/thread-self/ns/net") as outer, contextlib.ExitStack() as stack:
        with contextlib.suppress(PermissionError):
            os.unshare(os.CLONE_NEWNET)
            stack.callback(os.setns, outer)
            with socket.socket() as sock:
                fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        yield


@pytest.fixture
def windows(tmp_path_factory, origin_authority, own_network):
    """Name it before any origin, which must start in the same network."""
    if not (CACHE / "wheels").exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs scripts/install-wine")
    # A prefix of its own gives the test a Wine server of its own. Drive C is shared.
    prefix = tmp_path_factory.mktemp("wine")
    for name in ("system.reg", "user.reg", "userdef.reg", ".update-timestamp"):
        shutil.copy(DRIVE.with_name(name), prefix)
    (prefix / "dosdevices").mkdir()
    for name, target in (("drive_c", DRIVE), ("dosdevices/c:", DRIVE), ("dosdevices/z:", "/")):
        (prefix / name).symlink_to(target)
    environ = {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "HOME": str(prefix),
        "WINEPREFIX": str(prefix),
        "WINEPATH": r"C:\venv\Scripts",
        "WINEDEBUG": "-all",
        # With its mount manager, Wine asks another process for the volume's number at each `stat`.
        "WINEDLLOVERRIDES": "mountmgr.sys,winebus.sys,wineusb.sys,mscoree,mshtml,winemenubuilder.exe=",
        "RETAPE_UPSTREAM_CA": f"Z:{origin_authority.certificate}",
        "COLUMNS": "200",
    }
    run = functools.partial(subprocess.run, env=environ, input=b"", stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT)
    # Wine's own processes outlive the command that starts them, and would hold its pipes open.
    run(["wineserver", "--persistent=60"])
    run(["wine", "cmd", "/c", "exit"])
    with tempfile.TemporaryDirectory(prefix="test ", dir=DRIVE) as top:
        (folder := Path(top, "Zoë's project")).mkdir()
        yield WindowsCommand(folder, environ)
        run(["wineserver", "--kill"])
