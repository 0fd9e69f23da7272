"""Which inbound request the running code works for, in the headers that tell Retape so."""

from __future__ import annotations

from contextvars import ContextVar

RECORDING = "retape-recording"
"""The header by which a per-request recording shows itself to the middleware. No cassette has it, so no replay does."""
IN_HANDLER = "retape-in-handler"
"""The header on a call that is made before the request's handler has returned. The recording removes it."""

trace_headers: ContextVar[dict[str, str] | None] = ContextVar("retape_trace", default=None)
"""The request's `traceparent` and `tracestate`, and IN_HANDLER while that holds. The middleware sets it."""
