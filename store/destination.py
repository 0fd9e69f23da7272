"""Where a new cassette is written, and how it takes its place without ever costing the old one."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from retape.errors import CassetteError
from retape.home import home
from retape.store.cassette import standing_hold
from retape.store.envelope import read_envelope
from retape.store.files import is_remote, opened, private, refuse_other_urls, try_lock, unlock
from retape.store.framing import UnsoundError


class Destination:
    def __init__(self, location: str, *, force: bool) -> None:
        """Raises OSError if the file cannot be made."""
        refuse_other_urls(location)
        self._location = location
        self._target = self.path = Path(location)
        if is_remote(location):
            from retape.store.remote import check_vacant

            check_vacant(location)
            self.path = _unique(home() / "outbox" / self._target.name)
        elif self._target.is_dir() or location.endswith("/"):
            raise CassetteError(f"{location} is a folder. Name a file, such as {self._target / 'run.tape'}")
        elif os.path.lexists(self._target):
            if not force:
                raise _in_the_way(location)
            _check_replaceable(location)
            self._target = Path(os.path.realpath(location)) if self._target.is_symlink() else self._target
            self.path = _unique(self._target)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except FileExistsError:
            raise CassetteError(f"cannot write {location}: {self.path.parent} is not a folder.") from None
        try:
            self.file = open(self.path, "xb", buffering=0, opener=private)  # noqa: SIM115 (until `close`)
        except FileExistsError:
            raise _in_the_way(location) from None
        try_lock(self.file)

    def close(self) -> None:
        if not self.file.closed:
            unlock(self.file)
            self.file.close()

    def publish(self) -> str:
        """Put the finished file where it was asked for. If that fails, it stays at `path`."""
        try:
            if is_remote(self._location):
                from retape.store.remote import upload

                upload(self.path, self._location)
                self.path.unlink()
                return self._location
            if self.path != self._target:
                _check_replaceable(self._location)
                self.path = self.path.replace(self._target)
        except (CassetteError, OSError) as error:
            cause = f"cannot replace {self._location}: {error.strerror}." if isinstance(error, OSError) else error
            raise CassetteError(f"{cause}\n  The new cassette is whole, and kept at {self.path}") from None
        _sync_folder(self.path.parent)
        return self._location


def _in_the_way(location: str) -> CassetteError:
    return CassetteError(f"{location} already exists. Choose another name, or pass --force.")


def _check_replaceable(location: str) -> None:
    if not os.path.exists(location):
        return
    if not os.path.isfile(location):
        raise CassetteError(f"{location} is a device or a pipe, which --force does not replace. Name a file.")
    with contextlib.suppress(UnsoundError), opened(location) as file:
        if hold := standing_hold(read_envelope(file, location).marks):
            raise CassetteError(
                f"{location} is held {hold}\n  Choose another name, or first: retape hold {location} --release"
            )


def _unique(path: Path) -> Path:
    stem = os.fsencode(path.stem)[:200].decode(errors="ignore")
    return path.with_name(f"{stem}.{os.urandom(4).hex()}.tape")


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Not every file system can.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
