"""The addresses that mean "this machine", and those that exist only inside a command's namespace."""

import functools
import ipaddress
import os
import socket
import sys

# Below the range that servers pick from, so it hides no port of the host's and takes none from the agent.
PROXY_PORT = 1023

# From the range kept for benchmarks, and a unique local prefix. Resolvers want more than loopback.
OWN_V4, OWN_V6 = "198.18.0.1", "fd72:6574:6170::1"
CATCHER_V4, CATCHER_V6 = "198.18.0.2", "fd72:6574:6170::2"
NAMESERVER = "198.18.0.53"

_WILDCARDS = ("0.0.0.0", "::")
_HOSTS = os.path.expandvars(r"%SystemRoot%\System32\drivers\etc\hosts") if sys.platform == "win32" else "/etc/hosts"


def is_local(host: str) -> bool:
    """Whether a name or address stands for this machine. Asks no resolver."""
    host = host.strip("[]").rstrip(".").lower()
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if host in ("localhost", socket.gethostname().lower()) or host.endswith(".localhost"):
            return True
        return any(is_local(listed) for listed in _hosts_file().get(host, ()))
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified or str(address) in own_addresses()


def own_addresses() -> list[str]:
    """Where, besides loopback, an agent may look for a server of its own."""
    named = _hosts_file().get(socket.gethostname().lower(), ())
    return [OWN_V4, OWN_V6, *(each for each in named if not ipaddress.ip_address(each).is_loopback)]


@functools.cache
def _hosts_file() -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    try:
        with open(_HOSTS, encoding="utf-8", errors="replace") as file:
            rows = [line.partition("#")[0].lower().split() for line in file]
    except OSError:
        return table
    for address, *names in filter(None, rows):
        try:
            socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
        except OSError:
            continue
        # Block lists send names to 0.0.0.0, and do not mean this machine by it.
        for name in names if address not in _WILDCARDS else ():
            table.setdefault(name, []).append(address)
    return table
