"""A private network with "remote" hosts and DNS, in which tests run the installed command.

Names under example.test resolve to 192.0.2.10 and 2001:db8::10, which serve HTTP (80), HTTPS (443, as
api.example.test), mail (25), a database (5432) and UDP echo (8125). Localhost has HTTP on 11434, and the
database and echo too. A packet for anywhere else has no route.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

RETAPE = str(Path(sys.executable).with_name("retape"))
NOBODY = 65534

NO_NAMESPACES = ["unshare", "-Ur", "sh", "-c", 'echo 0 > /proc/sys/user/max_net_namespaces; exec "$@"', "-"]
"""A prefix under which the kernel refuses a network namespace."""


def lacking(what):
    """CI has everything, so there a gap is a failure."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            lacking(f"{program}, which scripts/install-runtimes installs")


def python(source, *arguments):
    return [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]


def forbidding(call):
    """A prefix under which a system call is denied, as Docker denies `unshare` and AppArmor denies `mount`."""
    numbers = {
        "x86_64": {"unshare": 272, "mount": 165, "seccomp": 317},
        "aarch64": {"unshare": 97, "mount": 40, "seccomp": 277},
    }
    if platform.machine() not in numbers:
        lacking("x86-64 or ARM64")
    source = """
        import ctypes, errno, os, struct, sys
        # A seccomp filter: load the call's number; if it is the one, fail with EPERM; otherwise allow.
        fail, allow = (6, 0, 0, 0x50000 | errno.EPERM), (6, 0, 0, 0x7FFF0000)
        steps = [(0x20, 0, 0, 0), (0x15, 0, 1, int(sys.argv[1])), fail, allow]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        prctl, no_new_privileges, seccomp = ctypes.CDLL(None).prctl, 38, 22
        assert prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
        assert prctl(seccomp, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
        os.execv(sys.argv[2], sys.argv[2:])
    """
    return python(source, numbers[platform.machine()][call])


class World:
    def __init__(self):
        if sys.platform != "linux":
            lacking("Linux")
        # Not under pytest's own folder, which other users cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="retape-world-"))
        self.folder.chmod(0o755)
        hosts = [sys.executable, Path(__file__).with_name("world_hosts.py"), self.folder]
        self._hosts = subprocess.Popen(hosts, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._hosts.stdout.readline():
            self.close()
            lacking("network namespaces and the ip command")

    def enter(self):
        pid = self._hosts.pid
        for kind in ("user", "net", "mnt") if os.getuid() else ("net", "mnt"):
            os.setns(os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY))

    def contacts(self):
        path = self.folder / "contacts"
        return path.read_text().splitlines() if path.exists() else []

    def close(self):
        self._hosts.communicate()
        shutil.rmtree(self.folder)


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    contacts: list[str]
    """What the world's hosts heard meanwhile."""
    report: dict | None = None

    @property
    def reasons(self):
        return [divergence["reason"] for divergence in self.report["divergences"]]


class User:
    """Someone with a folder of their own in a world. Root only if the tests run as root and `root` is asked."""

    def __init__(self, world, root=False):
        self.world = world
        self.uid = 0 if root else os.getuid() or NOBODY
        self.folder = Path(tempfile.mkdtemp(dir=world.folder))
        home = world.folder / f"home-{self.uid}"
        home.mkdir(exist_ok=True)
        self._become = []
        if os.getuid():
            self._become = [] if root else ["unshare", f"--map-user={self.uid}", f"--map-group={os.getgid()}"]
        elif not root:
            self._become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            for folder in (self.folder, home):
                os.chown(folder, NOBODY, NOBODY)
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
        # This user cannot write beside the sources, and would compile them anew in every run.
        self.variables["PYTHONPYCACHEPREFIX"] = str(home / "bytecode")
        self.variables["AWS_EC2_METADATA_DISABLED"] = "true"
        self.variables["RETAPE_UPSTREAM_CA"] = str(world.folder / "origin.pem")

    def start(self, command, variables=(), before=None, **options):
        """In a session of its own, so that it cannot meet the terminal that pytest runs in."""

        def enter():
            self.world.enter()
            os.chdir(self.folder)
            if before:
                before()

        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self._become, *map(str, command)],
            env=self.variables | dict(variables),
            preexec_fn=enter,
            start_new_session=True,
            text=True,
            **streams | options,
        )

    def run(self, command, **options):
        heard = len(self.world.contacts())
        with self.start(command, **options) as process:
            try:
                out, err = process.communicate(timeout=200)
            finally:
                process.kill()
        assert "/cli/main.py" not in err and "internal error" not in err, err
        return Outcome(process.returncode, out, err, self.world.contacts()[heard:])

    def record(self, command, *flags, prefix=(), **options):
        return self.run([*prefix, RETAPE, "record", "run.tape", "--force", *flags, "--", *command], **options)

    def replay(self, command, *flags, prefix=(), **options):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        arguments = ["replay", "run.tape", "--report", report, *flags, "--", *command]
        outcome = self.run([*prefix, RETAPE, *arguments], **options)
        assert outcome.contacts == [], "replay reached a live host"
        outcome.report = json.loads(report.read_text()) if report.exists() else None
        return outcome

    def round_trip(self, command, *flags, events, **options):
        """Record, then replay: both succeed and print the same. Gives the recording."""
        recorded = self.record(command, *flags, **options)
        assert recorded.code == 0, recorded.err
        replayed = self.replay(command, *flags, **options)
        assert (replayed.code, replayed.out) == (0, recorded.out), replayed.err
        assert replayed.report["matched"] == events
        return recorded
