"""MCP's messages as boundary calls.

Each message of the client is the call `mcp/METHOD`; its reply to a request of the server's is `mcp/reply`.
JSON-RPC ids are left out, and put back in replay. The outcome of a request is its `result` or `error`, with:

    notifications   what the server sent while the request was open
    replies         how many of the server's requests the client had replied to by then
    unanswered      true if no answer came

What the server says unprompted, and its own requests, are each the `result` of an `mcp/listen`, which is
housekeeping. Its `asked` and `answered` count the client's requests until then, so that replay says it no sooner.
If the server exited before the client left, `exit` has its code.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from retape.boundaries import exchange
from retape.boundaries.exchange import Asked, Document

_CREDENTIAL = re.compile("key|token|secret|pass|auth|header|credential", re.IGNORECASE)


class McpConnection:
    def __init__(self, url: str, server: str) -> None:
        self.url, self._server = url, server
        self._writing = threading.Lock()

    def ask(self, message: Document) -> Asked:
        method = str(message.get("method", "reply"))
        arguments = message.get("params") or {} if "method" in message else _without(message, "jsonrpc", "id")
        if method == "notifications/cancelled":
            arguments = _without(arguments, "requestId")
        if progress_token(message) is not None:
            arguments = arguments | {"_meta": arguments["_meta"] | {"progressToken": True}}
        kind = "retrieval" if method == "resources/read" else "tool"
        call = {"kind": kind, "server": self._server, "arguments": arguments}
        return exchange.call(self.url, f"mcp/{method}", call, caller="mcp")

    def listen(self) -> Asked:
        return self.ask({"method": "listen"})

    def tell_client(self, *messages: Document | bytes) -> None:
        lines = [each if isinstance(each, bytes) else line_of(each) for each in messages]
        with self._writing, contextlib.suppress(OSError):
            data = memoryview(b"".join(lines))
            while data:
                data = data[os.write(sys.stdout.fileno(), data) :]


def read_messages(lines: Iterable[bytes]) -> Iterator[tuple[Document | None, bytes]]:
    """Each message with its line. A batch becomes its members; None stands for a line that is no message."""
    for line in lines:
        try:
            parsed = json.loads(line, parse_constant=lambda _: None)
        except (ValueError, RecursionError):
            parsed = None
        if isinstance(parsed, list) and parsed and all(isinstance(each, dict) for each in parsed):
            yield from ((each, line_of(each)) for each in parsed)
        else:
            is_message = isinstance(parsed, dict) and parsed.keys() & {"method", "result", "error"}
            yield parsed if is_message else None, line


def line_of(message: Document) -> bytes:
    return json.dumps(message).encode() + b"\n"


def is_request(message: Document) -> bool:
    return "method" in message and "id" in message


def is_counted(message: Document) -> bool:
    """Whether it is a request that every replay makes."""
    return is_request(message) and message["method"] not in ("ping", "server/discover", "subscriptions/listen")


def member(value: Any, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def progress_token(request: Document) -> Any:
    return member(request, "params", "_meta", "progressToken")


def failure(request: Document, error: Exception) -> Document:
    return {"jsonrpc": "2.0", "id": request.get("id"), "error": {"code": -32000, "message": str(error)}}


def server_name(command: Sequence[str]) -> str:
    """A name that tells a run's servers apart: the command, without credentials or machine-specific paths."""
    words = [re.sub(r"(?i)(?<=^python)[\d.]*(?:\.exe)?$|\.(?:exe|cmd)$", "", os.path.basename(command[0]))]
    for before, word in itertools.pairwise(command):
        name, equals, value = word.rpartition("=")
        follows_flag = before.startswith("-") and "=" not in before and not word.startswith("-")
        if not (_CREDENTIAL.search(name) or (follows_flag and _CREDENTIAL.search(before))):
            value = re.sub(r"//[^/]*@", "//", value)
            words.append(name + equals + (os.path.basename(value.rstrip("/\\")) if os.path.isabs(value) else value))
    return " ".join(words)


def _without(value: Any, *names: str) -> Any:
    return {name: each for name, each in value.items() if name not in names} if isinstance(value, dict) else value
