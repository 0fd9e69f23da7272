"""The Postgres server that the agent talks to.

Parse, Bind and Close are answered here, so that names and caches are no part of a request. Query, Execute and
Describe become calls.
"""

from __future__ import annotations

import asyncio
import functools
import os
import weakref
from collections.abc import Sequence
from typing import Any, Protocol, cast
from urllib.parse import quote

import orjson

from retape.errors import InputError
from retape.proxy.connection import Connection
from retape.proxy.protocols import blobs
from retape.proxy.protocols.calls import UNREADABLE, Call, CallServer, Items, malformed
from retape.proxy.protocols.postgres import messages, values
from retape.proxy.protocols.postgres.context import FAILED, IDLE, Context, spelled, without_thread
from retape.proxy.protocols.postgres.credentials import named_parameters
from retape.proxy.protocols.postgres.messages import Cursor, Portal, Prepared, Work, message, string, text
from retape.proxy.protocols.postgres.sql import Sql, read_sql
from retape.proxy.protocols.table import Port
from retape.store.body import Body

_SYNC, _FLUSH = message(b"S"), message(b"H")
_STARTUP_LIMIT = 10_000
_NOT_COMPARED = (b"application_name", b"fallback_application_name", b"database")
_COPY_BLOCK = 64 << 10
_CANCEL_PATIENCE = 5.0
_ABORTED = {
    "code": "25P02",
    "message": "current transaction is aborted, commands ignored until end of transaction block",
}

_quoted = functools.lru_cache(256)(functools.partial(quote, safe=""))
_by_cancel_key: weakref.WeakValueDictionary[bytes, PostgresServer] = weakref.WeakValueDictionary()


class PostgresLiveSide(Protocol):
    async def cancel(self) -> None: ...

    async def follow(self, sql: bytes) -> None: ...


class _Answer:
    """Writes the items of one answer as the messages that the client expects."""

    def __init__(self, server: PostgresServer, formats: Sequence[int] | None = None, *, describes: bool = True) -> None:
        """Without `formats`, columns are as they were recorded."""
        self._server, self._formats, self._describes = server, formats, describes
        self._owes_description = describes and formats is not None
        self._rows: messages.RowWriter | None = None
        self.error: Items | None = None
        self.is_whole = False
        self.items: Items = {}
        """The items that are not messages to the client, or on which the connection must act."""

    def take(self, name: str, value: Any) -> None:
        server = self._server
        out = server.out
        if name == "columns":
            description, self._rows = messages.layout(value, self._formats)
            self._owes_description = False
            if self._describes:
                out += description
        elif name == "rows":
            if self._rows is None:
                raise ValueError("rows come before their columns")
            out += b"".join(map(self._rows.write, value))
        elif name == "error":
            out += messages.write_report(b"E", value)
            self.error, self.is_whole = value, True
        elif name in ("complete", "empty", "suspended", "copyIn", "copyOut", "noData", "result"):
            if self._owes_description or name == "noData":
                out += message(b"n")
            self._owes_description, self.is_whole = False, name != "copyOut"
            self._outcome(name, value)
        elif name == "copied":
            out += b"".join(map(messages.write_copied, value))
        elif name == "copyDone":
            out += message(b"c")
        elif unasked := messages.write_unasked(name, value):
            out += unasked
        else:
            self.items[name] = value

    def _outcome(self, name: str, value: Any) -> None:
        out = self._server.out
        if name == "complete":
            out += message(b"C", string(value))
            self._server.completed(value)
        elif name == "result":
            out += message(b"V", values.field(None if value is None else blobs.from_json(value)))
        elif name in ("copyIn", "copyOut"):
            out += messages.write_copy_start(b"G" if name == "copyIn" else b"H", value)
            self.items[name] = bool(value["binary"])
        elif name != "noData":
            out += message(b"I" if name == "empty" else b"s")


