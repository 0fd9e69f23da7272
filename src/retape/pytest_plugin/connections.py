"""The sockets that this process already has."""

from __future__ import annotations

import _socket
import contextlib
import errno
import gc
import os
import socket
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

WEB_PORTS = (80, 443)

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_ESTABLISHED, _BYTES_ACKNOWLEDGED = 1, slice(120, 128)  # in Linux's tcp_info

_POOLED: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("http", "HTTPConnection"): lambda connection: connection.sock,
    ("aiohttp", "ResponseHandler"): lambda handler: handler.transport.get_extra_info("socket"),
    **{
        (package, name): lambda connection: connection._network_stream.get_extra_info("socket")
        for package in ("httpcore", "httpcore2")
        for name in ("HTTP11Connection", "HTTP2Connection", "AsyncHTTP11Connection", "AsyncHTTP2Connection")
    },
}
"""By package and class: how to get at the socket of a client's open connection."""


class Pools:
    """A client that an unmarked test has used still holds its connection to the live host, and would use it again."""

    def __init__(self, own_ports: Collection[int], is_own_server: Callable[[int], bool]) -> None:
        """`own_ports` are Retape's."""
        self._own_ports, self._is_own_server = own_ports, is_own_server
        self._known: set[tuple[Any, Any]] = set()

    def drop_live_connections(self, ports: Collection[int]) -> None:
        """Hang up on those that speak HTTP. Their pools see that, and connect anew. A database's are left alone."""
        pooled: set[int] | None = None
        for sock in _sockets():
            with contextlib.suppress(OSError):
                if sock.family not in _INTERNET:
                    continue
                ends = sock.getsockname(), sock.getpeername()
                port = ends[1][1]
                if port in WEB_PORTS or port in ports:
                    _socket.socket.shutdown(sock, socket.SHUT_RDWR)
                elif port not in self._own_ports and ends not in self._known:
                    self._known.add(ends)
                    pooled = _pooled_descriptors() if pooled is None else pooled
                    if sock.fileno() in pooled and not self._is_own_server(port):
                        _socket.socket.shutdown(sock, socket.SHUT_RDWR)


class OpenConnections:
    """The connections that are open as a run begins. They are left alone, but a replay names those that it uses."""

    def __init__(self, own_ports: Collection[int]) -> None:
        self._own_ports = own_ports
        self._before = self._survey()

    def add_new(self) -> None:
        """Take in those that a wider fixture has just opened."""
        self._before = self._survey() | self._before

    def newly_used(self) -> list[tuple[str, str, int]]:
        """Where the system does not count a connection's bytes, or it has been closed, it is taken to be used."""
        now = self._survey() if self._before else {}
        used = [key for key, sent in self._before.items() if sent is None or now.get(key) != sent]
        for key in used:
            del self._before[key]
        return [address for _, address in used]

    def _survey(self) -> dict[tuple[int, tuple[str, str, int]], bytes | None]:
        found: dict[tuple[int, tuple[str, str, int]], bytes | None] = {}
        for sock in _sockets():
            with contextlib.suppress(OSError):
                if not (peer := sock.getpeername()):
                    continue
                if isinstance(peer, (str, bytes)):
                    found[sock.fileno(), ("unix", unix_path(peer), 0)] = None
                elif sock.family in _INTERNET and peer[1] not in self._own_ports:
                    info: bytes | None = None
                    if sys.platform == "linux":
                        info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 128)
                    if info is None or info[0] == _ESTABLISHED:
                        found[sock.fileno(), ("tcp", peer[0], peer[1])] = info and info[_BYTES_ACKNOWLEDGED]
        return found


def listens(port: int) -> bool:
    """Whether this process has a server on `port`. macOS does not answer SO_ACCEPTCONN, but a server has no peer."""
    for sock in _sockets():
        with contextlib.suppress(OSError):
            if sock.family in _INTERNET and sock.getsockname()[1] == port:
                try:
                    sock.getpeername()
                except OSError as error:
                    if error.errno == errno.ENOTCONN:  # On macOS a connection that has ended gives EINVAL.
                        return True
    return False


def unix_path(address: Any) -> str:
    """A Unix socket's address as an absolute path, or as `@` and its abstract name."""
    path = os.fsdecode(address if isinstance(address, (str, os.PathLike)) else bytes(address))
    return path.rstrip("\0").replace("\0", "@") if path.startswith("\0") else os.path.abspath(path)


def _sockets() -> Iterator[_socket.socket]:
    """Each stream socket, on loan until the next is asked for."""
    try:
        descriptors = [] if sys.platform == "win32" else os.listdir("/dev/fd")
    except OSError:
        descriptors = []
    if not descriptors:  # Windows has no such list. Python's own sockets are the ones that matter.
        kept = (each for each in gc.get_objects() if issubclass(type(each), _socket.socket))
        yield from [each for each in kept if each.fileno() >= 0 and each.type == socket.SOCK_STREAM]
    for descriptor in map(int, descriptors):
        try:
            if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                continue
            blocking = os.get_blocking(descriptor)
            sock = _socket.socket(fileno=descriptor)
        except OSError:
            continue
        try:
            if socket.getdefaulttimeout() is not None:  # which has just made it non-blocking
                os.set_blocking(descriptor, blocking)
            if sock.type == socket.SOCK_STREAM:
                yield sock
        finally:
            sock.detach()


def _pooled_descriptors() -> set[int]:
    """Slow, so it is asked only about a connection that has not been seen before."""
    finders: dict[type, Callable[[Any], Any] | None] = {}
    found = set()
    for each in gc.get_objects():
        if (kind := type(each)) not in finders:
            names = ((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)
            finders[kind] = next((_POOLED[name] for name in names if name in _POOLED), None)
        if finder := finders[kind]:
            with contextlib.suppress(Exception):  # It has closed, and each library has its own way to say so.
                found.add(finder(each).fileno())
    return found
