"""Where a request is going, from what its connection, its target and its Host header say."""

from __future__ import annotations

import functools
import ipaddress
import re
from typing import NamedTuple

from retape.store.events import DEFAULT_PORTS, Headers, Origin, ascii_host

type Address = tuple[str, int]
"""A host and a port, or a Unix socket's path and 0. An abstract socket's path starts with `@`."""

CAPTURED = "retape-captured"
"""A header on a CONNECT that stands for a direct connection, whose own Host header names the origin."""

_AUTHORITY = re.compile(r"(?:[^/]*@)?(?:\[([0-9A-Fa-f:.]+)(?:%[^\]]*)?\]|([^\x00-\x20\x7f:/\[\]]+))(?::(\d{0,5}))?")
_ABSOLUTE = re.compile(r"(https?|wss?)://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)


class NextProxy(NamedTuple):
    """A proxy that the agent would have gone through without Retape."""

    origin: Origin
    credentials: Headers


class Route(NamedTuple):
    """Where a connection leads."""

    scheme: str
    address: Address
    captured: bool
    """The kernel sent it here, so `address` may be a bare IP for what the client calls by name."""
    via: NextProxy | None = None
    """The proxy that the client asked for this tunnel."""


@functools.lru_cache(1024)
def parse_origin(scheme: str, authority: str) -> Origin:
    """Raises ValueError."""
    found = _AUTHORITY.fullmatch(authority)
    if found is None or int(found[3] or 0) > 65535:
        raise ValueError("it names no valid host")
    host = ascii_host((found[1] or found[2]).encode("latin-1").decode())
    return Origin(scheme, host, int(found[3]) if found[3] else DEFAULT_PORTS[scheme])


def is_loopback(host: str) -> bool:
    """Asks no resolver: a web page can make a name of its own resolve to 127.0.0.1."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_for_a_proxy(method: str, target: str) -> bool:
    return method == "CONNECT" or (not target.startswith("/") and _ABSOLUTE.match(target) is not None)


def locate(route: Route | None, method: str, target: str, host: str | None) -> tuple[Origin, str, bool]:
    """The origin, the path and query, and whether the request is for the proxy's own port."""
    if method == "CONNECT":
        return parse_origin("https", target), "", False
    if not target.startswith("/") and (absolute := _ABSOLUTE.fullmatch(target)):
        scheme, authority, rest = absolute.groups()
        target = rest if rest.startswith("/") else f"/{rest}"
        if route is None or route.captured:
            return parse_origin(scheme.lower().replace("ws", "http"), authority), target, False
    if route is None:
        return parse_origin("http", host or "localhost"), target, True
    name, port = route.address
    if route.captured and host:
        name = parse_origin(route.scheme, host).host
    return Origin(route.scheme, name, port), target, False
