"""Builds a command's network namespace. It has no device but loopback, so no packet can leave it."""

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from retape.sandbox import addresses
from retape.sandbox.linux import mounts, netlink, rules
from retape.sandbox.linux.netlink import attribute
from retape.sandbox.process import NoIsolation

_NET_ADMIN, _NET_RAW, _SYS_ADMIN, _NET_BIND_SERVICE = 12, 13, 21, 10
_NEW_LINK, _NEW_ADDRESS, _NEW_ROUTE = 16, 20, 24
_LOOPBACK_DEVICE = 1
_LOCAL_TABLE, _BOOT, _HOST_SCOPE, _LOCAL_ROUTE, _NO_DAD = 255, 3, 254, 2, 2
# By family: the option level, then the options for transparency and for a datagram's original destination.
_OPTIONS = {socket.AF_INET: (socket.SOL_IP, 19, 20), socket.AF_INET6: (socket.IPPROTO_IPV6, 75, 74)}
_BACKLOG, _BUFFER = 4096, 1 << 22


def enter(certificate: Path, have_ids_mapped: Callable[[], None]) -> dict[str, socket.socket]:
    """Move this single-threaded process into a new namespace. Gives the sockets that serve it, by role."""
    with _step("this system does not let this user create one"):
        if _is_privileged():
            os.unshare(os.CLONE_NEWNET | os.CLONE_NEWNS)
        else:
            os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET | os.CLONE_NEWNS)
            have_ids_mapped()
    with _step("this system does not let this user set one up"):
        families = _route_everything_here()
        mounts.replace_system_files(certificate)
        sockets = _open_sockets(families)
    with _step("the kernel lacks nftables with tproxy, socket and log"):
        sockets["held"] = netlink.connect(netlink.NETFILTER)
        sockets["held"].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
        rules.subscribe(sockets["held"])
        # Closing this one waits for the kernel to tidy up, so it stays open until the command has started.
        sockets["rules"] = netlink.connect(netlink.NETFILTER)
        rules.install(sockets["rules"], socket.AF_INET6 in families)
    with _step("the kernel lacks socket diagnostics"):
        sockets["diagnostics"] = netlink.connect(netlink.SOCK_DIAG)
    return sockets


def map_ids(pid: int | str, uid: int, gid: int) -> None:
    """Let a process in a new user namespace keep its ids. Root keeps all ids, and so all files."""
    process = Path(f"/proc/{pid}")
    for name, own in (("uid_map", uid), ("gid_map", gid)):
        if uid == 0 and pid != "self":
            ranges = [line.split() for line in Path("/proc/self", name).read_text().splitlines()]
            with contextlib.suppress(PermissionError):
                (process / name).write_text("".join(f"{first} {first} {count}\n" for first, _, count in ranges))
                continue
        (process / "setgroups").write_text("deny")
        (process / name).write_text(f"{own} {own} 1")


def enter_bare() -> None:
    """Move this single-threaded process to a network where every address is its own. Raises OSError."""
    uid, gid = os.geteuid(), os.getegid()
    if _is_privileged():
        os.unshare(os.CLONE_NEWNET)
    else:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        map_ids("self", uid, gid)
    _route_everything_here()


def confine() -> None:
    uid, gid = os.geteuid(), os.getegid()
    with contextlib.suppress(OSError):
        if _is_privileged():
            os.unshare(os.CLONE_NEWNET)
        # In a user namespace of its own making, root would lose its access to other users' files.
        elif uid != 0:
            os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
            map_ids("self", uid, gid)
        else:
            return
        with netlink.connect(netlink.ROUTE) as link:
            _raise_loopback(link)


@contextlib.contextmanager
def _step(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "its limit on namespaces is reached" if error.errno == errno.ENOSPC else error.strerror
        raise NoIsolation(f"{failure}: {cause}") from None


def _is_privileged() -> bool:
    effective = int(Path("/proc/self/status").read_bytes().partition(b"CapEff:")[2].split()[0], 16)
    return all(effective >> bit & 1 for bit in (_NET_ADMIN, _NET_RAW, _SYS_ADMIN, _NET_BIND_SERVICE))


def _raise_loopback(link: socket.socket) -> None:
    netlink.ask(link, netlink.message(_NEW_LINK, netlink.ACK, struct.pack("=4xiII", _LOOPBACK_DEVICE, 1, 1)))


def _route_everything_here() -> list[socket.AddressFamily]:
    with netlink.connect(netlink.ROUTE) as link:
        _raise_loopback(link)
        _route_family(link, socket.AF_INET, addresses.OWN_V4)
        try:
            _route_family(link, socket.AF_INET6, addresses.OWN_V6)
        except OSError:  # A kernel with IPv6 turned off.
            return [socket.AF_INET]
    return [socket.AF_INET, socket.AF_INET6]


def _route_family(link: socket.socket, family: socket.AddressFamily, own: str) -> None:
    packed, flags = socket.inet_pton(family, own), netlink.ACK | netlink.CREATE
    address = struct.pack("=BBBBI", family, 8 * len(packed), _NO_DAD, 0, _LOOPBACK_DEVICE)
    netlink.ask(link, netlink.message(_NEW_ADDRESS, flags, address + attribute(2, packed)))
    route = struct.pack("=B3xBBBB4x", family, _LOCAL_TABLE, _BOOT, _HOST_SCOPE, _LOCAL_ROUTE)
    device, source = attribute(4, struct.pack("=I", _LOOPBACK_DEVICE)), attribute(7, packed)
    netlink.ask(link, netlink.message(_NEW_ROUTE, flags, route + device + source))


def _open_sockets(families: list[socket.AddressFamily]) -> dict[str, socket.socket]:
    sockets = {"proxy": socket.create_server(("127.0.0.1", addresses.PROXY_PORT), backlog=_BACKLOG)}
    for family in families:
        version, catcher = (4, addresses.CATCHER_V4) if family == socket.AF_INET else (6, addresses.CATCHER_V6)
        level, transparent, original_destination = _OPTIONS[family]
        tcp = sockets[f"tcp{version}"] = socket.socket(family, socket.SOCK_STREAM)
        udp = sockets[f"udp{version}"] = socket.socket(family, socket.SOCK_DGRAM)
        # A caught connection holds its destination's port, which the command may yet want to listen on.
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
        udp.setsockopt(level, original_destination, 1)
        for each in (tcp, udp):
            each.setsockopt(level, transparent, 1)
            each.bind((catcher, addresses.PROXY_PORT))
        tcp.listen(_BACKLOG)
        for role, mark in (("direct", rules.DIRECT), ("claimed", rules.CLAIMED)):
            raw = sockets[f"{role}{version}"] = socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_RAW)
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)
    return sockets
