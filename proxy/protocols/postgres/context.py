"""What a connection's earlier statements mean for its next one: the transaction, and the settings.

A pool may hand out any connection, so BEGIN and SET are optional events. To keep that from hiding a change, each
statement's request says which of them it runs under. The status is worked out from the answers, not recorded, so it
is also right after an error that a fork or a divergence made.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from retape.proxy.protocols.calls import Items
from retape.proxy.protocols.postgres.credentials import named_literals
from retape.proxy.protocols.postgres.messages import text
from retape.proxy.protocols.postgres.sql import Sql, is_ending, savepoint, setting, stays_in_transaction

IDLE, OPEN, FAILED = b"I", b"T", b"E"

_OF_NO_EFFECT = ("application_name", "extra_float_digits", "client_min_messages")
_DJANGO_CURSOR = re.compile(rb"_django_curs_\d+_(?:(?:sync|\d+)_)?(?=\d)")
_HEALTH_CHECK = {"columns": [{"name": "?column?", "type": 23, "size": 4}], "rows": [{"?column?": 1}]}


class Plan(NamedTuple):
    """How a statement becomes a call."""

    request: Items
    setup: bool
    default: Items | None = None


class Context:
    def __init__(self) -> None:
        self.status = IDLE
        self.settings: dict[str, bytes] = {}
        """The latest SET of each."""
        self._begin = b""
        self._savepoints: list[str] = []
        self._has_steps = False
        self._sql, self._source = Sql("", "", False, False, ()), b""
        self._done = 0

    def plan(self, sql: Sql, source: bytes) -> Plan:
        """Begin a statement. `completed` and `failed` are then told how its parts end."""
        self._sql, self._source, self._done = sql, source, 0
        request = spelled(source)
        if sql.setup:
            return Plan(request, True, _default(sql))
        if sql.controls and sql.only:
            return self._plan_control(sql, request)
        self._has_steps = True
        if self.status != IDLE:
            request["transaction"] = text(self._begin)
        return Plan(request | self.in_force(), False)

    def in_force(self) -> Items:
        if not self.settings:
            return {}
        found = [text(source) for name, source in sorted(self.settings.items()) if name not in _OF_NO_EFFECT]
        return {"settings": found} if found else {}

    def completed(self, tag: Any) -> None:
        parts = self._sql.parts
        part = parts[self._done] if self._done < len(parts) else ""
        self._done += 1
        if tag in ("BEGIN", "START TRANSACTION"):
            if self.status == IDLE:
                self.status, self._begin = OPEN, self._source if self._sql.controls else b"BEGIN"
                self._has_steps = not self._sql.controls
        elif marked := savepoint(part):
            self._mark(*marked)
        elif tag in ("COMMIT", "ROLLBACK", "PREPARE TRANSACTION"):
            self.status, self._savepoints = OPEN if stays_in_transaction(part) else IDLE, []
        elif tag == "DISCARD ALL" or part == "reset all":
            self.settings.clear()
        elif (changed := setting(part)) and changed[0] == "reset":
            self.settings.pop(changed[1], None)
        elif changed and self._sql.setup:
            self.settings[changed[1]] = self._source

    def failed(self) -> None:
        part = self._sql.parts[self._done : self._done + 1]
        if part and is_ending(part[0]) and not savepoint(part[0]):
            self.status, self._savepoints = IDLE, []
        else:
            self.interrupted()

    def interrupted(self) -> None:
        """Take note of an error that no statement's execution caused."""
        if self.status == OPEN:
            self.status = FAILED

    def statements(self) -> list[bytes]:
        """What brings a new connection to this state."""
        marks = [b'SAVEPOINT "%b"' % name.encode() for name in self._savepoints]
        return [*dict.fromkeys(self.settings.values()), *([self._begin, *marks] if self.status != IDLE else [])]

    def _plan_control(self, sql: Sql, request: Items) -> Plan:
        tag = "START TRANSACTION" if sql.only.startswith("start") else sql.verb
        if marked := savepoint(sql.only):
            # Drivers number their savepoints by connection, by thread or by process.
            action, name = marked
            known = [*self._savepoints, name] if action == "savepoint" else self._savepoints
            if name in known:
                depth = len(known) - known[::-1].index(name)
                request["sql"] = f"{tag}{' TO' * (action == 'rollback')} #{depth}"
        if sql.ends and self.status == FAILED:
            return Plan(request, True, {"complete": "ROLLBACK"})
        if sql.ends and self.status == OPEN and self._has_steps:
            return Plan(request, False)
        if sql.ends:
            request["empty"] = True
        return Plan(request, True, {"complete": tag})

    def _mark(self, action: str, name: str) -> None:
        if action == "savepoint":
            self._savepoints.append(name)
        elif name in self._savepoints:
            place = len(self._savepoints) - 1 - self._savepoints[::-1].index(name)
            del self._savepoints[place + (action == "rollback") :]
        self.status = OPEN


def spelled(source: bytes) -> Items:
    """A statement's text, as a request has it."""
    request = {"sql": text(without_thread(source))}
    return request | {"literals": literals} if (literals := named_literals(source)) else request


def without_thread(source: bytes) -> bytes:
    """Django names a cursor after its thread and task, which are new in every run."""
    return _DJANGO_CURSOR.sub(b"_django_curs_", source) if b"_django_curs_" in source else source


def _default(sql: Sql) -> Items | None:
    """A pool's checks and clean-up go by the clock, so a replay may make one that the recording did not."""
    if not sql.parts:
        return {"empty": True}
    if sql.only == "select 1":
        return _HEALTH_CHECK | {"complete": "SELECT 1"}
    if sql.only in ("discard all", "deallocate all"):
        return {"complete": sql.only.upper()}
    if (changed := setting(sql.only)) and (changed[0] == "reset" or changed[1] in _OF_NO_EFFECT):
        return {"complete": sql.verb}
    return None
