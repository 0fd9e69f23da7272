"""The limits on what crosses the wire. docs/wire.md states them for users."""

from retape.errors import InputError, LimitError

HEAD_LIMIT = 256 << 10
"""The request line or status line, with all headers."""

DECODED_REQUEST_LIMIT = 512 << 20
"""What a compressed request body may grow to. A body that is not compressed has no limit."""

MESSAGE_LIMIT = 64 << 20
"""One WebSocket or gRPC message."""

STREAM_LIMIT = 1000
"""The HTTP/2 streams that are open at once on one connection."""

STREAM_WINDOW = 4 << 20
"""What an HTTP/2 stream may send ahead of its reader."""


def head_too_large() -> LimitError:
    return LimitError(f"a request's URL and headers exceed the limit of {HEAD_LIMIT >> 10} KB. Send them in the body.")


def not_http(problem: object) -> InputError:
    return InputError(f"a request is not valid HTTP: {problem}. Check the client that sent it.")
