"""The limit on open files. Retape holds two sockets for each of the agent's, so it needs more than the agent does."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from retape.errors import LimitError

_WANTED = (1 << 20, 1 << 16, 10240)
"""macOS refuses a soft limit above a maximum of its own, whatever the hard limit is."""

_restore: Callable[[], None] | None = None


def raise_limit() -> None:
    global _restore
    if sys.platform != "win32" and _restore is None:
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in _WANTED:
            wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            with contextlib.suppress(ValueError, OSError):
                if 0 <= soft < wanted:
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                    _restore = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
                return


def limit_restorer() -> Callable[[], None] | None:
    """What a child calls to get back the limit that the user set. None if that is unchanged."""
    return _restore


def exhausted() -> LimitError:
    return LimitError(
        "Retape has run out of open files. Raise the hard limit (ulimit -Hn), or make fewer calls at once."
    )


def is_exhaustion(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def check() -> None:
    """Raise if no file can be opened. A resolver or a trust store would fail then, and blame the host."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if is_exhaustion(error):
            raise exhausted() from None


class Accepting:
    """A listening socket that turns clients away when descriptors run out. asyncio would leave them waiting."""

    def __init__(self, sock: socket.socket, fail: Callable[[Exception], None]) -> None:
        self._sock, self._fail = sock, fail
        self._spare = socket.socket(sock.family)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sock, name)

    def accept(self) -> tuple[socket.socket, Any]:
        try:
            return self._sock.accept()
        except OSError as error:
            if not is_exhaustion(error):
                raise
        self._spare.close()
        with contextlib.suppress(OSError):  # Linux reports the shortage even if no client is waiting
            self._sock.accept()[0].close()
            self._fail(exhausted())
        with contextlib.suppress(OSError):
            self._spare = socket.socket(self._sock.family)
        raise ConnectionAbortedError

    def close(self) -> None:
        self._spare.close()
        self._sock.close()
