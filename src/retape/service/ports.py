"""The service's place on the network."""

from __future__ import annotations

import os
import re
import socket
import sys

from retape.errors import RetapeError, SettingsError
from retape.proxy.route import is_loopback as is_loopback
from retape.sandbox.child import confine

_ADDRESS = re.compile(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([^\s:\[\]/]+)):)?([0-9]{1,5})")
_BACKLOG = 4096


def read_address(text: str, flag: str = "--listen") -> tuple[str, int]:
    """The IP address and port that `flag` names."""
    found = _ADDRESS.fullmatch(text)
    if found is None or int(found[3]) > 65535:
        raise SettingsError(f"{flag} is {text!r}, but it must be HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080.")
    host = found[1] or found[2] or "127.0.0.1"
    try:
        addresses = sorted(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM), key=lambda each: each[0])
    except (OSError, UnicodeError):
        raise SettingsError(f"{flag} names {host}, which has no address. Give one of this machine's.") from None
    return str(addresses[0][4][0]), int(found[3])


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except OSError as error:
        cause = str(error.strerror).partition(" (while attempting")[0]
        raise RetapeError(
            f"cannot listen on {spell(host, port)}: {cause}. Free that port, or choose another."
        ) from None


def spell(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def leave_network() -> bool:
    """Whether Linux let this process into an empty network namespace."""
    mark = "/proc/self/ns/net"
    if sys.platform != "linux" or not os.path.exists(mark):
        return False
    before = os.readlink(mark)
    confine()
    return os.readlink(mark) != before
