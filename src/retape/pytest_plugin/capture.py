"""Routes a marked test's traffic to the proxy.

The proxy variables would come too late for a client that was built at import time, and would stay in one that an
unmarked test goes on to use. So in pytest's own process each socket is routed as it connects, by asking the worker.
Subprocesses and C libraries get the variables, and on Linux the kernel stops their calls too: see `filtering`.
"""

from __future__ import annotations

import _socket
import asyncio.proactor_events
import contextlib
import errno
import functools
import importlib.util
import operator
import os
import socket
import ssl
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pytest

from retape.pytest_plugin.connections import listens, unix_path
from retape.pytest_plugin.lookups import Lookups
from retape.pytest_plugin.worker_client import WorkerClient

_ENV_POSITION = 10
_AUDITED = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg"})
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_AF_UNIX = getattr(socket, "AF_UNIX", None)


class Capture:
    def __init__(self, worker: WorkerClient) -> None:
        self.opening: Mapping[str, Any] | None = None
        """What the worker said of the run that is under way. None lets everything pass."""
        self.is_filtered: Callable[[], bool] = lambda: False
        """Whether the kernel stops this thread's calls."""
        self._worker = worker
        self._lookups = Lookups(worker, lambda: bool(self.opening and self.opening["replays"]))
        self._trusting: weakref.WeakSet[ssl.SSLContext] = weakref.WeakSet()
        self._has_uvloop = importlib.util.find_spec("uvloop") is not None
        self._hidden: set[str] = set()
        self._thread = threading.local()

        # Python calls this for every audited event from now on, so it returns as early as it can.
        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _AUDITED and self.opening is not None and not getattr(self._thread, "routed", False):
                self._check_unrouted(*arguments)

        sys.addaudithook(audit)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with pytest.MonkeyPatch.context() as patch:

            def around(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
                original = getattr(owner, name)

                @functools.wraps(original)
                def wrapped(*arguments: Any, **options: Any) -> Any:
                    if self.opening is None:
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
            around(asyncio.proactor_events.BaseProactorEventLoop, "sock_connect", self._connect_on_windows)
            if self._has_uvloop:
                loop = importlib.import_module("uvloop").Loop
                around(loop, "getaddrinfo", _resolve_in_python)
                around(loop, "create_connection", _connect_in_python)
            yield

    @contextlib.contextmanager
    def routing(self, opening: Mapping[str, Any] | None) -> Iterator[None]:
        outer, self.opening = self.opening, opening
        self._set_hidden_variables()
        try:
            yield
        finally:
            self.opening = outer
            self._set_hidden_variables()

    def _set_hidden_variables(self) -> None:
        """`putenv` reaches C code, `os.system` and `multiprocessing`, but not `os.environ`, which clients read."""
        wanted: Mapping[str, str] = self.opening["variables"] if self.opening else {}
        for name in self._hidden | wanted.keys():
            if (value := wanted.get(name, os.environ.get(name))) is None:
                os.unsetenv(name)
            else:
                os.putenv(name, value)
        self._hidden = set(wanted)

    def _start_process(self, original: Callable[..., None], process: object, *arguments: Any, **options: Any) -> None:
        positional = len(arguments) > _ENV_POSITION
        given = arguments[_ENV_POSITION] if positional else options.get("env")
        base = {
            os.fsdecode(name): os.fsdecode(value) for name, value in (os.environ if given is None else given).items()
        }
        env = base | self._worker.query("variables", base) | {"RETAPE_URL": self._worker.url}
        if positional:
            original(process, *arguments[:_ENV_POSITION], env, *arguments[_ENV_POSITION + 1 :], **options)
        else:
            original(process, *arguments, **options | {"env": env})

    def _trust(self, original: Callable[..., Any], context: ssl.SSLContext, *arguments: Any, **options: Any) -> Any:
        if context not in self._trusting and context.protocol != ssl.PROTOCOL_TLS_SERVER:
            context.load_verify_locations(self._worker.greeting["certificate"])
            self._trusting.add(context)
        return original(context, *arguments, **options)

    def _connect(self, original: Callable[..., None], sock: socket.socket, address: Any) -> None:
        if (direct := self._route(sock, address)) is not None:
            with self._routed():
                original(sock, direct)

    def _connect_ex(self, _: object, sock: socket.socket, address: Any) -> int:
        try:
            self._connect(_socket.socket.connect, sock, address)
        except OSError as error:
            return error.errno or errno.EAGAIN
        return 0

    async def _connect_on_windows(self, original: Callable[..., Any], loop: object, sock: Any, address: Any) -> None:
        """That event loop does not call the socket's `connect`."""
        if (direct := self._route(sock, address)) is not None:
            await original(loop, sock, direct)

    def _send_to(self, original: Callable[..., int], sock: socket.socket, *arguments: Any) -> int:
        way, _, direct = self._way(sock, arguments[-1])
        if way != "direct":
            raise PermissionError(errno.EPERM, f"Retape blocks {_spelled(direct)} in replay")
        with self._routed():
            return original(sock, *arguments[:-1], direct)

    def _route(self, sock: socket.socket, address: Any) -> Any:
        """Connect `sock` to the worker and return None, or return the address to connect it to, or refuse."""
        way, target, direct = self._way(sock, address)
        if way == "direct":
            return direct
        if way == "nowhere":
            raise self._refusal(direct)
        joined = _socket.socket() if sock.family == _AF_UNIX else sock
        try:
            if not self._worker.query("join", *target, on=joined):
                raise ConnectionRefusedError(errno.ECONNREFUSED, "Retape's run has ended")
            if joined is not sock:  # The worker has no Unix socket to connect to.
                os.set_blocking(joined.fileno(), os.get_blocking(sock.fileno()))
                os.dup2(joined.fileno(), sock.fileno(), sock.get_inheritable())
        finally:
            if joined is not sock:
                joined.close()
        return None

    def _way(self, sock: _socket.socket, address: Any) -> tuple[str, tuple[str, str, int], Any]:
        """The worker's decision, the target as it knows it, and the address for going there directly."""
        is_stream = sock.type == socket.SOCK_STREAM
        if sock.family == _AF_UNIX and address and isinstance(address, (str, bytes, bytearray, os.PathLike)):
            target = "unix" if is_stream else "unixgram", unix_path(address), 0
            if self.is_filtered():  # The kernel's way keeps it a Unix socket.
                return "direct", target, address
            return self._worker.query("way", *target)[0], target, address
        if sock.family not in (socket.AF_INET, socket.AF_INET6) or not isinstance(address, tuple):
            return "direct", ("", "", 0), address
        host, port = os.fsdecode(address[0]) or "0.0.0.0", operator.index(address[1])
        transport = "tcp" if is_stream else "udp"
        if host.removeprefix("::ffff:") == "127.0.0.1" and port in (self._worker.port, self._worker.control_port):
            return "direct", (transport, host, port), address
        # Only on Linux is the worker sure to see this process's servers. On Windows, each event loop starts one.
        if self._worker.handover is None and is_stream and host in _LOOPBACK and listens(port):
            return "direct", (transport, host, port), address
        way, host = self._worker.query("way", transport, host, port)
        return way, (transport, host, port), (host, *address[1:])

    def _check_unrouted(self, sock: _socket.socket, address: Any) -> None:
        """For a call that got past the patches, as when a fixture puts back a `connect` that it saved at import."""
        way, _, direct = self._way(sock, address)
        if way == "nowhere":
            raise self._refusal(direct)
        if way == "tunnel" and not self.is_filtered():
            self._worker.query("unrouted", _spelled(direct))
            raise self._refusal(direct)

    def _refusal(self, address: Any) -> OSError:
        replays = self.opening and self.opening["replays"]
        reason = f"Retape blocks {_spelled(address)} in replay" if replays else "Connection refused"
        return ConnectionRefusedError(errno.ECONNREFUSED, reason)

    @contextlib.contextmanager
    def _routed(self) -> Iterator[None]:
        self._thread.routed = True
        try:
            yield
        finally:
            self._thread.routed = False


def _spelled(address: Any) -> str:
    return "{}:{}".format(*address) if isinstance(address, tuple) else unix_path(address)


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
