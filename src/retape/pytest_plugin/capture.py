"""Leading a marked test's traffic to the proxy.

The proxy variables would come too late for a client that was built at import time, and would stay in one that an
unmarked test goes on to use. So in pytest's own process it is the socket that is led, as it connects. Only what
Python cannot reach gets variables: subprocesses, and libraries that open their sockets in C.
"""

from __future__ import annotations

import _socket
import contextlib
import errno
import functools
import importlib.util
import os
import socket
import ssl
import subprocess
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from retape.proxy.authority import Authority
from retape.proxy.route import CAPTURED
from retape.pytest_plugin.lookups import Lookups
from retape.pytest_plugin.steering import ConnectionRouter, Way
from retape.pytest_plugin.worker_client import WorkerClient
from retape.sandbox.environment import client_variables

_PATIENCE = 30
_ENV_POSITION = 10


class Capture:
    def __init__(self, line: WorkerClient) -> None:
        self.steering: ConnectionRouter | None = None
        """None lets everything pass."""
        self._line, self._authority = line, Authority.load()
        self._lookups = Lookups(lambda: self.steering)
        self._trusting: weakref.WeakSet[ssl.SSLContext] = weakref.WeakSet()
        self._has_uvloop = importlib.util.find_spec("uvloop") is not None

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with pytest.MonkeyPatch.context() as patch:

            def around(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
                original = getattr(owner, name)

                @functools.wraps(original)
                def wrapped(*arguments: Any, **options: Any) -> Any:
                    if self.steering is None:
                        return original(*arguments, **options)
                    return wrapper(original, *arguments, **options)

                patch.setattr(owner, name, wrapped)

            around(socket.socket, "connect", self._connect)
            around(socket.socket, "connect_ex", self._connect_ex)
            around(socket.socket, "sendto", self._send_to)
            around(_socket, "getaddrinfo", self._lookups.getaddrinfo)
            around(socket, "gethostbyname", self._lookups.gethostbyname)
            around(ssl.SSLContext, "wrap_socket", self._trust)
            around(ssl.SSLContext, "wrap_bio", self._trust)
            around(subprocess.Popen, "__init__", self._start_process)
            if self._has_uvloop:
                loop = importlib.import_module("uvloop").Loop
                around(loop, "getaddrinfo", _resolve_in_python)
                around(loop, "create_connection", _connect_in_python)
            yield

    @contextlib.contextmanager
    def led_by(self, steering: ConnectionRouter | None) -> Iterator[None]:
        outer, self.steering = self.steering, steering
        self._set_hidden_variables()
        try:
            yield
        finally:
            self.steering = outer
            self._set_hidden_variables()

    def _set_hidden_variables(self) -> None:
        """`putenv` reaches C code, `os.system` and `multiprocessing`, but not `os.environ`, which clients read."""
        for name, value in client_variables(self._line.url, self._authority, os.environ).items():
            if self.steering is not None:
                os.putenv(name, value)
            elif name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)

    def _start_process(self, original: Callable[..., None], process: object, *arguments: Any, **options: Any) -> None:
        positional = len(arguments) > _ENV_POSITION
        given = arguments[_ENV_POSITION] if positional else options.get("env")
        base = {
            os.fsdecode(name): os.fsdecode(value) for name, value in (os.environ if given is None else given).items()
        }
        env = base | client_variables(self._line.url, self._authority, base) | {"RETAPE_URL": self._line.url}
        if positional:
            original(process, *arguments[:_ENV_POSITION], env, *arguments[_ENV_POSITION + 1 :], **options)
        else:
            original(process, *arguments, **options | {"env": env})

    def _trust(self, original: Callable[..., Any], context: ssl.SSLContext, *arguments: Any, **options: Any) -> Any:
        if context not in self._trusting and context.protocol != ssl.PROTOCOL_TLS_SERVER:
            context.load_verify_locations(self._authority.certificate)
            self._trusting.add(context)
        return original(context, *arguments, **options)

    def _connect(self, original: Callable[..., None], sock: socket.socket, address: Any) -> None:
        steering = self.steering
        if steering is None or sock.family not in (socket.AF_INET, socket.AF_INET6):
            return original(sock, address)
        host, port = self._lookups.name(address[0]), address[1]
        if sock.type != socket.SOCK_STREAM:
            way = Way.DIRECT if steering.lets_datagram(host, port) else Way.NOWHERE
        else:
            way = steering.way(host, port)
        if way is Way.DIRECT:
            return original(sock, (host, *address[1:]))
        if way is Way.NOWHERE:
            reason = f"Retape blocks {host}:{port} in replay" if steering.replays else "Connection refused"
            raise ConnectionRefusedError(errno.ECONNREFUSED, reason)
        return self._join_proxy(sock, (host, port) if way is Way.TUNNEL else None)

    def _connect_ex(self, _: object, sock: socket.socket, address: Any) -> int:
        try:
            self._connect(_socket.socket.connect, sock, address)
        except OSError as error:
            return error.errno or errno.EAGAIN
        return 0

    def _send_to(self, original: Callable[..., int], sock: socket.socket, *arguments: Any) -> int:
        if self.steering is None or sock.family not in (socket.AF_INET, socket.AF_INET6):
            return original(sock, *arguments)
        address = arguments[-1]
        host = self._lookups.name(address[0])
        if not self.steering.lets_datagram(host, address[1]):
            raise PermissionError(errno.EPERM, f"Retape blocks {host}:{address[1]} in replay")
        return original(sock, *arguments[:-1], (host, *address[1:]))

    def _join_proxy(self, sock: socket.socket, target: tuple[str, int] | None) -> None:
        """Even a non-blocking socket waits here, for the moment that it takes. A TLS one has yet to shake hands."""
        plain, timeout, proxy = _socket.socket, sock.gettimeout(), "127.0.0.1"
        if sock.family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            proxy = f"::ffff:{proxy}"
        sock.settimeout(_PATIENCE)
        try:
            plain.connect(sock, (proxy, self._line.port))
            if target is not None:
                place = "[{}]:{}".format(*target) if ":" in target[0] else "{}:{}".format(*target)
                plain.sendall(sock, f"CONNECT {place} HTTP/1.1\r\n{CAPTURED}: 1\r\n\r\n".encode())
                # No more than the head is read: where a server speaks first, its greeting follows.
                head = b""
                while not head.endswith(b"\r\n\r\n") and (byte := plain.recv(sock, 1)):
                    head += byte
                if not head.startswith(b"HTTP/1.1 200"):
                    raise ConnectionRefusedError(errno.ECONNREFUSED, "Retape's run has ended")
        finally:
            sock.settimeout(timeout)


async def _resolve_in_python(_: object, loop: object, host: Any, port: Any, **options: Any) -> Any:
    return socket.getaddrinfo(host, port, **options)


async def _connect_in_python(
    original: Callable[..., Any], loop: object, factory: Any, host: Any = None, port: Any = None, **options: Any
) -> Any:
    if host is not None:
        options = {name: value for name, value in options.items() if name.startswith(("ssl", "server_hostname"))}
        if options.get("ssl") and options.get("server_hostname") is None:
            options["server_hostname"] = host
        options["sock"] = socket.create_connection((host, port))
    return await original(loop, factory, **options)
