"""The nftables rules of a command's namespace, encoded here so that no `nft` program is needed.

Every address is routed to the loopback device, so each packet passes one chain, which reads:

    TCP that opens no connection               accept
    marked DIRECT                              accept
    TCP to the proxy's port                    accept
    TCP to this machine, not marked CLAIMED    hand the SYN to Retape and drop it (see `steering`)
    UDP to a socket on this machine            accept
    any other TCP or UDP                       deliver to Retape's sockets, addresses unchanged
    anything else to this machine              accept
    the rest                                   drop
"""

import ipaddress
import socket
import struct
from collections.abc import Iterator

from retape.sandbox.addresses import CATCHER_V4, CATCHER_V6, PROXY_PORT, own_addresses
from retape.sandbox.linux import netlink
from retape.sandbox.linux.netlink import attribute, nested

DIRECT, CLAIMED = 1, 2
"""Packet marks."""

_LOG_GROUP = 1
_TABLE, _CHAIN = b"retape\0", b"catch\0"
_INET, _IPV4, _IPV6 = 1, 2, 10
_NFTABLES, _ULOG = 10, 4
_BATCH_BEGIN, _BATCH_END, _NEW_TABLE, _NEW_CHAIN, _NEW_RULE = 16, 17, 0, 3, 6
_PREROUTING, _MANGLE = 0, -150
_MARK, _FAMILY, _PROTOCOL = 3, 15, 16
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_DROP, _ACCEPT = 0, 1
_SYN, _ACK = 0x02, 0x10


def install(link: socket.socket, ipv6: bool) -> None:
    hook = nested(4, _number(1, _PREROUTING), _number(2, _MANGLE))
    chain = attribute(3, _CHAIN) + hook + _number(5, _DROP) + attribute(7, b"filter\0")
    changes = [(_NEW_TABLE, b""), (_NEW_CHAIN, chain)]
    changes += [(_NEW_RULE, attribute(2, _CHAIN) + nested(4, rule)) for rule in _rules(ipv6)]
    batch = netlink.message(_BATCH_BEGIN, 0, _subject(0, _NFTABLES))
    for number, (kind, body) in enumerate(changes, 1):
        # An error is reported whether asked for or not, so one acknowledgement covers the batch.
        flags = netlink.CREATE | netlink.APPEND | (netlink.ACK if number == len(changes) else 0)
        batch += netlink.message(_NFTABLES << 8 | kind, flags, _subject(_INET, 0) + attribute(1, _TABLE) + body)
    netlink.ask(link, batch + netlink.message(_BATCH_END, 0, _subject(0, _NFTABLES)))


def subscribe(link: socket.socket) -> None:
    """Have the SYNs that the rules hold back sent to `link`, whole and at once."""
    bind, copy_packet = attribute(1, b"\1"), attribute(2, struct.pack(">IBx", 256, 2))
    body = _subject(0, _LOG_GROUP) + bind + copy_packet + _number(5, 1)
    netlink.ask(link, netlink.message(_ULOG << 8 | 1, netlink.ACK, body))


def held_packets(data: bytes) -> Iterator[bytes]:
    """The IP packets in what a subscribed socket received."""
    for kind, body in netlink.messages(data):
        if kind == _ULOG << 8:
            yield netlink.attributes(body[4:])[9]


def _rules(ipv6: bool) -> Iterator[bytes]:
    tcp, udp = (_meta(_PROTOCOL) + _is(bytes([each])) for each in (socket.IPPROTO_TCP, socket.IPPROTO_UDP))
    accept, port = _verdict(_ACCEPT), struct.pack(">H", PROXY_PORT)
    here = [_to(network) for network in ("127.0.0.0/8", "::1", *own_addresses())]

    yield tcp + _load(_TRANSPORT_HEADER, 13, 1) + _mask(_SYN | _ACK) + _is_not(bytes([_SYN])) + accept
    yield _meta(_MARK) + _is(struct.pack("=I", DIRECT)) + accept
    yield tcp + _to("127.0.0.1") + _load(_TRANSPORT_HEADER, 2, 2) + _is(port) + accept
    unclaimed = _meta(_MARK) + _is_not(struct.pack("=I", CLAIMED))
    hold = _expression("log", attribute(1, struct.pack(">H", _LOG_GROUP))) + _verdict(_DROP)
    has_socket = _expression("socket", _number(1, 0), _number(2, 1))
    for destination in here:
        yield tcp + destination + unclaimed + hold
        yield udp + destination + has_socket + accept
    for family, catcher in [(_IPV4, CATCHER_V4), (_IPV6, CATCHER_V6)][: 1 + ipv6]:
        target = _set(1, ipaddress.ip_address(catcher).packed) + _set(2, port)
        deliver = target + _expression("tproxy", _number(1, family), _number(2, 1), _number(3, 2))
        for protocol in (tcp, udp):
            yield _meta(_FAMILY) + _is(bytes([family])) + protocol + deliver + accept
    for destination in here:
        yield destination + accept


def _to(text: str) -> bytes:
    network = ipaddress.ip_network(text)
    family, offset = (_IPV4, 16) if network.version == 4 else (_IPV6, 24)
    prefix = network.network_address.packed[: network.prefixlen // 8]
    return _meta(_FAMILY) + _is(bytes([family])) + _load(_NETWORK_HEADER, offset, len(prefix)) + _is(prefix)


# Attribute numbers are those of linux/netfilter/nf_tables.h. A test loads register 1, then compares it.


def _meta(key: int) -> bytes:
    return _expression("meta", _number(1, 1), _number(2, key))


def _load(header: int, offset: int, length: int) -> bytes:
    return _expression("payload", _number(1, 1), _number(2, header), _number(3, offset), _number(4, length))


def _mask(bits: int) -> bytes:
    operands = _value(4, bytes([bits])), _value(5, b"\0")
    return _expression("bitwise", _number(1, 1), _number(2, 1), _number(3, 1), *operands)


def _is(value: bytes) -> bytes:
    return _expression("cmp", _number(1, 1), _number(2, 0), _value(3, value))


def _is_not(value: bytes) -> bytes:
    return _expression("cmp", _number(1, 1), _number(2, 1), _value(3, value))


def _set(register: int, value: bytes) -> bytes:
    return _expression("immediate", _number(1, register), _value(2, value))


def _verdict(code: int) -> bytes:
    return _expression("immediate", _number(1, 0), nested(2, nested(2, _number(1, code))))


def _expression(name: str, *fields: bytes) -> bytes:
    return nested(1, attribute(1, name.encode() + b"\0"), nested(2, *fields))


def _value(kind: int, value: bytes) -> bytes:
    return nested(kind, attribute(1, value))


def _number(kind: int, number: int) -> bytes:
    return attribute(kind, struct.pack(">i", number))


def _subject(family: int, resource: int) -> bytes:
    return struct.pack(">BxH", family, resource)
