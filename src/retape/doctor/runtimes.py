"""The runtimes that doctor looks for, each with a program that fetches a URL and prints the answer."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_HERE = Path(__file__).parent
_PYTHON = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"
_NODE = "fetch(process.argv[1]).then((answer) => answer.text()).then(console.log)"
_RUBY = "puts Net::HTTP.get(URI(ARGV[0]))"
_DIRECT = (
    "import http.client, sys; link = http.client.HTTPSConnection(sys.argv[1].split('/')[2]); "
    "link.request('GET', '/'); print(link.getresponse().read().decode())"
)

VARIABLES = {"GO111MODULE": "off", "GOTOOLCHAIN": "local", "GIT_TERMINAL_PROMPT": "0"}
"""Keeps the probes from reading the current project, downloading or asking."""

IGNORES_PROXIES = (sys.executable, "-c", _DIRECT)


class Runtime(NamedTuple):
    name: str
    programs: tuple[str, ...]
    version_flag: str
    fetch: tuple[str, ...]
    """The arguments before the URL."""

    def find(self) -> tuple[str, str] | None:
        """The program and its version. None also for a stub that only offers to install it."""
        for program in filter(None, map(shutil.which, self.programs)):
            try:
                said = subprocess.run(
                    [program, self.version_flag], capture_output=True, stdin=subprocess.DEVNULL, timeout=30
                )
            except (OSError, subprocess.TimeoutExpired):
                continue
            if said.returncode == 0:
                words = (word.lstrip("vgo") for word in said.stdout.decode(errors="replace").split())
                return program, next((word for word in words if word[:1].isdigit()), "")
        return None


RUNTIMES = (
    Runtime("python", ("python3", "python", sys.executable), "--version", ("-c", _PYTHON)),
    Runtime("node", ("node",), "--version", ("-e", _NODE)),
    Runtime("go", ("go",), "version", ("run", str(_HERE / "probe.go"))),
    Runtime("java", ("java",), "--version", (str(_HERE / "Probe.java"),)),
    Runtime("ruby", ("ruby",), "--version", ("-rnet/http", "-e", _RUBY)),
    Runtime("curl", ("curl",), "--version", ("--silent", "--show-error")),
    Runtime("git", ("git",), "--version", ("ls-remote",)),
)
