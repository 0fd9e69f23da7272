"""Netlink's messages and attributes, and the query for the sockets that listen on a port."""

import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

ROUTE, SOCK_DIAG, NETFILTER = 0, 4, 12
ACK, DUMP, CREATE, APPEND = 0x4, 0x300, 0x400, 0x800

_REQUEST, _NESTED = 0x1, 0x8000
_ERROR, _DONE = 2, 3
_BY_FAMILY, _LISTEN, _V6_ONLY = 20, 10, 11
_HEADER = struct.Struct("=IHHII")


def connect(protocol: int) -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)


def message(kind: int, flags: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, flags | _REQUEST, 0, 0) + body


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *members: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(members))


def messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        length, kind, *_ = _HEADER.unpack_from(data, at)
        yield kind, data[at + _HEADER.size : at + length]
        at += length + -length % 4


def attributes(data: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at < len(data):
        length, kind = struct.unpack_from("=HH", data, at)
        found[kind] = data[at + 4 : at + length]
        at += length + -length % 4
    return found


def ask(link: socket.socket, request: bytes) -> list[bytes]:
    """The bodies of the replies, up to the first acknowledgement or the end of a dump."""
    link.send(request)
    replies: list[bytes] = []
    while True:
        for kind, body in messages(link.recv(1 << 16)):
            if kind not in (_ERROR, _DONE):
                replies.append(body)
            elif code := -struct.unpack_from("=i", body)[0]:
                raise OSError(code, os.strerror(code))
            else:
                return replies


class Listening(NamedTuple):
    address: str
    inode: int


def listeners(diagnostics: socket.socket, port: int) -> list[Listening]:
    """Who listens on a TCP port in the namespace of `diagnostics`. A trial connection would reach a live server."""
    found = []
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        query = struct.pack("=BB2xI", family, socket.IPPROTO_TCP, 1 << _LISTEN) + struct.pack(">H46x", port)
        for reply in ask(diagnostics, message(_BY_FAMILY, DUMP, query)):
            if int.from_bytes(reply[4:6]) == port:
                address = socket.inet_ntop(family, reply[8 : 8 + size]).removeprefix("::ffff:")
                found.append(Listening(address, inode := struct.unpack_from("=I", reply, 68)[0]))
                if address == "::" and attributes(reply[72:]).get(_V6_ONLY) != b"\1":
                    found.append(Listening("0.0.0.0", inode))
    return found
