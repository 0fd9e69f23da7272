"""The rows of the seccomp table for the calls that give a socket its destination.

Each call is read into a `ConnectionAttempt` and put to the process that serves the run. Its answer is None to let
the call proceed, an errno, or a connected socket that takes the place of the caller's.
"""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Callable, Collection, Iterator

from retape.sandbox.addresses import is_local
from retape.sandbox.channel import Channel
from retape.sandbox.linux.seccomp import Argument, SystemCall, Trap
from retape.sandbox.outside import OTHER, OWN, ConnectionAttempt, is_system_socket
from retape.sandbox.peers import with_server

HANDOVER = socket.MSG_EOR
"""A `sendmsg` with this flag is not stopped, so that a filtered process can pass the listener on."""

_ADDRESS_SIZE, _MESSAGE_SIZE, _MOST_MESSAGES = 128, 64, 1024
_RARE_FAMILIES = {socket.AF_VSOCK: "vsock", socket.AF_PACKET: "packet", socket.AF_TIPC: "tipc", 31: "bluetooth"}
_TRANSPORTS = {"TCP": "tcp", "MPTCP": "tcp", "UDP": "udp"}

type Reader = Callable[[SystemCall, int, int], bytes]


class SocketCalls:
    def __init__(
        self,
        channel: Channel,
        root: int,
        is_wanted: Callable[[], bool],
        *,
        internet: bool,
        own_ports: Collection[int] = (),
        strict: bool = False,
        hides_resolvers: bool = False,
        read: Reader = SystemCall.read,
    ) -> None:
        """The run is the process `root` and its descendants. A call is looked at only if `is_wanted`.

        Without `internet`, a namespace takes care of TCP and UDP. Calls to Retape's `own_ports` on loopback proceed.
        With `strict` the system's own sockets are closed, and nothing proceeds once the run's server has gone.
        With `hides_resolvers` it is asked about the system's sockets too, since some of them look up hosts.
        """
        self._channel, self._root, self._is_wanted, self._read = channel, root, is_wanted, read
        self._internet, self._own_ports, self._strict = internet, own_ports, strict
        self._hides_resolvers = hides_resolvers

    def traps(self, *, datagrams: bool = True) -> list[Trap]:
        """Without `datagrams`, sending is not stopped."""
        traps = [Trap("connect", self._handle)]
        if datagrams:
            traps.append(Trap("sendto", self._handle, [Argument(4)]))
            traps.append(Trap("sendmsg", self._handle, [Argument(2, HANDOVER, equals=0)]))
            traps.append(Trap("sendmmsg", self._handle))
        if self._strict:  # Its operations pass no filter. Libraries fall back to ordinary calls.
            traps.append(Trap("io_uring_setup", lambda call: call.fail(errno.ENOSYS)))
        return traps

    def _handle(self, call: SystemCall) -> None:
        if not self._is_wanted():
            return
        try:
            attempts = [attempt for raw in dict.fromkeys(self._addresses(call)) if (attempt := self._parse(call, raw))]
        except PermissionError:
            attempts = [ConnectionAttempt("unknown", _name(call.thread))] if call.name == "connect" else []
        for attempt in attempts:
            if not call.answered:
                self._decide(call, attempt)

    def _decide(self, call: SystemCall, attempt: ConnectionAttempt) -> None:
        is_system = attempt.is_unix and is_system_socket(attempt.host)
        if is_system and not self._hides_resolvers:
            return call.fail(errno.ENOENT) if self._strict else None
        if attempt.is_unix or (attempt.transport in ("tcp", "udp") and is_local(attempt.host)):
            attempt = attempt if is_system else with_server(attempt, self._root, call.thread)
        if attempt.is_unix and attempt.server == OWN:
            return None
        try:
            code, sockets = self._channel.ask(*attempt)
        except ConnectionError:
            code, sockets = errno.ECONNREFUSED if self._strict else None, ()
        if code:
            call.fail(code)
        for replacement in sockets:
            with replacement:
                _replace(call, replacement)
        return None

    def _addresses(self, call: SystemCall) -> Iterator[bytes]:
        arguments = call.arguments
        if call.name in ("connect", "sendto"):
            at = 1 if call.name == "connect" else 4
            places = [(arguments[at], call.integer(at + 1))]
        else:
            count = min(call.integer(2), _MOST_MESSAGES) if call.name == "sendmmsg" else 1
            headers = self._read(call, arguments[1], max(0, _MESSAGE_SIZE * count - 8))
            places = [struct.unpack_from("=Qi", headers, at) for at in range(0, len(headers) - 11, _MESSAGE_SIZE)]
        for address, size in places:
            if address and size > 2:
                yield self._read(call, address, min(size, _ADDRESS_SIZE))

    def _parse(self, call: SystemCall, raw: bytes) -> ConnectionAttempt | None:
        """None for an address that is no concern of Retape's, or that the kernel will refuse."""
        family, connects = int.from_bytes(raw[:2], "little"), call.name == "connect"
        if family == socket.AF_UNIX:
            if raw[2:3] == b"\0":
                path = "@" + os.fsdecode(raw[3:].rstrip(b"\0").replace(b"\0", b"@"))
            else:
                path = _absolute(call.thread, os.fsdecode(raw[2:].partition(b"\0")[0]))
            is_stream = connects and _is_stream(call)
            return ConnectionAttempt("unix" if is_stream else "unixgram", path, connects=connects)
        if family in _RARE_FAMILIES:
            return ConnectionAttempt(_RARE_FAMILIES[family], raw[2:16].hex(), server=OTHER, connects=connects)
        ipv6 = family == socket.AF_INET6
        if not self._internet or not (ipv6 or family == socket.AF_INET) or len(raw) < (24 if ipv6 else 8):
            return None
        host = socket.inet_ntop(family, raw[8:24] if ipv6 else raw[4:8])
        host, port = host.removeprefix("::ffff:") if "." in host else host, int.from_bytes(raw[2:4])
        if host == "127.0.0.1" and port in self._own_ports:
            return None
        if os.readlink(f"/proc/{call.thread}/ns/net") != os.readlink("/proc/thread-self/ns/net"):
            return None
        protocol = _protocol(call).removesuffix("v6")
        transport = _TRANSPORTS.get(protocol, protocol.lower())
        # The C library connects a UDP socket to port 0 only to learn the route.
        return None if connects and not port else ConnectionAttempt(transport, host, port, connects=connects, ipv6=ipv6)


