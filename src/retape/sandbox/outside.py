"""Decides on a run's connections that Retape does not carry, and keeps account of those that it lets through."""

from __future__ import annotations

import enum
import os
import re
from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple, Protocol

from retape.sandbox.addresses import is_local
from retape.settings.local import LocalTarget, lists_socket

if TYPE_CHECKING:
    from retape.matching.report import Report
    from retape.proxy.session import ProxySession
    from retape.redaction.redactor import Redactor

OWN, OTHER, NOBODY = "own", "other", "nobody"
"""Who is bound to an address on this machine: one of the run's processes, another process, or none."""

REACHED = "was reached live"
"""In the warning for each address that a replay reached."""

_SYSTEM_SOCKET = re.compile(
    r"""/dev/log | /var/lib/(sss/pipes/nss|samba/winbindd_privileged/pipe) | /var/run/(syslog|mDNSResponder)
    | (/var)?/run/(\.?nscd[/_]socket | nslcd/socket | avahi-daemon/socket | (samba/)?winbindd/pipe | setrans/.+
        | systemd/(journal/.+ | userdb/.+ | notify | resolve/io\.systemd\.Resolve | machine/io\.systemd\.Machine))""",
    re.VERBOSE,
)
_RECORDABLE_NAME = re.compile(r"\.s\.PGSQL\.\d+$|redis|valkey|keydb|dragonfly|smtp|lmtp|(?<![a-z])mail(?![a-z])", re.I)
_RECORDABLE_PROGRAM = re.compile(r"postgres|postmaster|pgbouncer|redis|valkey|keydb|dragonfly|mailpit|aiosmtpd")
_DATABASE_PROGRAM = re.compile(rf"{_RECORDABLE_PROGRAM.pattern}|mysqld|mariadbd|mongo[ds]|memcached")
_DATABASE_PORTS = frozenset({25, 465, 587, 1433, 1521, 3306, 5432, 5672, 6379, 6432, 7687, 9042, 9092, 11211, 27017})


class ConnectionAttempt(NamedTuple):
    """A connection that a process is about to open, or a datagram that it is about to send."""

    transport: str
    """`tcp`, `udp`, `unix`, `unixgram`, or the name of a rarer kind. `unknown` if the address could not be read."""
    host: str
    """An IP address, a name, or a Unix socket's absolute path. An abstract socket's starts with `@`."""
    port: int = 0
    server: str = OTHER
    program: str = ""
    """The name of the server's program, if it is another's and can be found."""
    connects: bool = True
    """False for a datagram that is sent without connecting."""
    ipv6: bool = False

    def __str__(self) -> str:
        if self.is_unix:
            return f"unix://{self.host}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.transport}://{host}:{self.port}" if self.port else f"{self.transport}://{host}"

    @property
    def is_unix(self) -> bool:
        return self.transport in ("unix", "unixgram")

    @property
    def is_database(self) -> bool:
        """Whether its port or its server shows that it goes to a database, a queue or a mail server."""
        return self.port in _DATABASE_PORTS or bool(_DATABASE_PROGRAM.match(self.program))


class Way(enum.Enum):
    DIRECT = enum.auto()
    TUNNEL = enum.auto()
    """To the listener, to be recorded or replayed."""
    NOWHERE = enum.auto()


class Reporting(Protocol):
    """What every session has, beyond what the listener asks of it."""

    report: Report
    redactor: Redactor


def is_system_socket(path: str) -> bool:
    """Whether the C library uses this socket by itself, to log or to look up a user or a host."""
    return _SYSTEM_SOCKET.fullmatch(path) is not None


class Outside:
    """For one run."""

    def __init__(
        self,
        session: ProxySession,
        replaying: Collection[tuple[str, int]] | None,
        local: Collection[LocalTarget] = (),
        *,
        strict: bool = False,
        record_databases: bool = True,
    ) -> None:
        """`replaying` has the addresses that the cassette knows, and is None when recording."""
        self._session, self._local = session, local
        self._replays = replaying is not None
        self._sockets = {host.lower(): host for host, port in replaying or () if port == 0}
        self._blocks = strict and self._replays
        self._record_databases = record_databases
        self._unrecorded: dict[str, None] = {}
        self._local_uses: Counter[str] = Counter()

    def unix_way(self, attempt: ConnectionAttempt) -> Way:
        if attempt.server == OWN:
            return Way.DIRECT
        if attempt.transport == "unix" and self._replays and attempt.host.lower() in self._sockets:
            return Way.TUNNEL
        if attempt.server == NOBODY:
            return Way.DIRECT
        if attempt.transport == "unix" and not self._replays and not self.is_local(attempt):
            named = _RECORDABLE_NAME.search(_last_parts(attempt.host))
            if self._record_databases and (named or _RECORDABLE_PROGRAM.match(attempt.program)):
                return Way.TUNNEL
        return self.leave_alone(attempt)

    def is_local(self, attempt: ConnectionAttempt) -> bool:
        """Whether the `local` setting lists its address."""
        if attempt.is_unix:
            return lists_socket(self._local, attempt.host)
        return attempt.port in self._local and is_local(attempt.host)

    def leave_alone(self, attempt: ConnectionAttempt) -> Way:
        """Name an attempt that goes around Retape. Strict isolation blocks it, unless it is local."""
        if self.is_local(attempt):
            self._local_uses[str(attempt)] += 1
        elif self._blocks:
            self._session.passthrough.allows("unix" if attempt.is_unix else attempt.transport, *attempt[1:3])
            return Way.NOWHERE
        elif (address := str(attempt)) not in self._unrecorded:
            self._unrecorded[address] = None
            self._session.warn(self._warning(attempt))
        return Way.DIRECT

    def add_to(self, run: Reporting) -> None:
        run.report.unrecorded = [run.redactor.text(address) for address in self._unrecorded]
        run.report.local = {run.redactor.text(address): count for address, count in self._local_uses.items()}

    def _warning(self, attempt: ConnectionAttempt) -> str:
        if attempt.transport == "unknown":
            return f"Retape could not see where {attempt.host} connected to, as the system would not let it look."
        if not self._replays:
            what = f"{attempt} is outside the run and is not recorded, so every replay will reach it again."
        else:
            what = f"{attempt} {REACHED}: it is outside the run, and not in the cassette."
        if not attempt.is_unix and not is_local(attempt.host):
            return f"{what} To keep the command in, use --isolate on."
        ways = ['To block it, set isolate = "strict".', "If it is the test's own service, list it in `local`."]
        if not self._record_databases:
            ways.append("To record Postgres, Redis or SMTP, set record_databases = true.")
        return " ".join([what, *ways])


def _last_parts(path: str) -> str:
    """The socket's name, and its folder's if that is a system service's. Other folders' names say nothing."""
    return path if path.startswith(("/run/", "/var/run/")) else os.path.basename(path)
