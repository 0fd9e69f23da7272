"""The sockets that this process already has."""

from __future__ import annotations

import _socket
import contextlib
import gc
import os
import socket
import stat
from collections.abc import Callable, Collection, Iterator
from typing import Any

WEB_PORTS = (80, 443)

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


def listens(port: int) -> bool:
    """Whether this process has a server on `port`."""
    for sock in _sockets():
        with contextlib.suppress(OSError):
            if sock.getsockname()[1] == port and sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                return True
    return False


def a_child_listens(port: int) -> bool:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in child.net_connections()):
                return True
    return False


def anyone_listens(port: int) -> bool:
    """Asked of the system, since a trial connection would be a call to a live server. If it will not say: yes."""
    import psutil

    try:
        found = psutil.net_connections("tcp")
    except psutil.AccessDenied:
        return True
    return any(each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,) for each in found)


class Pools:
    """A client that an unmarked test has used still holds its connection to the live host, and would use it again."""

    def __init__(self) -> None:
        self._known: set[tuple[Any, Any]] = set()

    def drop_live_connections(self, ports: Collection[int], proxy_port: int) -> None:
        """Hang up on those that speak HTTP. Their pools see that, and connect anew. A database's are left alone."""
        pooled: set[int] | None = None
        for sock in _sockets():
            with contextlib.suppress(OSError):
                ends = sock.getsockname(), sock.getpeername()
                port = ends[1][1]
                if port in WEB_PORTS or port in ports:
                    sock.shutdown(socket.SHUT_RDWR)
                elif port != proxy_port and ends not in self._known:
                    self._known.add(ends)
                    pooled = _pooled_descriptors() if pooled is None else pooled
                    if sock.fileno() in pooled and not listens(port):
                        sock.shutdown(socket.SHUT_RDWR)


def _sockets() -> Iterator[_socket.socket]:
    """Each TCP socket, on loan until the next is asked for."""
    for descriptor in map(int, os.listdir("/dev/fd")):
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
            if sock.family in (socket.AF_INET, socket.AF_INET6) and sock.type == socket.SOCK_STREAM:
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
