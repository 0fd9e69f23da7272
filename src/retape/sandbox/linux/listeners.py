"""Who listens on a TCP port, asked of the kernel: a trial connection would be a call to a live server."""

import socket
import struct
from typing import NamedTuple

from retape.sandbox.linux import netlink

_BY_FAMILY, _LISTEN, _V6_ONLY = 20, 10, 11


class Listening(NamedTuple):
    address: str
    inode: int


def listeners(diagnostics: socket.socket, port: int) -> list[Listening]:
    """Those in the network namespace where `diagnostics` was opened."""
    found = []
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        query = struct.pack("=BB2xI", family, socket.IPPROTO_TCP, 1 << _LISTEN) + struct.pack(">H46x", port)
        for reply in netlink.ask(diagnostics, netlink.message(_BY_FAMILY, netlink.DUMP, query)):
            if int.from_bytes(reply[4:6]) == port:
                address = socket.inet_ntop(family, reply[8 : 8 + size]).removeprefix("::ffff:")
                found.append(Listening(address, inode := struct.unpack_from("=I", reply, 68)[0]))
                if address == "::" and netlink.attributes(reply[72:]).get(_V6_ONLY) != b"\1":
                    found.append(Listening("0.0.0.0", inode))
    return found
