"""Finding the run that this process is part of.

RETAPE_URL says where it is. But MCP clients, among others, start a process with hardly any variables,
and one that took itself to be outside a run would do live work in a replay. So two more places are asked.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

VARIABLE = "RETAPE_URL"
REPLAYING = "RETAPE_REPLAYING"
"""The path of the cassette that the command is run against. The pytest plugin leaves that one's test to it."""
_ON_PATH = "/retape-run/"


def run_url() -> str | None:
    """None outside a run. An empty RETAPE_URL says so outright."""
    if VARIABLE in os.environ:
        return os.environ[VARIABLE] or None
    _, marked, rest = os.environ.get("PATH", "").rpartition(_ON_PATH)
    return unquote(rest.partition(os.pathsep)[0]) if marked else ancestral_variables().get(VARIABLE) or None


def run_variables(url: str, environ: Mapping[str, str]) -> dict[str, str]:
    """For a process that joins a run after it has started. Its descendants cannot see that, but all get PATH."""
    path = environ.get("PATH", os.defpath)
    return {VARIABLE: url, "PATH": f"{path}{os.pathsep}{_ON_PATH}{quote(url, safe='')}"}


@functools.cache
def ancestral_variables() -> Mapping[str, str]:
    """The first environment of the nearest process, from this one upward, that was started in a run."""
    environments = _from_proc() if os.path.exists("/proc/self/environ") else _from_psutil()
    return next((environ for environ in environments if VARIABLE in environ), {})


def _from_proc() -> Iterator[dict[str, str]]:
    pid = "self"
    with contextlib.suppress(OSError):
        while pid != "0":
            with open(f"/proc/{pid}/environ", "rb") as file:
                pairs = [entry.partition("=") for entry in os.fsdecode(file.read()).split("\0")]
            yield {name: value for name, _, value in pairs}
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = file.read().rpartition(b")")[2].split()[1].decode()


def _from_psutil() -> Iterator[dict[str, str]]:
    try:
        import psutil
    except ImportError:
        return
    with contextlib.suppress(psutil.Error):
        for process in (psutil.Process(), *psutil.Process().parents()):
            yield process.environ()