def _replace(call: SystemCall, replacement: socket.socket) -> None:
    """Make the call succeed as if the caller's socket had connected."""
    descriptor = call.integer(0)
    try:
        with open(f"/proc/{call.thread}/fdinfo/{descriptor}") as file:
            flags = int(file.read().partition("flags:")[2].split()[0], 8)
        replacement.setblocking(not flags & os.O_NONBLOCK)
        call.add_descriptor(replacement.fileno(), at=descriptor, close_on_exec=bool(flags & os.O_CLOEXEC))
    except OSError:  # Linux before 5.9 cannot. The call must not go on to the live address.
        call.fail(errno.ECONNREFUSED)
    else:
        call.succeed()


def _protocol(call: SystemCall) -> str:
    name = os.getxattr(f"/proc/{call.thread}/fd/{call.integer(0)}", "system.sockprotoname")
    return name.rstrip(b"\0").decode()


def _is_stream(call: SystemCall) -> bool:
    """Before Linux 5.15, all Unix sockets have one name."""
    if _protocol(call) != "UNIX":
        return True
    inode = str(os.stat(f"/proc/{call.thread}/fd/{call.integer(0)}").st_ino).encode()
    with open(f"/proc/{call.thread}/net/unix", "rb") as table:
        return any(row[6:7] == [inode] and row[4] == b"0001" for row in map(bytes.split, table))


def _absolute(thread: int, path: str) -> str:
    for own in ("/proc/self/", "/proc/thread-self/"):  # as a program spells a path that is too long for an address
        if path.startswith(own):
            return os.path.realpath(f"/proc/{thread}/{path.removeprefix(own)}")
    return os.path.normpath(path if path.startswith("/") else os.path.join(os.readlink(f"/proc/{thread}/cwd"), path))


def _name(thread: int) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{thread}/comm", errors="replace") as file:
        return file.read().strip()
    return "a process"
