"""The two IP packets that Retape itself sends into a namespace: a SYN that was held back, and a UDP reply."""

import socket
import struct
from typing import NamedTuple

_CHECKSUM_AT = {socket.IPPROTO_TCP: 16, socket.IPPROTO_UDP: 6}
_HOPS = 64


class Packet(NamedTuple):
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
