"""Real DNS and UDP, on behalf of a command that is being recorded. Replay never imports this module."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Callable

_MOST_FLOWS = 256
_LOOK_UP_PATIENCE = 2.0
"""Less than a resolver waits. Behind a corporate proxy, the host's own DNS may never answer."""

type _Endpoint = tuple[str, int]


class _Flow:
    """One socket of the command's talking to one host."""

    def __init__(self, target: _Endpoint, reply: Callable[[bytes], None]) -> None:
        self._reply = reply
        self._socket: socket.socket | None = None
        # Blocking, so that a datagram sent just before the command exits is not lost to the end of the run.
        with contextlib.suppress(OSError, UnicodeError):
            found = socket.getaddrinfo(*target, type=socket.SOCK_DGRAM)
            family, *_, address = min(found, key=lambda entry: entry[0])
            self._socket = socket.socket(family, socket.SOCK_DGRAM)
            self._socket.setblocking(False)
            asyncio.get_running_loop().add_reader(self._socket, self._read, self._socket)
            self._socket.connect(address)

    def send(self, data: bytes) -> None:
        if self._socket:
            with contextlib.suppress(OSError):  # UDP promises no delivery.
                self._socket.send(data)

    def close(self) -> None:
        if self._socket:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()

    def _read(self, ready: socket.socket) -> None:
        with contextlib.suppress(OSError):
            self._reply(ready.recv(65535))


class Forwarder:
    def __init__(self) -> None:
        self._flows: dict[tuple[_Endpoint, _Endpoint], _Flow] = {}
        self._private: dict[str, asyncio.Future[bool]] = {}

    def send(self, data: bytes, source: _Endpoint, target: _Endpoint, reply: Callable[[bytes], None]) -> None:
        # Kept in order of last use.
        flow = self._flows.pop((source, target), None) or _Flow(target, reply)
        self._flows[source, target] = flow
        flow.send(data)
        if len(self._flows) > _MOST_FLOWS:
            self._flows.pop(next(iter(self._flows))).close()

    async def is_private(self, name: str) -> bool:
        """Whether `name` really has an address that is not public."""
        if name not in self._private:
            self._private[name] = asyncio.get_running_loop().run_in_executor(None, _is_private, name)
        answered, _ = await asyncio.wait([self._private[name]], timeout=_LOOK_UP_PATIENCE)
        return any(each.result() for each in answered)

    def nameserver(self) -> str:
        with contextlib.suppress(OSError), open("/etc/resolv.conf", errors="replace") as file:
            for words in map(str.split, file):
                if len(words) > 1 and words[0] == "nameserver":
                    return words[1]
        return "127.0.0.1"

    def close(self) -> None:
        while self._flows:
            self._flows.popitem()[1].close()


def _is_private(name: str) -> bool:
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return False
    return not all(ipaddress.ip_address(address[0]).is_global for *_, address in found)


def accepts_connections(host: str, port: int) -> bool:
    """Whether a server on this machine listens there, for systems that tell only by connecting."""
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True
