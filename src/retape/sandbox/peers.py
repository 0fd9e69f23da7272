"""Finds out who is bound to an address on this machine, without connecting: that would be a call to a live server."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import sys
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from retape.sandbox.outside import NOBODY, OTHER, OWN, ConnectionAttempt

if sys.platform == "linux":
    from retape.sandbox.linux import netlink, tree

if TYPE_CHECKING:
    import psutil

_RETRIES = 20


def with_server(attempt: ConnectionAttempt, root: int, caller: int | None = None) -> ConnectionAttempt:
    """Fill in `server`. The run is the process `root` and its descendants."""
    if sys.platform == "linux":
        return attempt._replace(server=_from_proc(attempt, root, caller or root))
    return attempt._replace(server=from_psutil(attempt, root))


def with_program(attempt: ConnectionAttempt) -> ConnectionAttempt:
    """Fill in `program`, if the server is a database whose process may be looked at."""
    if sys.platform == "linux" and attempt.server == OTHER and attempt.transport in ("tcp", "unix"):
        with contextlib.suppress(OSError):
            return attempt._replace(program=_program(attempt))
    return attempt


def from_psutil(attempt: ConnectionAttempt, root: int) -> str:
    import psutil

    def is_bound(each: Any) -> bool:
        if attempt.is_unix:
            return bool(each.laddr) and os.path.realpath(str(each.laddr)) == os.path.realpath(attempt.host)
        return each.laddr[1:] == (attempt.port,) and each.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)

    kind = "unix" if attempt.is_unix else attempt.transport
    with contextlib.suppress(psutil.Error):
        top = psutil.Process(root)
        if any(map(is_bound, sockets_of([top, *top.children(recursive=True)], kind))):
            return OWN
    if attempt.is_unix:
        return OTHER if _is_served(attempt.host) else NOBODY
    try:
        return OTHER if any(map(is_bound, _all_sockets(kind))) else NOBODY
    except (psutil.AccessDenied, OSError):  # macOS tells only root.
        return NOBODY if _is_free(attempt) else OTHER


def sockets_of(processes: Collection[psutil.Process], kind: Any) -> list[Any]:
    """As psutil describes them. A process that has ended, or may not be looked at, has none."""
    import psutil

    found: list[Any] = []
    if sys.platform == "win32":  # There psutil reads the whole system's table for each process that it is asked about.
        pids = {process.pid for process in processes}
        return [each for each in _all_sockets(kind) if each.pid in pids]
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            found += process.net_connections(kind)
    return found


def _all_sockets(kind: Any) -> list[Any]:
    import psutil

    for _ in range(_RETRIES):
        # On Windows psutil asks for the table's size and then for the table, and fails if that has grown between.
        with contextlib.suppress(RuntimeError):
            return psutil.net_connections(kind)
    return psutil.net_connections(kind)


def _is_free(attempt: ConnectionAttempt) -> bool:
    """Whether the port can be bound on loopback. Without SO_REUSEADDR, a server on all addresses is in the way too."""
    kind = socket.SOCK_STREAM if attempt.transport == "tcp" else socket.SOCK_DGRAM
    for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            with socket.socket(family, kind) as probe:
                probe.bind((host, attempt.port))
        except OSError as error:
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):  # The host may have no IPv6.
                return False
    return attempt.host in ("localhost", "127.0.0.1", "::1")


def _is_served(path: str) -> bool:
    """A datagram socket cannot connect to a stream's, but is told so only if the file is not a stale one."""
    if sys.platform == "win32":
        return False
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(path) in (0, errno.EPROTOTYPE, errno.EPERM, errno.EACCES)


if sys.platform == "linux":

    def _from_proc(attempt: ConnectionAttempt, root: int, caller: int) -> str:
        if attempt.is_unix and not attempt.host.startswith("@") and not _is_served_for(caller, attempt.host):
            return NOBODY
        try:
            sockets = {f"socket:[{inode}]" for inode in _bound(attempt, caller)}
        except OSError:  # Sandboxes such as gVisor have no socket diagnostics.
            return from_psutil(attempt, root)
        if not sockets:
            # A socket file may be served from another network namespace.
            return OTHER if attempt.host.startswith("/") else NOBODY
        return OWN if any(_holds(pid, sockets) for pid in (root, *tree.descendants(root))) else OTHER

    def _is_served_for(caller: int, path: str) -> bool:
        try:
            file = os.open(f"/proc/{caller}/root{path}" if not os.path.exists(path) else path, os.O_PATH)
        except OSError:
            return False
        try:
            return _is_served(f"/proc/self/fd/{file}")
        finally:
            os.close(file)

    def _bound(attempt: ConnectionAttempt, caller: int) -> list[int]:
        """The inodes of the sockets that have this address, in the caller's network namespace."""
        if attempt.transport == "tcp":
            with netlink.connect(netlink.SOCK_DIAG) as diagnostics:
                return [each.inode for each in netlink.listeners(diagnostics, attempt.port)]
        if attempt.transport == "udp":
            rows = [row.split() for table in ("udp", "udp6") for row in _table(caller, table)]
            return [int(row[9]) for row in rows if int(row[1].rpartition(":")[2], 16) == attempt.port]
        rows = [row.split(maxsplit=7) for row in _table(caller, "unix")]
        return [int(row[6]) for row in rows if len(row) == 8 and _is_same_socket(row[7], attempt.host)]

    def _is_same_socket(bound: str, wanted: str) -> bool:
        if bound.startswith("@") or wanted.startswith("@"):
            return bound.rstrip("@") == wanted
        if not bound.startswith("/"):  # The kernel lists the path as its server spelled it.
            return os.path.basename(bound) == os.path.basename(wanted)
        return bound == wanted or os.path.realpath(bound) == os.path.realpath(wanted)

    def _table(caller: int, name: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), open(f"/proc/{caller}/net/{name}", "rb") as file:
            return os.fsdecode(file.read()).split("\n")[1:-1]
        return []

    def _holds(pid: int | str, sockets: Collection[str]) -> bool:
        with contextlib.suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if os.readlink(f"/proc/{pid}/fd/{name}") in sockets:
                        return True
        return False

    def _program(attempt: ConnectionAttempt) -> str:
        sockets = {f"socket:[{inode}]" for inode in _bound(attempt, os.getpid())}
        for pid in filter(str.isdigit, os.listdir("/proc") if sockets else ()):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", errors="replace") as file:
                if attempt._replace(port=0, program=(name := file.read().strip())).is_database and _holds(pid, sockets):
                    return name
        return ""
