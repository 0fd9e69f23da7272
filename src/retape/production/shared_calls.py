"""Calls that a request relies on and did not make. A server that is started for a replay makes them again."""

from __future__ import annotations

import json
import re
import time
from dataclasses import replace

from retape.jsontext.values import obj, parse
from retape.production.capture import SMALL, CapturedCall
from retape.store.body import Chunk

STARTUP_LIMIT = 4 << 20
_MOST_OPENINGS = 64
_MOST_TOKENS = 512
_LONGEST_CHAIN = 4
_MOST_STATEMENTS = 1024

# OAuth and its likes in JSON, and AWS's STS in XML.
_TOKEN = re.compile(
    rb'"(?:access_?|id_?|session_?|client_?|auth_?)?token" ?: ?"([^"\s]{16,})"|token>([^<\s]{16,})<', re.I
)


class StartupCalls:
    """What the server called before it was sent any request, and how its drivers open a connection.

    None of it can be a user's, so every cassette has it.
    """

    def __init__(self) -> None:
        self.over = False
        self._calls: list[CapturedCall] = []
        self._size = 0
        self._openings: dict[object, CapturedCall] = {}

    @property
    def overflowed(self) -> bool:
        return self._size > STARTUP_LIMIT

    def add(self, call: CapturedCall) -> None:
        if not self.overflowed:
            self._calls.append(call)

    def add_opening(self, opening: object, call: CapturedCall) -> None:
        """Keep one call of each command that opens a connection: the first that succeeded, or else the first.

        Drivers try commands that an older server always refuses.
        """
        known = self._openings.get(opening)
        if len(self._openings) < _MOST_OPENINGS if known is None else call.succeeded and not known.succeeded:
            self._openings[opening] = call

    def finished(self) -> list[CapturedCall]:
        return [call for call in (*self._calls, *self._openings.values()) if call.end and not call.truncated]

    def reserve(self, size: int) -> bool:
        self._size += size
        return not self.overflowed


class TokenCalls:
    """The calls that fetched tokens. One goes only into the cassette of a request that itself sends that token."""

    def __init__(self) -> None:
        self._by_token: dict[str, CapturedCall] = {}
        """In order of last use."""

    def add(self, call: CapturedCall) -> bool:
        """Remember a small call that succeeded if it fetched a token, and say whether it did."""
        tokens = [(in_json or in_xml).replace(rb"\/", b"/") for in_json, in_xml in _TOKEN.findall(call.content(SMALL))]
        # Where each token is fetched with the last one, the chain would otherwise keep them all in memory.
        source = replace(call, needs=[replace(each, needs=[]) for each in call.needs]) if tokens else call
        for token in tokens[:8]:
            self._by_token[token.decode("latin-1")] = source
        while len(self._by_token) > _MOST_TOKENS:
            del self._by_token[next(iter(self._by_token))]
        return bool(tokens)

    def used_by(self, call: CapturedCall) -> list[CapturedCall]:
        """The calls that fetched the tokens in this one's headers, after those whose tokens they used."""
        found: list[CapturedCall] = []
        for _, value in call.headers if self._by_token else ():
            if (source := self._by_token.pop(token := value.rpartition(" ")[2], None)) is not None:
                self._by_token[token] = source
                found += [*source.needs, source]
        return found[-_LONGEST_CHAIN:]


class StatementCalls:
    """The calls that had Postgres describe a statement. A driver such as asyncpg asks once for each connection.

    One goes only into the cassette of a request that itself runs that statement.
    """

    def __init__(self) -> None:
        self._by_statement: dict[object, CapturedCall] = {}
        """In order of last use."""

    def add(self, call: CapturedCall) -> None:
        if call.method == "DESCRIBE" and call.origin.scheme == "postgres":
            self._by_statement[_statement(call, _document(call))] = call
            if len(self._by_statement) > _MOST_STATEMENTS:
                del self._by_statement[next(iter(self._by_statement))]

    def used_by(self, call: CapturedCall) -> list[CapturedCall]:
        """The description, as it would have been asked for with this call's settings."""
        if not self._by_statement or call.origin.scheme != "postgres" or call.method == "DESCRIBE":
            return []
        sent = _document(call)
        if (source := self._by_statement.pop(statement := _statement(call, sent), None)) is None:
            return []
        asked = _document(source)
        if asked.pop("settings", None) != sent.get("settings"):  # They may hold another user's data.
            asked |= {"settings": sent["settings"]} if "settings" in sent else {}
            now = time.monotonic()
            source = replace(source, start=now, end=now, sent=[Chunk(json.dumps(asked).encode(), now)])
        self._by_statement[statement] = source
        return [source]


def _document(call: CapturedCall) -> dict[str, object]:
    return obj(parse(b"".join(chunk.data for chunk in call.sent)))


def _statement(call: CapturedCall, sent: dict[str, object]) -> object:
    return call.origin, call.target.partition("?")[0], repr((sent.get("sql"), sent.get("literals")))
