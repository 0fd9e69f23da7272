"""The limits on what crosses the wire. docs/wire.md states them for users."""

HEAD_LIMIT = 256 << 10
"""The request line or status line, with all headers."""

DECODED_REQUEST_LIMIT = 512 << 20
"""What a compressed request body may grow to. A body that is not compressed has no limit."""

MESSAGE_LIMIT = 32 << 20
"""One WebSocket or gRPC message."""
