"""The folder of Retape's own files: its certificate authority and keys, and cassettes that wait to be uploaded."""

import contextlib
import functools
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


@functools.cache
def fingerprint_key() -> bytes:
    """This machine's key for the fingerprints of passwords. No cassette has it, so none helps to guess one."""
    key = os.urandom(32)
    # Without a key that lasts, a replay cannot compare passwords, and says so.
    with contextlib.suppress(OSError, RetapeError):
        path = home() / "fingerprint.key"
        if not path.exists():
            draft = path.with_name(f"fingerprint.{os.urandom(8).hex()}")
            with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(key)
            with contextlib.suppress(OSError):
                os.link(draft, path)  # of two runs that start at once, the first wins
            draft.unlink()
        if len(kept := path.read_bytes()) >= len(key):
            return kept
    return key


def _temporary_home() -> Path:
    """For a user with no writable home, as in many containers."""
    import tempfile

    user = os.getuid() if hasattr(os, "getuid") else 0
    folder = Path(tempfile.gettempdir(), f"retape-{user}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != user:
        raise RetapeError(f"{folder} belongs to another user. Set RETAPE_HOME to a folder of your own.")
    return folder
