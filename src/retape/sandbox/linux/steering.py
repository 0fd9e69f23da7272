"""Retape's side of a namespace while the command runs: it decides on SYNs to localhost, and carries UDP.

Whether a localhost port is the command's own, a tool on the host or closed can change at any moment, and a
connection once accepted cannot be refused. So the rules hold back each such SYN, and it is sent again from
here, marked DIRECT (the kernel connects or refuses it as usual) or CLAIMED (it arrives at Retape).
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import functools
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from retape.sandbox.datagrams import Datagrams, Endpoint
from retape.sandbox.linux import packets, rules

if TYPE_CHECKING:
    from retape.sandbox.loopback import Loopback
    from retape.sandbox.names import Names
    from retape.sandbox.process import Process

_BURST = 256
"""How much one socket may read before the event loop's other work gets a turn."""


class Steering:
    def __init__(
        self,
        sockets: Mapping[str, socket.socket],
        process: Process,
        loopback: Loopback,
        names: Names,
        datagrams: Datagrams,
    ) -> None:
        self._sockets = sockets
        self._process = process
        self._loopback = loopback
        self._names = names
        self._datagrams = datagrams

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        roles = {"held": self._read_syns, "udp4": self._read_datagram, "udp6": self._read_datagram}
        readers = {self._sockets[role]: read for role, read in roles.items() if role in self._sockets}
        for source, read in readers.items():
            source.setblocking(False)
            loop.add_reader(source, _drain, source, read)
        try:
            yield
        finally:
            for source, read in readers.items():
                loop.remove_reader(source)
                # What the command sent with its last breath counts too.
                _drain(source, read)
            self._datagrams.close()

    def _read_syns(self, source: socket.socket) -> None:
        for data in rules.held_packets(source.recv(1 << 16)):
            syn = packets.parse_syn(data)
            self._send("claimed" if self._claims(syn.address, syn.port) else "direct", syn)

    def _claims(self, address: str, port: int) -> bool:
        if self._process.listening(port):
            self._loopback.note_own(port)
            return False
        host = self._names.host(address)
        if not self._loopback.recording and self._loopback.is_tool(port):
            return True
        on_host = self._process.host_listening(port) or []
        reached = host in on_host or ("::" if ":" in host else "0.0.0.0") in on_host
        if on_host and not reached and self._loopback.is_tool(port):
            # `localhost` has two addresses, and a refusal at one is what sends a client to the other.
            return False
        return self._loopback.claims(host, port, lambda: reached)

    def _read_datagram(self, source: socket.socket) -> None:
        data, [(_, _, original)], _, sender = source.recvmsg(1 << 16, socket.CMSG_SPACE(28))
        packed = original[4:8] if source.family == socket.AF_INET else original[8:24]
        destination = socket.inet_ntop(source.family, packed), int.from_bytes(original[2:4])
        reply = functools.partial(self._reply, destination, sender[:2])
        self._datagrams.receive(data, sender[:2], destination, reply)

    def _reply(self, source: Endpoint, destination: Endpoint, data: bytes) -> None:
        self._send("direct", packets.datagram(source, destination, data))

    def _send(self, role: str, packet: packets.Packet) -> None:
        with contextlib.suppress(OSError):  # As any lost packet: TCP sends it again.
            self._sockets[f"{role}{packet.version}"].sendto(packet.encode(), (packet.address, 0))


def _drain(source: socket.socket, read: Callable[[socket.socket], None]) -> None:
    for _ in range(_BURST):
        try:
            read(source)
        except BlockingIOError:
            return
        except OSError as error:
            # More SYNs came at once than the socket holds. Their senders will repeat them.
            if error.errno != errno.ENOBUFS:
                raise