class PostgresServer(CallServer):
    name, scheme = "Postgres", "postgres"

    def __init__(self, connection: Connection, port: Port) -> None:
        super().__init__(connection, port)
        self.context = Context()
        self.startup = b""
        """The parameters of the client's start-up message."""
        self.user = b""
        self.closed: list[bytes] = []
        """The Close messages that the relay has yet to send."""
        self._password: bytes | None = None
        self._path = "/"
        self._statements: dict[bytes, Prepared] = {}
        self._portals: dict[bytes, Portal] = {}
        self._ahead: tuple[bytes, bytes] | None = None
        self._skipping = False
        """An error has come, so all up to the next Sync is dropped."""
        self._unsynced: Any = None
        """The last statement that was executed since the last Sync, which may yet fail to commit."""
        self._channels: set[str] = set()
        self._cancelled = asyncio.Event()

    def error(self, message: str) -> Items:
        return {"severity": "ERROR", "code": "XX000", "message": message}

    def is_error(self, items: Items) -> bool:
        return isinstance(items.get("error"), dict) and "code" in items["error"]

    def say_last(self, message: str) -> None:
        self.out += messages.write_report(b"E", {"severity": "FATAL", "code": "08P01", "message": message})

    async def password(self) -> bytes:
        """Ask the client for it. The relay must authenticate by itself, since SCRAM binds to the TLS connection."""
        if self._password is None:
            self.out += message(b"R", (3).to_bytes(4))
            kind, payload = await self._next()
            if kind != b"p":
                raise EOFError
            self._password = payload.removesuffix(b"\0")
        return self._password

    def completed(self, tag: Any) -> None:
        self.context.completed(tag)
        if tag in ("DEALLOCATE ALL", "DISCARD ALL"):
            for name in [name for name in self._statements if name]:
                self._close(b"S" + name + b"\0")

    async def converse(self) -> None:
        try:
            await self._start()
            while (next_ := await self._next())[0] != b"X":
                await self._dispatch(*next_)
        except UNREADABLE as error:
            raise malformed(self.name, "client", f"its fields do not fit its type ({type(error).__name__})") from None

    # Reading

    async def _next(self) -> tuple[bytes, bytes]:
        if (ahead := self._ahead) is not None:
            self._ahead = None
            return ahead
        buffer = self.buffer
        if len(buffer) > 4 and 4 < (end := 1 + int.from_bytes(buffer[1:5])) <= len(buffer):  # as most messages are
            whole = bytes(buffer[:end])
            del buffer[:end]
            return whole[:1], whole[5:]
        head = await self.read(5)
        if (size := int.from_bytes(head[1:]) - 4) < 0:
            raise malformed(self.name, "client", "its length is impossible")
        return head[:1], await self.read(size)

    async def _peek(self) -> tuple[bytes, bytes]:
        self._ahead = await self._next()
        return self._ahead

    # Start-up

    async def _start(self) -> None:
        while True:
            if not 8 <= (size := int.from_bytes(await self.read(4))) <= _STARTUP_LIMIT:
                raise malformed(self.name, "client", "its start-up message has an impossible length")
            payload = await self.read(size - 4)
            code = int.from_bytes(payload[:4])
            if code == messages.CANCEL_REQUEST:
                if server := _by_cancel_key.get(payload[8:]):
                    await server._cancel()
                raise EOFError
            if code == messages.SSL_REQUEST:
                await self._negotiate_tls()
            elif code == messages.GSS_REQUEST:
                self.out += b"N"
            elif code >> 16 == 3:
                await self._log_in(code, payload[4:])
                return
            else:
                raise malformed(self.name, "client", "it asks for a version of the protocol other than 3")

    async def _negotiate_tls(self) -> None:
        answer: Items = {}
        await self.ask(call := Call(self, "STARTTLS", "/", {}, answer.__setitem__, setup=True, default={"tls": True}))
        self.out += b"S" if answer.get("tls") else b"N"
        if answer.get("tls"):
            await self.start_tls(call)

    async def _log_in(self, version: int, payload: bytes) -> None:
        words = payload.split(b"\0")[:-2]
        given = dict(zip(words[::2], words[1::2], strict=True))
        if given.get(b"replication", b"false") not in (b"false", b"off", b"no", b"0"):
            raise InputError("a Postgres replication connection cannot be recorded. Mark its server as local.")
        extensions = [name for name in given if name.startswith(b"_pq_.")]
        if extensions or version != messages.VERSION:
            listed = b"".join(name + b"\0" for name in extensions)
            self.out += message(b"v", messages.VERSION.to_bytes(4) + len(extensions).to_bytes(4) + listed)
        given = {name: value for name, value in given.items() if name not in extensions}
        self.startup, self.user = b"".join(b"%b\0%b\0" % pair for pair in given.items()), given.get(b"user", b"")
        self._path = "/" + quote(given.get(b"database") or self.user, safe="")
        request = {name.decode("latin-1"): text(value) for name, value in given.items() if name not in _NOT_COMPARED}
        items: list[tuple[str, Any]] = []
        request |= {"tls": True} if self.tls else {}
        await self.ask(Call(self, "STARTUP", self._path, request, lambda *item: items.append(item), setup=True))
        found = dict(items)
        if "error" in found:
            self.out += messages.write_report(b"E", found["error"] | {"severity": "FATAL"})
            raise EOFError
        if found.get("authenticated") and self.port.may_dial:
            await self.password()  # a later statement may have to go live
        _by_cancel_key[key := os.urandom(4)] = self
        self.out += message(b"R", bytes(4)) + b"".join(messages.write_unasked(*item) for item in items)
        self.out += message(b"K", found.get("pid", 1).to_bytes(4) + key) + message(b"Z", IDLE)

    async def _cancel(self) -> None:
        self._cancelled.set()
        if self.relay is not None:
            await cast(PostgresLiveSide, self.relay).cancel()

    # The client's messages

    async def _dispatch(self, kind: bytes, payload: bytes) -> None:
        if kind == b"S":
            await self._sync()
        elif self._skipping or kind in b"Hdcf":
            return
        elif kind == b"Q":
            self._statements.pop(b"", None)
            await self._run(Cursor(payload).string(), {}, Work(message(kind, payload)), _Answer(self))
            self._ready()
        elif kind == b"P":
            cursor = Cursor(payload)
            statement = Prepared(cursor.string(), cursor.string(), cursor.numbers("I"))
            self._statements[statement.name] = statement
            self.out += b"1\0\0\0\4"
        elif kind == b"B":
            self._bind(payload)
        elif kind == b"D":
            await self._describe(payload)
        elif kind == b"E":
            await self._execute(payload, describes=False)
        elif kind == b"C":
            self._close(payload)
            self.out += message(b"3")
        elif kind == b"F":
            await self._call_function(payload)
        else:
            raise malformed(self.name, "client", f"there is no message of type {kind!r}")

    def _bind(self, payload: bytes) -> None:
        cursor = Cursor(payload)
        name, statement_name = cursor.string(), cursor.string()
        formats, given, result_formats = cursor.numbers("H"), cursor.values(), cursor.numbers("H")
        if (statement := self._statement(statement_name)) is not None:
            parameters = messages.decoded_parameters(given, statement.inferred or statement.declared, formats)
            self._portals[name] = Portal(name, statement, payload, parameters, result_formats)
            self.out += b"2\0\0\0\4"

    def _statement(self, name: bytes) -> Prepared | None:
        if name not in self._statements:
            self._refuse({"code": "26000", "message": f'prepared statement "{name.decode("latin-1")}" does not exist'})
        return self._statements.get(name)

    def _close(self, payload: bytes) -> None:
        name = Cursor(payload[1:]).string()
        (self._statements if payload[:1] == b"S" else self._portals).pop(name, None)
        if self.relay is not None:
            self.closed.append(payload)

    async def _describe(self, payload: bytes) -> None:
        name = Cursor(payload[1:]).string()
        portal = self._portals.get(name) if payload[:1] == b"P" else None
        kind, following = await self._peek()
        if portal is not None and kind == b"E" and Cursor(following).string() == name:
            await self._execute((await self._next())[1], describes=True)
            return
        statement = portal.statement if portal else None
        if payload[:1] == b"S" and (statement := self._statement(name)) is None:
            return
        sql = read_sql(statement.sql.decode("latin-1") if statement else "")
        if self.context.status == FAILED and not sql.ends:
            self._refuse(_ABORTED)
            return
        default = None
        if statement is None:  # a cursor that SQL declared
            request, raw = {"cursor": text(without_thread(name))}, message(b"D", payload)
        else:
            request = {**spelled(statement.sql), "types": statement.declared, **self.context.in_force()}
            raw = message(b"D", b"S%b\0" % statement.name)
            default = {"parameters": [], "noData": True} if sql.controls or not sql.parts else None
        answer = _Answer(self, portal.formats if portal else None)

        def take(item: str, value: Any) -> None:
            if item != "parameters":
                answer.take(item, value)
                answer.is_whole |= item == "columns"
            elif statement is not None and portal is None:
                statement.inferred = value
                self.out += message(b"t", len(value).to_bytes(2) + b"".join(oid.to_bytes(4) for oid in value))

        work = Work(raw + (_FLUSH if self._unsynced else _SYNC), statement, syncs=not self._unsynced, describes=True)
        await self._ask(
            Call(self, "DESCRIBE", self._path_of(sql), request, take, sent=work, setup=True, default=default), answer
        )
        if answer.error is not None:
            self.context.interrupted()

    async def _execute(self, payload: bytes, *, describes: bool) -> None:
        cursor = Cursor(payload)
        name, [limit] = cursor.string(), cursor.numbers("i", 1)
        # A Sync commits, which may fail. If it comes next, that failure is part of this statement's answer.
        syncs = (await self._peek())[0] == b"S"
        raw = message(b"D", b"P%b\0" % name) + message(b"E", payload) + (_SYNC if syncs else _FLUSH)
        more: Items = {"limit": limit} if limit > 0 else {}
        if (portal := self._portals.get(name)) is None:
            source, answer = b'FETCH FROM "%b"' % name, _Answer(self, describes=describes)
        else:
            source, answer = portal.statement.sql, _Answer(self, portal.formats, describes=describes)
            if portal.parameters:
                more["parameters"] = named_parameters(source, portal.parameters)
            if portal.fetched:
                more["continued"] = portal.fetched
            portal.fetched += 1
        self._unsynced = await self._run(
            source, more, Work(raw, portal.statement if portal else None, portal, syncs), answer
        )
        if syncs:
            self._unsynced = None

    async def _sync(self) -> None:
        if self._unsynced is not None and not self._skipping and self.context.status == IDLE:
            answer, request = _Answer(self), {"after": self._unsynced}
            await self.ask(
                Call(self, "SYNC", self._path, request, answer.take, sent=Work(_SYNC), setup=True, default={})
            )
        self._ready()

    async def _call_function(self, payload: bytes) -> None:
        """libpq reads and writes large objects in this way."""
        cursor = Cursor(payload)
        [function], _ = cursor.numbers("I", 1), cursor.numbers("H")
        request = {"function": function, "parameters": messages.decoded_parameters(cursor.values(), (), (1,))}
        answer = _Answer(self)
        await self._ask(
            Call(self, "CALL", self._path, request, answer.take, sent=Work(message(b"F", payload)), writes=True), answer
        )
        if answer.error is not None:
            self.context.interrupted()
        self._ready()

    def _ready(self) -> None:
        self._skipping, self._unsynced = False, None
        if self.context.status == IDLE:
            self._portals.clear()
        self.out += b"Z\0\0\0\5" + self.context.status

    def _refuse(self, error: Items) -> None:
        self.out += messages.write_report(b"E", error)
        self.context.interrupted()
        self._skipping = True

    # Statements

    async def _run(self, source: bytes, more: Items, work: Work, answer: _Answer) -> Any:
        """Make a call of a statement. Returns its text, if it was a step."""
        sql, context = read_sql(source.decode(errors="replace")), self.context
        if context.status == FAILED and sql.parts and not sql.ends:
            self._refuse(_ABORTED)
            return None
        if sql.verb == "DEALLOCATE" and (name := sql.only.rpartition(" ")[2].strip('"').encode()) in self._statements:
            self._close(b"S%b\0" % name)
            answer.take("complete", "DEALLOCATE")
            return None
        before, plan = context.status, context.plan(sql, source)
        request, path = plan.request | more, self._path_of(sql)
        # The step of a COPY FROM is the call that has its data.
        setup = plan.setup or (sql.only.startswith("copy") and " from stdin" in sql.only)
        call = Call(
            self, sql.verb, path, request, answer.take, sent=work, writes=sql.writes, setup=setup, default=plan.default
        )
        await self._ask(call, answer)
        while (binary := answer.items.pop("copyIn", None)) is not None:
            body, data = await self._read_copy(request, binary)
            answer.is_whole = False
            await self._ask(call := Call(self, "COPY", path, body, answer.take, sent=(work, data), writes=True), answer)
        if answer.error is not None:
            context.failed()
        elif sql.verb in ("LISTEN", "UNLISTEN", "DISCARD") or len(sql.parts) > 1:
            self._follow_channels(sql)
        if self.relay is not None and not call.went_live:
            await self._keep_in_step(sql, source, before, failed=answer.error is not None)
        return None if plan.setup else request["sql"]

    async def _ask(self, call: Call, answer: _Answer) -> None:
        self._cancelled.clear()
        await self.ask(call)
        if not answer.is_whole:
            raise InputError(
                f"the answer to {call.method} {call.origin.authority} has no end. If a fork changed it, give it a "
                "'complete' or an 'error'; docs/databases.md shows them."
            )
        if (waited := answer.items.pop("cancelledAfter", None)) is not None and not call.went_live:
            await self._wait_for_cancel(waited)
        if answer.error is not None:
            self._skipping = True
            if answer.error.get("severity") in ("FATAL", "PANIC"):
                raise EOFError

    async def _wait_for_cancel(self, seconds: float) -> None:
        """The recorded client timed out, by a clock of its own. This one must not get the error before it does."""
        waits = [asyncio.ensure_future(each) for each in (self._cancelled.wait(), self.connection.inbox.ready())]
        await asyncio.wait(waits, timeout=seconds * 2 + _CANCEL_PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()

    async def _keep_in_step(self, sql: Sql, source: bytes, before: bytes, *, failed: bool) -> None:
        """In a run that is partly live, the real transaction must end as the one that the agent sees does."""
        relay = cast(PostgresLiveSide, self.relay)
        if before != IDLE and self.context.status == IDLE and (failed or before == FAILED or not sql.controls):
            await relay.follow(b"ROLLBACK")
        elif not failed and (sql.controls or sql.verb in ("SET", "RESET", "DISCARD")):
            await relay.follow(source)

    async def _read_copy(self, request: Items, binary: bool) -> tuple[Body, Body]:
        """The request for the data of a COPY FROM, and the client's messages. How it was cut up does not count."""
        body, sent, rest = Body.of(orjson.dumps(request)[:-1] + b',"data":['), Body(), bytearray()
        raw, comma = bytearray(), b""
        while True:
            kind, payload = await self._next()
            if kind in b"HS":
                continue
            if kind not in b"dcf":
                raise malformed(self.name, "client", f"it sent a message of type {kind!r} during COPY")
            raw += message(kind, payload)
            rest += payload if kind == b"d" else b""
            if kind == b"d" and len(raw) < _COPY_BLOCK:
                continue
            sent.append(bytes(raw))
            raw.clear()
            if pieces := _take_pieces(rest, binary, last=kind != b"d"):
                body.append(comma + orjson.dumps([text(piece) for piece in pieces])[1:-1])
                comma = b","
            if kind != b"d":
                body.append(b'],"failed":true}' if kind == b"f" else b"]}")
                return body, sent

    def _follow_channels(self, sql: Sql) -> None:
        for verb, _, channel in (part.partition(" ") for part in sql.parts):
            if verb == "listen":
                self._channels.add(channel.strip('"'))
            elif (verb, channel) in (("unlisten", "*"), ("discard", "all")):
                self._channels.clear()
            elif verb == "unlisten":
                self._channels.discard(channel.strip('"'))
        if self._channels:
            self.listen(self._path, {"channels": sorted(self._channels)}, self._take_unasked)
        else:
            self.stop_listening()

    def _take_unasked(self, name: str, value: Any) -> None:
        if name == "error":
            self.say_last(value["message"])
            self.hang_up()
        self.out += messages.write_unasked(name, value)

    def _path_of(self, sql: Sql) -> str:
        return f"{self._path}/{_quoted(without_thread(sql.table.encode()))}" if sql.table else self._path


def _take_pieces(data: bytearray, binary: bool, *, last: bool) -> list[bytes]:
    """Remove and return the whole lines, or for binary data the whole blocks."""
    end = len(data) if last else len(data) // _COPY_BLOCK * _COPY_BLOCK if binary else data.rfind(b"\n") + 1
    taken = bytes(data[:end])
    del data[:end]
    return [taken[at : at + _COPY_BLOCK] for at in range(0, end, _COPY_BLOCK)] if binary else taken.splitlines(True)
