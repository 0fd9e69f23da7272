"""Putting a new cassette in place of an old one. The new one is written elsewhere, and moved in whole."""

from __future__ import annotations

import os
from pathlib import Path

from retape.errors import CassetteError
from retape.store.access import Access
from retape.store.cassette import Cassette
from retape.store.files import is_remote
from retape.store.framing import write_all
from retape.store.writer import Destination

_BLOCK = 1 << 20


def check_replaceable(cassette: Cassette, access: Access, otherwise: str = "") -> None:
    """Fail before the run, not after it. `otherwise` is advice on how to keep the old cassette."""
    name = cassette.name
    if is_remote(name):
        raise CassetteError(f"{name} is in a bucket, where a cassette is never replaced. {otherwise}".strip())
    if hold := cassette.held:
        raise CassetteError(
            f"{name} is held {hold}\n  To release it: retape hold {name} --release\n  {otherwise}".strip()
        )
    if cassette.signer and not access.sign_key:
        raise CassetteError(f"{name} is signed, and what replaces it must be. Pass --sign-key. {otherwise}".strip())
    check_destination(name, force=True)


def check_destination(location: str, *, force: bool) -> None:
    destination = _open(location, force)
    destination.close()
    destination.path.unlink()


def install(draft: Path, location: str, *, force: bool) -> None:
    destination = _open(location, force)
    try:
        with draft.open("rb") as file:
            while block := file.read(_BLOCK):
                write_all(destination.file, block)
        os.fsync(destination.file.fileno())
    except BaseException as error:
        destination.close()
        destination.path.unlink()
        if isinstance(error, OSError):
            raise _cannot_write(location, error) from None
        raise
    destination.close()
    destination.publish()


def _open(location: str, force: bool) -> Destination:
    try:
        return Destination(location, force=force)
    except OSError as error:
        raise _cannot_write(location, error) from None


def _cannot_write(location: str, error: OSError) -> CassetteError:
    return CassetteError(f"cannot write {location}: {error.strerror}. Correct that and try again.")
