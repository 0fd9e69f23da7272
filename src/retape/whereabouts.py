"""Finding the folders, user and machine of a run, which `matching.places` binds from a recording to its replay."""

from __future__ import annotations

import contextlib
import getpass
import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path

PLACES_HEADER = "retape-places"
"""In which a client tells the service its places, as JSON. A service that does not know it ignores it."""


def places_here(environ: Mapping[str, str], cwd: str | Path | None = None) -> dict[str, str]:
    """By the name that the report gives each. Where two are equal, the earlier one names the difference."""

    def variable(*names: str) -> str:
        return next((environ[name] for name in names if environ.get(name)), "")

    folder, user = "", variable("LOGNAME", "USER", "USERNAME")
    with contextlib.suppress(OSError, KeyError):  # a deleted folder; a user with no name, as in many containers
        folder = os.path.realpath(cwd or ".")
        user = user or getpass.getuser()
    temporary = variable("TMPDIR", "TEMP", "TMP") or "/tmp"
    places = {
        "working folder": folder,
        "working folder, as in PWD": shown
        if os.path.realpath(shown := variable("PWD") or folder) == folder
        else folder,
        "HOME": variable("HOME", "USERPROFILE"),
        "temporary folder": temporary,
        "temporary folder, resolved": os.path.realpath(temporary),
        "Python environment": variable("VIRTUAL_ENV", "CONDA_PREFIX"),
        "user name": user,
        "host name": socket.gethostname(),
    }
    if sys.platform != "win32":
        places |= {"kernel release": os.uname().release, "kernel version": os.uname().version}
    return {label: trimmed for label, name in places.items() if (trimmed := name.rstrip("/\\"))}
