"""An event: one crossing of a boundary, as a request and what came back.

Every event has the shape of an HTTP exchange. A call of a `@retape.boundary` function is the
request `CALL retape://boundary/NAME` with a JSON body, so one matcher and one redactor serve all.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import urlsplit

from retape.store.body import Body

type Headers = list[tuple[str, str]]
"""Names as sent, in order, repeats kept. Bytes are decoded as Latin-1."""

DEFAULT_PORTS = {"http": 80, "https": 443, "retape": 0}
COMMAND_SCHEMES = frozenset(("postgres", "redis", "smtp"))

_COMMAND_AT_SOCKET = re.compile(
    r"(postgres://[/@].*?\.s\.PGSQL\.\d+)/.*|(redis://[/@].*)/\d+(?:\?\w+)?|(smtp://[/@].*)/(?:\?\w+)?"
)
"""Only the form of each protocol's target tells where a Unix socket's path ends."""


class Kind(StrEnum):
    MODEL = "model"
    TOOL = "tool"
    RETRIEVAL = "retrieval"
    STATE = "state"
    CLOCK = "clock"
    RANDOM = "random"
    ID = "id"
    INPUT = "input"
    OUTPUT = "output"
    """What the agent gives its own user, such as a server's response."""


class Source(StrEnum):
    CASSETTE = "cassette"
    FIXTURE = "fixture"
    LIVE = "live"


class Role(StrEnum):
    """Whether replay requires, allows or never serves an event."""

    STEP = "step"
    """The agent must ask for it, in order."""
    OPTIONAL = "optional"
    """Served if asked for: housekeeping, or a call that may have come from inside a boundary."""
    KEPT = "kept"
    """Only there to be read: an input, or a call known to have come from inside a boundary."""


class Ending(StrEnum):
    COMPLETE = "complete"
    ABANDONED = "abandoned"
    """The client hung up first: it timed out, cancelled, or had read enough."""
    DNS = "dns"
    REFUSED = "refused"
    UNREACHABLE = "unreachable"
    TLS = "tls"
    RESET = "reset"
    CUT = "cut"
    """The origin closed the connection before the answer was whole."""
    INTERRUPTED = "interrupted"
    """The recording stopped while the event was open."""


class Sender(StrEnum):
    CLIENT = "client"
    SERVER = "server"


class MessageType(StrEnum):
    TEXT = "text"
    BINARY = "binary"
    CLOSE = "close"
    """A WebSocket close frame (two bytes of code, then the reason), or a gRPC client's half-close."""


class Message(NamedTuple):
    """One message of a WebSocket or gRPC conversation."""

    sender: Sender
    type: MessageType
    data: bytes
    at: float = 0.0
    """Seconds after the event began."""


class Origin(NamedTuple):
    scheme: str
    host: str
    """Lower case, in IDNA form, without brackets."""
    port: int

    @property
    def authority(self) -> str:
        if self.port == 0 and self.host.startswith(("/", "@")):  # a Unix socket
            return self.host
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS.get(self.scheme, 0) else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


BOUNDARY = Origin("retape", "boundary", 0)
"""The origin of every call of a boundary function."""


def header(headers: Headers, name: str) -> str | None:
    """The first value of the header `name`, which is given in lower case."""
    for key, value in headers:
        if key.lower() == name:
            return value
    return None


def without(headers: Headers, *names: str) -> Headers:
    return [pair for pair in headers if pair[0].lower() not in names]


def media_type(headers: Headers) -> str:
    return (header(headers, "content-type") or "").partition(";")[0].strip().lower()


@dataclass(slots=True)
class Request:
    method: str
    origin: Origin
    target: str
    """Path and query, as sent."""
    headers: Headers = field(default_factory=list)
    body: Body = field(default_factory=Body)
    """Decoded: `content-encoding` tells how it was sent, not how it is kept."""

    @classmethod
    def at(cls, method: str, url: str, headers: Headers | None = None, body: bytes = b"") -> Request:
        """A request for `url`, less any user and password in it. Raises ValueError for a bad URL."""
        if found := _COMMAND_AT_SOCKET.fullmatch(url):
            scheme, _, path = found[found.lastindex or 0].partition("://")
            return cls(method, Origin(scheme, path, 0), url[len(f"{scheme}://{path}") :], headers or [], Body.of(body))
        parts = urlsplit(url)
        scheme = {"ws": "http", "wss": "https"}.get(parts.scheme, parts.scheme)
        if not parts.hostname or not (scheme in DEFAULT_PORTS or (scheme in COMMAND_SCHEMES and parts.port)):
            raise ValueError("not an http or https URL")
        origin = Origin(scheme, ascii_host(parts.hostname), parts.port or DEFAULT_PORTS[scheme])
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        return cls(method, origin, target, headers or [], Body.of(body))

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]

    @property
    def url(self) -> str:
        return f"{self.origin}{self.target}"


def ascii_host(host: str) -> str:
    if host.isascii():
        return host.lower()
    import idna

    return idna.encode(host, uts46=True).decode()


@dataclass(slots=True)
class Response:
    status: int
    headers: Headers = field(default_factory=list)
    """Without hop-by-hop headers. A `content-length` only says that the body was not streamed."""
    body: Body = field(default_factory=Body)
    reason: str = ""
    trailers: Headers = field(default_factory=list)
    coding: str = ""
    """The `content-encoding` that was undone before the body was kept, and taken out of `headers`."""
    at: float = 0.0
    """When the head arrived, in seconds after the event began."""


class Keys(NamedTuple):
    """What replay looks a request up by. `matching.keys` derives them from the redacted request."""

    normal: bytes
    """SHA-256 of the normalised request."""
    raw: bytes
    """A digest of the request as it was spelled."""
    shape: bytes
    """As `normal`, with all that may be noise masked."""
    binds: bool
    """Whether that noise includes ids."""


@dataclass(slots=True)
class Event:
    """A field with a default that is added at the end is stored with no other code: see `records.ADDED_FIELDS`."""

    seq: int
    kind: Kind
    operation: str
    request: Request
    response: Response | None
    """None if the call failed, or was given up, before any answer came."""
    keys: Keys
    start: float
    """Seconds after the run began."""
    end: float
    ending: Ending = Ending.COMPLETE
    detail: str = ""
    """What went wrong, in the words of the system that said so."""
    model: str | None = None
    source: Source = Source.CASSETTE
    role: Role = Role.STEP
    within: int | None = None
    """The boundary call that was open from before this event began until after it ended."""
    protocol: str = "http/1.1"
    """What the client spoke, as an ALPN name."""
    messages: list[Message] = field(default_factory=list)
    delay: float = 0.0
    """Seconds for which a fork holds this answer back, whatever the pace."""
    accepted: bool = False
    """The answer was kept from another prompt: the model never saw this request."""
    altered: list[str] = field(default_factory=list)
    """What redaction took out of the answer's content that no replay can put back."""

    @property
    def request_hash(self) -> str:
        return f"sha256:{self.keys.normal.hex()}"

    @property
    def duration(self) -> float:
        return self.end - self.start
