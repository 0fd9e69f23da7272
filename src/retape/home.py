"""The folder of Retape's own files: its certificate authority, and cassettes that wait to be uploaded."""

import contextlib
import os
from pathlib import Path

from retape.errors import RetapeError


def home() -> Path:
    if chosen := os.environ.get("RETAPE_HOME"):
        os.makedirs(chosen, 0o700, exist_ok=True)
        return Path(chosen).absolute()
    data = os.environ.get("XDG_DATA_HOME") or os.environ.get("LOCALAPPDATA") or "~/.local/share"
    folder = Path(os.path.expanduser(data), "retape")
    with contextlib.suppress(OSError):
        if folder.is_absolute():
            os.makedirs(folder, 0o700, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return _temporary_home()


def _temporary_home() -> Path:
    """For a user with no writable home, as in many containers."""
    import tempfile

    user = os.getuid() if hasattr(os, "getuid") else 0
    folder = Path(tempfile.gettempdir(), f"retape-{user}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != user:
        raise RetapeError(f"{folder} belongs to another user. Set RETAPE_HOME to a folder of your own.")
    return folder
