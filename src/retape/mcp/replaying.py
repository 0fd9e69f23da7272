"""Answering an MCP client from the cassette. This module cannot start a server."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import Counter

from retape.boundaries.exchange import Asked, BoundaryError, Document
from retape.mcp.messages import McpConnection, failure, is_counted, is_request, member, progress_token

_WAIT_SECONDS = 30.0


class McpReplayer:
    def __init__(self, connection: McpConnection) -> None:
        self._connection = connection
        self._moved = threading.Condition()
        self._counts: Counter[str] = Counter()
        self._answering: list[threading.Thread] = []
        self._listening = threading.Lock()

    def from_client(self, message: Document, asked: Asked | None = None) -> None:
        """Answer a client's message. `asked` is its call, if that has been made already."""
        self._count("asked", is_counted(message))
        try:
            asked = asked or self._connection.ask(message)
        except BoundaryError as error:
            self._refuse(message, error)
            return
        if is_request(message):
            thread = threading.Thread(target=self._answer, args=(message, asked), daemon=True)
            self._answering = [each for each in self._answering if each.is_alive()] + [thread]
            thread.start()
            return
        with contextlib.suppress(BoundaryError):  # there is no request to refuse, and the run has diverged
            asked.answer()
        self._count("replies", "method" not in message)

    def finish(self) -> None:
        for thread in self._answering:
            thread.join()

    def _answer(self, request: Document, asked: Asked) -> None:
        try:
            outcome = asked.answer()
        except BoundaryError as error:
            self._refuse(request, error)
            return
        self._wait_as_recorded(outcome)
        messages = [_with_token(each, progress_token(request)) for each in outcome.get("notifications", ())]
        if not outcome.get("unanswered"):
            messages.append({"jsonrpc": "2.0", "id": request["id"], **_answer_in(outcome)})
        self._connection.tell_client(*messages)
        self._count("answered", is_counted(request))
        _exit_if_it_did(outcome)
        if self._listening.acquire(blocking=False):
            threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with contextlib.suppress(BoundaryError):
            while (outcome := self._connection.listen().answer()).get("result"):
                self._wait_as_recorded(outcome)
                self._connection.tell_client(outcome["result"])
            self._wait_as_recorded(outcome)
            _exit_if_it_did(outcome)

    def _refuse(self, message: Document, error: BoundaryError) -> None:
        if is_request(message):
            self._connection.tell_client(failure(message, error))
            self._count("answered", is_counted(message))

    def _count(self, name: str, happened: bool) -> None:
        with self._moved:
            self._counts[name] += happened
            self._moved.notify_all()

    def _wait_as_recorded(self, outcome: Document) -> None:
        recorded = Counter({name: outcome.get(name, 0) for name in ("replies", "asked", "answered")})
        with self._moved:
            self._moved.wait_for(lambda: self._counts >= recorded, _WAIT_SECONDS)


def _answer_in(outcome: Document) -> Document:
    if "error" not in outcome:
        return {"result": outcome.get("result")}
    error = outcome["error"]  # a fork's may have no code, which a client would not read
    return {"error": {"code": -32603, **(error if isinstance(error, dict) else {"message": str(error)})}}


def _with_token(notification: Document, token: object) -> Document:
    if token is None or member(notification, "params", "progressToken") is None:
        return notification
    return notification | {"params": notification["params"] | {"progressToken": token}}


def _exit_if_it_did(outcome: Document) -> None:
    if isinstance(code := outcome.get("exit"), int):
        os._exit(code)  # the main thread is blocked on stdin
