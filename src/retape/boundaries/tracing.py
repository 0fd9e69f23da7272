"""Which inbound request the running code works for, in the headers that tell Retape so."""

from __future__ import annotations

from contextvars import ContextVar

trace_headers: ContextVar[dict[str, str] | None] = ContextVar("retape_trace", default=None)
"""The request's `traceparent` and `tracestate`. The middleware sets it."""
