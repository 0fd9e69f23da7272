"""Made-up addresses for the names that an isolated command looks up, and the DNS messages that carry them.

A name gets the same address in every run, and a connection to that address gives the name back. Agents that
fetch URLs often refuse private addresses, so a public name gets one from a block that looks public and
serves no sites. Nothing is ever sent to such an address: it has a meaning only inside the namespace.
"""

import socket
import struct
import zlib
from ipaddress import IPv4Network, IPv6Address
from typing import NamedTuple

from retape.sandbox.addresses import OWN_V4, OWN_V6, is_local

A, PTR, AAAA, SVCB, HTTPS = 1, 12, 28, 64, 65
ADDRESS_TYPES = frozenset({A, AAAA})
OPTIONAL_TYPES = frozenset({PTR, SVCB, HTTPS})
"""Clients ask for these in passing, and do without."""

_PUBLIC = IPv4Network("28.0.0.0/8"), IPv6Address("2e00:7265::")
_PRIVATE = IPv4Network("198.19.0.0/16"), IPv6Address("fd72:6574:6170:1::")
_LOOPBACK = IPv4Network("127.77.0.0/16"), IPv6Address("::ffff:127.77.0.0")
_HEADER = struct.Struct(">HHHHHH")
_RESPONSE, _NOT_A_QUERY, _RECURSION = 0x8080, 0xF800, 0x0100
_TTL = 60


class Names:
    def __init__(self, *, on_loopback: bool = False) -> None:
        """Outside a namespace the addresses are `on_loopback`, so that one which is not caught leads nowhere."""
        self._blocks = (_LOOPBACK, _LOOPBACK) if on_loopback else (_PRIVATE, _PUBLIC)
        self._names = {OWN_V4: "127.0.0.1", OWN_V6: "::1"}

    def addresses(self, name: str, public: bool = True) -> tuple[str, str]:
        """The IPv4 and IPv6 address of `name`."""
        if is_local(name):
            return "127.0.0.1", "::1"
        block, prefix = self._blocks[public]
        index = zlib.crc32(name.encode())
        while self._names.setdefault(v4 := str(block[index % block.num_addresses]), name) != name:
            index += 1
        v6 = str(prefix + index % block.num_addresses)
        self._names[v6] = name
        return v4, v6

    def host(self, address: str) -> str:
        """The name that `address` was made up for, or else `address` itself."""
        return self._names.get(address, address)


class Question(NamedTuple):
    name: str
    type: int
    message: bytes
    """The query, up to the end of the question."""

    def answer(self, addresses: tuple[str, str] | None = None) -> bytes:
        """A response with the address of the type asked for. Without `addresses`, one with no record."""
        record = b""
        if addresses:
            family, address = (socket.AF_INET, addresses[0]) if self.type == A else (socket.AF_INET6, addresses[1])
            data = socket.inet_pton(family, address)
            record = struct.pack(">HHHIH", 0xC000 | _HEADER.size, self.type, 1, _TTL, len(data)) + data
        ident, flags, *_ = _HEADER.unpack_from(self.message)
        header = _HEADER.pack(ident, _RESPONSE | flags & _RECURSION, 1, bool(record), 0, 0)
        return header + self.message[_HEADER.size :] + record


def parse_question(message: bytes) -> Question | None:
    """None unless `message` is a plain DNS query."""
    try:
        _, flags, questions, *_ = _HEADER.unpack_from(message)
        labels, at = [], _HEADER.size
        while length := message[at]:
            if length > 63:
                return None
            labels.append(message[at + 1 : at + 1 + length].decode("ascii").lower())
            at += 1 + length
        type_, _ = struct.unpack_from(">HH", message, at + 1)
    except (IndexError, UnicodeDecodeError, struct.error):
        return None
    if flags & _NOT_A_QUERY or questions != 1:
        return None
    return Question(".".join(labels), type_, message[: at + 5])
