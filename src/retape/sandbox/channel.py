"""Calls between two processes of Retape's own. An answer may bring sockets with it. Linux only."""

from __future__ import annotations

import contextlib
import marshal
import os
import signal
import socket
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

type Answer = tuple[Any, Sequence[socket.socket]]
"""A plain value, and sockets, which are closed on the answering side once they have been sent."""

_LIMIT, _MOST_SOCKETS = 8192, 2


class Channel:
    """One end. The other end either only asks or only answers."""

    def __init__(self, end: socket.socket) -> None:
        self.end = end
        self._lock = threading.Lock()

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        one, other = socket.socketpair(type=socket.SOCK_SEQPACKET)
        return cls(one), cls(other)

    def ask(self, *request: Any) -> Answer:
        """Raises ConnectionError if the other end has gone."""
        with self._lock:
            self.end.send(marshal.dumps(request), socket.MSG_NOSIGNAL)
            data, attached, _, _ = self.end.recvmsg(
                _LIMIT, socket.CMSG_SPACE(4 * _MOST_SOCKETS), socket.MSG_CMSG_CLOEXEC
            )
        if not data:
            raise ConnectionResetError("the other process has ended")
        descriptors = [descriptor for *_, packed in attached for descriptor in memoryview(packed).cast("i")]
        return marshal.loads(data), [socket.socket(fileno=descriptor) for descriptor in descriptors]

    def answer_next(self, answer: Callable[..., Answer]) -> bool:
        """Wait for one request and answer it. False once the other end has gone."""
        try:
            data = self.end.recv(_LIMIT)
        except ConnectionError:
            return False
        if data:
            value, sockets = answer(*marshal.loads(data))
            with contextlib.suppress(ConnectionError):
                socket.send_fds(self.end, [marshal.dumps(value)], [each.fileno() for each in sockets])
            for each in sockets:
                each.close()
        return bool(data)

    def serve(self, answer: Callable[..., Answer]) -> None:
        while self.answer_next(answer):
            pass

    @contextlib.contextmanager
    def answering(self, answer: Callable[..., Answer], fail: Callable[[Exception], None]) -> Iterator[None]:
        """Answer in the running event loop. After an error the channel is shut, so that no caller waits for ever."""
        import asyncio

        def read() -> None:
            try:
                if self.answer_next(answer):
                    return
            except Exception as error:
                fail(error)
            stop()

        def stop() -> None:
            loop.remove_reader(self.end)
            with contextlib.suppress(OSError):
                self.end.shutdown(socket.SHUT_RDWR)

        loop = asyncio.get_running_loop()
        loop.add_reader(self.end, read)
        try:
            yield
        finally:
            stop()


def fork(work: Callable[[], None], keep: Sequence[int]) -> int:
    """Run `work` in a child that has only the descriptors in `keep`, and that Ctrl-C does not stop."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The child takes no lock of another thread's.
        if pid := os.fork():
            return pid
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        null = os.open(os.devnull, os.O_RDWR)
        # Replaced, not closed: the parent's objects live on here, and must not close a number that was reused.
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {null, *keep}:
            os.dup2(null, descriptor)
        work()
    finally:
        os._exit(0)
