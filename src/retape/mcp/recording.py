"""Passing messages between an MCP client and its server, and reporting them to the recorder."""

from __future__ import annotations

import contextlib
import json
import subprocess
import threading
from dataclasses import dataclass, field

from retape.boundaries import exchange
from retape.boundaries.exchange import BoundaryError, Document
from retape.mcp.messages import McpConnection, failure, is_counted, is_request, member, progress_token, read_messages
from retape.terminal import say

_UNANSWERED = {"result": None, "unanswered": True}


@dataclass(slots=True)
class _OpenRequest:
    number: int
    request: Document
    notifications: list[Document] = field(default_factory=list)


class McpRecorder:
    """`from_client` and `from_server` run in a thread each."""

    def __init__(self, connection: McpConnection, server: subprocess.Popen[bytes]) -> None:
        assert server.stdin and server.stdout
        self._connection, self._server = connection, server
        self._input, self._output = server.stdin, server.stdout
        self._lock = threading.Lock()
        self._open: dict[str, _OpenRequest] = {}
        self._replies = self._asked = 0
        self._client_left = False

    def from_client(self, message: Document | None, line: bytes, number: int | None = None) -> None:
        """Record a client's message and pass it to the server. `number` is its call's, if that is open already."""
        try:
            if message is not None:
                with self._lock:
                    self._sent(message, number or self._connection.ask(message).answer()["call"])
        except BoundaryError as error:
            self._failed(message or {}, error)
            return
        with contextlib.suppress(OSError):
            self._input.write(line)
            self._input.flush()

    def client_left(self) -> None:
        self._client_left = True
        with contextlib.suppress(OSError):
            self._input.close()

    def from_server(self) -> int:
        """Record the server's messages and pass them to the client. Return the server's exit code."""
        for message, line in read_messages(self._output):
            try:
                if message is not None:
                    with self._lock:
                        self._received(message)
            except BoundaryError as error:
                say(str(error))
            self._connection.tell_client(line)
        code = self._server.wait()
        code = 128 - code if code < 0 else code
        with self._lock, contextlib.suppress(BoundaryError):
            waiting = list(self._open)
            for key in waiting:
                self._close(key, _UNANSWERED | ({"exit": code} if key == waiting[-1] and not self._client_left else {}))
            if not waiting and not self._client_left:
                self._unprompted({"result": None, "exit": code})
        return code

    def _sent(self, message: Document, number: int) -> None:
        # HTTP that is made while a call is open belongs to it, so a request that will get no answer is closed.
        method = message.get("method")
        self._asked += is_counted(message)
        if method == "notifications/cancelled":
            self._close(json.dumps(member(message, "params", "requestId")), _UNANSWERED)
        elif method == "initialize":
            for probe in list(self._open):
                self._close(probe, _UNANSWERED)
        if is_request(message) and method != "subscriptions/listen":
            self._open[json.dumps(message["id"])] = _OpenRequest(number, message)
        else:
            self._replies += method is None
            self._report(number, _UNANSWERED if is_request(message) else {"result": None})

    def _received(self, message: Document) -> None:
        if "method" not in message and (key := json.dumps(message.get("id"))) in self._open:
            self._close(key, {"error": message["error"]} if message.get("error") else {"result": message.get("result")})
        elif "id" not in message and self._open:
            token, calls = member(message, "params", "progressToken"), list(self._open.values())
            own = (call for call in calls if token is not None and progress_token(call.request) == token)
            next(own, calls[0]).notifications.append(message)
        else:
            self._unprompted({"result": message})

    def _close(self, key: str, outcome: Document) -> None:
        if call := self._open.pop(key, None):
            more = {"notifications": call.notifications, "replies": self._replies}
            self._report(call.number, outcome | {name: value for name, value in more.items() if value})

    def _unprompted(self, outcome: Document) -> None:
        waiting = sum(is_counted(call.request) for call in self._open.values())
        counts = {"asked": self._asked, "answered": self._asked - waiting}
        self._report(self._connection.listen().answer()["call"], outcome | counts)

    def _report(self, number: int, outcome: Document) -> None:
        exchange.report(self._connection.url, number, outcome).answer()

    def _failed(self, message: Document, error: BoundaryError) -> None:
        say(str(error))
        if is_request(message):
            self._connection.tell_client(failure(message, error))
