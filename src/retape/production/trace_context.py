"""The W3C `traceparent` and `tracestate` headers, by which a call is tied to the request that it was made for.

One trace may send a server several requests, so each also gets a key of its own in `tracestate`, which OpenTelemetry
passes on as it does the trace id.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from retape.boundaries.tracing import IN_HANDLER
from retape.store.events import Headers, without

UNRECORDED = "0" * 16
"""The key of a request that gets no cassette."""

_PARENT = re.compile(r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?")
_KEY = re.compile(r"(?:^|,)[ \t]*retape=([0-9a-f]{16})[ \t]*(?:,|$)")
_MEMBER = re.compile(r"[a-z0-9][a-z0-9_*/@-]{0,255}=[\x20-\x2b\x2d-\x3c\x3e-\x7e]{1,256}")
_MOST_MEMBERS = 32


class TraceContext(NamedTuple):
    trace_id: str | None
    key: str | None
    in_handler: bool = False
    """The middleware says that the request's own handler had not yet returned."""

    @classmethod
    def read(cls, headers: Headers) -> TraceContext:
        key = _KEY.search(",".join(_values(headers, "tracestate")))
        return cls(_trace_id(headers), key[1] if key else None, bool(_values(headers, IN_HANDLER)))


def traced(headers: Headers, key: str) -> tuple[Headers, str]:
    """An inbound request's headers with `key` in them, and its trace id, which is new if it had no valid one."""
    members = [member.strip() for value in _values(headers, "tracestate") for member in value.split(",")]
    headers = without(headers, "tracestate")
    if (trace_id := _trace_id(headers)) is None:
        # Without the sampled flag, a server that follows its parent's decision would stop tracing altogether.
        trace_id, members = os.urandom(16).hex(), []
        headers = [*without(headers, "traceparent"), ("traceparent", f"00-{trace_id}-{os.urandom(8).hex()}-01")]
    # A reader drops the whole header for one bad member, or for one too many.
    others = [member for member in members if _MEMBER.fullmatch(member) and not member.startswith("retape=")]
    return [*headers, ("tracestate", ",".join([f"retape={key}", *others[: _MOST_MEMBERS - 1]]))], trace_id


def _values(headers: Headers, name: str) -> list[str]:
    return [value for key, value in headers if key.lower() == name]


def _trace_id(headers: Headers) -> str | None:
    values = _values(headers, "traceparent")
    found = _PARENT.fullmatch(values[0]) if len(values) == 1 else None
    return found[2] if found and not (found[1] == "00" and found[3]) else None
