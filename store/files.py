"""Opens and locks cassette files. Run as a module, it downloads an s3:// cassette to stdout."""

from __future__ import annotations

import contextlib
import errno
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import IO

from retape.errors import CassetteError, RetapeError
from retape.store.cassette import missing

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_LOCK_WAIT = 2.0
_LOCKED_BYTE = (1 << 31) - 2
"""Windows lets nobody else read what is locked, so its lock is on the last byte that a 32-bit offset can lock."""


def is_remote(location: str) -> bool:
    return location[:5].lower() == "s3://"


def refuse_other_urls(location: str) -> None:
    """A mistyped URL would otherwise become a folder named `gs:`."""
    scheme, separator, _ = location.partition("://")
    if separator and scheme.isalnum() and not is_remote(location):
        raise CassetteError(f"{location} is neither a path nor an s3:// URL. Retape keeps cassettes nowhere else.")


@contextlib.contextmanager
def opened(location: str, *, apart: bool = False) -> Iterator[IO[bytes]]:
    """A seekable file. With `apart`, a remote one is fetched by another process, so this one gains no connection."""
    with _reading(location), contextlib.ExitStack() as stack:
        file = None if is_remote(location) else stack.enter_context(open(location, "rb"))
        if file is not None and file.seekable():
            yield file
            return
        import shutil  # slow to import, and replay of a local file needs neither
        import tempfile

        copy = stack.enter_context(tempfile.TemporaryFile(prefix="retape-"))
        if file is not None:
            shutil.copyfileobj(file, copy)
        elif apart:
            # obstore keeps threads and connections, and a process that has either cannot be isolated.
            command = [sys.executable, "-P", "-m", __name__, location]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=copy, stderr=subprocess.PIPE)
            if done.returncode:
                problem = done.stderr.decode(errors="replace").strip()
                raise CassetteError(problem or f"fetching {location} was stopped.")
        else:
            from retape.store.s3 import download_with_marks

            download_with_marks(location, copy)
        copy.seek(0)
        yield copy


@contextlib.contextmanager
def locked(path: str, mode: str) -> Iterator[IO[bytes]]:
    """Open a local cassette, unbuffered, with the exclusive lock that recording, marking and removing take."""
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
        _set_lock(file, held=True)
    except BlockingIOError:
        return False
    except OSError:
        pass  # This file system has no such locks.
    return True


def unlock(file: IO[bytes]) -> None:
    """Closing is not enough: a forked process may share the lock."""
    if not file.closed:
        with contextlib.suppress(OSError):
            _set_lock(file, held=False)


def _set_lock(file: IO[bytes], *, held: bool) -> None:
    """Raises BlockingIOError if another process has the lock."""
    if sys.platform == "win32":
        descriptor = file.fileno()
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)
        except OSError as error:
            raise error if error.errno == errno.EINVAL else BlockingIOError from None
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)
    else:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)


def private(path: str, flags: int) -> int:
    """An `opener` that creates files which only their owner can read."""
    return os.open(path, flags, 0o600)


@contextlib.contextmanager
def _reading(location: str, verb: str = "read") -> Iterator[None]:
    refuse_other_urls(location)
    try:
        yield
    except FileNotFoundError:
        raise missing(location) from None
    except OSError as error:
        if os.path.isdir(location):
            raise CassetteError(f"{location} is a folder. Name a cassette in it: retape ls {location}") from None
        raise CassetteError(
            f"cannot {verb} {location}: {error.strerror}. Check the path, its permissions and the free space."
        ) from None


if __name__ == "__main__":
    try:
        with opened(sys.argv[1]) as cassette:
            sys.stdout.buffer.writelines(iter(lambda: cassette.read(1 << 20), b""))
        sys.stdout.flush()
    except (RetapeError, OSError) as failure:
        sys.exit(str(failure))
