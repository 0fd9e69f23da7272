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
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from retape.sandbox.datagrams import Datagrams, Endpoint
from retape.sandbox.linux import rules

if TYPE_CHECKING:
    from retape.sandbox.loopback import Loopback
    from retape.sandbox.names import Names
    from retape.sandbox.process import Process

_CHECKSUM_AT = {socket.IPPROTO_TCP: 16, socket.IPPROTO_UDP: 6}
_HOPS = 64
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
                # The command may have sent something just before it exited.
                _drain(source, read)
            self._datagrams.close()

    def _read_syns(self, source: socket.socket) -> None:
        for data in rules.held_packets(source.recv(1 << 16)):
            syn = parse_syn(data)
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
        self._send("direct", datagram(source, destination, data))

    def _send(self, role: str, packet: Packet) -> None:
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


class Packet(NamedTuple):
    """An IP packet that Retape sends into the namespace: a SYN that was held back, or a UDP reply."""

    source: bytes
    destination: bytes
    protocol: int
    segment: bytes

    @property
    def version(self) -> int:
        return 4 if len(self.source) == 4 else 6

    @property
    def address(self) -> str:
        """Where it is going."""
        return socket.inet_ntop(socket.AF_INET if self.version == 4 else socket.AF_INET6, self.destination)

    @property
    def port(self) -> int:
        return int.from_bytes(self.segment[2:4])

    def encode(self) -> bytes:
        ends, length, at = self.source + self.destination, len(self.segment), _CHECKSUM_AT[self.protocol]
        before, after = self.segment[:at], self.segment[at + 2 :]
        summed = ends + struct.pack(">HH", self.protocol, length) + before + after + bytes(length % 2)
        # The ones' complement sum of 16-bit words is the remainder by 0xFFFF.
        checksum = 0xFFFF - int.from_bytes(summed) % 0xFFFF
        if self.version == 4:  # The kernel fills in this header's own checksum.
            header = struct.pack(">BxH4xBB2x", 0x45, 20 + length, _HOPS, self.protocol)
        else:
            header = struct.pack(">B3xHBB", 0x60, length, self.protocol, _HOPS)
        return header + ends + before + checksum.to_bytes(2) + after


def parse_syn(data: bytes) -> Packet:
    if data[0] >> 4 == 4:
        return Packet(data[12:16], data[16:20], socket.IPPROTO_TCP, data[4 * (data[0] & 0xF) :])
    return Packet(data[8:24], data[24:40], socket.IPPROTO_TCP, data[40:])


def datagram(source: tuple[str, int], destination: tuple[str, int], data: bytes) -> Packet:
    family = socket.AF_INET6 if ":" in source[0] else socket.AF_INET
    header = struct.pack(">HHH2x", source[1], destination[1], 8 + len(data))
    ends = socket.inet_pton(family, source[0]), socket.inet_pton(family, destination[0])
    return Packet(*ends, socket.IPPROTO_UDP, header + data)
