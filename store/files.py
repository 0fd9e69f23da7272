"""Getting at a cassette's bytes, wherever it is."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import IO

from retape.errors import CassetteError

_LOCK_WAIT = 2.0


def is_remote(location: str) -> bool:
    return location[:5].lower() == "s3://"


def refuse_other_urls(location: str) -> None:
    """A mistyped URL would otherwise become a folder named `gs:`."""
    scheme, separator, _ = location.partition("://")
    if separator and scheme.isalnum() and not is_remote(location):
        raise CassetteError(f"{location} is neither a path nor an s3:// URL. Retape keeps cassettes nowhere else.")


def missing(location: str) -> CassetteError:
    return CassetteError(f"{location} does not exist. Record it first: retape record {location} -- COMMAND")


@contextlib.contextmanager
def opened(location: str, *, apart: bool = False) -> Iterator[IO[bytes]]:
    """A seekable file. With `apart`, a remote one is fetched by another process, so this one gains no connection."""
    with _reading(location):
        if is_remote(location):
            from retape.store.remote import fetched

            with fetched(location, apart=apart) as copy:
                yield copy
            return
        with open(location, "rb") as file:
            if file.seekable():
                yield file
                return
            import shutil
            import tempfile

            with tempfile.TemporaryFile(prefix="retape-") as copy:
                shutil.copyfileobj(file, copy)
                copy.seek(0)
                yield copy


@contextlib.contextmanager
def locked(path: str, mode: str) -> Iterator[IO[bytes]]:
    """A local cassette, unbuffered, that no recorder is writing and nobody else is marking or removing."""
    with _reading(path, "read" if mode == "rb" else "write to"):
        deadline = time.monotonic() + _LOCK_WAIT
        while True:
            with open(path, mode, buffering=0) as file:
                # It may have been replaced or removed before the lock was free.
                if try_lock(file) and os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                    try:
                        yield file
                    finally:
                        unlock(file)
                    return
            if time.monotonic() > deadline:
                raise CassetteError(f"{path} is still being recorded. Try again when that run is over.")
            time.sleep(0.01)


def try_lock(file: IO[bytes]) -> bool:
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except (ImportError, OSError):
        pass  # This system, or this file system, has no such locks.
    return True


def unlock(file: IO[bytes]) -> None:
    """Closing is not enough: a forked process may share the lock."""
    with contextlib.suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(file, fcntl.LOCK_UN)


def private(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


@contextlib.contextmanager
def _reading(location: str, verb: str = "read") -> Iterator[None]:
    refuse_other_urls(location)
    try:
        yield
    except FileNotFoundError:
        raise missing(location) from None
    except IsADirectoryError:
        raise CassetteError(f"{location} is a folder. Name a cassette in it: retape ls {location}") from None
    except OSError as error:
        raise CassetteError(
            f"cannot {verb} {location}: {error.strerror}. Check the path, its permissions and the free space."
        ) from None
