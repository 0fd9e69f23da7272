"""The connection to a real Postgres server: logging in, and turning its messages into the items of an answer."""

from __future__ import annotations

import contextlib
import hashlib
import time
from typing import Any

from scramp import ScramClient, ScramException

from retape.proxy.dialling import Dialler, Failure
from retape.proxy.exchange import MESSAGE_LIMIT
from retape.proxy.protocols import blobs
from retape.proxy.protocols.calls import UNREADABLE, Call, Items, malformed, too_large
from retape.proxy.protocols.postgres import messages, values
from retape.proxy.protocols.postgres.messages import Cursor, Portal, Prepared, Work, message
from retape.proxy.protocols.postgres.server import PostgresServer
from retape.proxy.protocols.relay import AnswerWriter, Relay
from retape.store.body import Body
from retape.store.events import Ending

_SYNC, _FLUSH = message(b"S"), message(b"H")
_CLEARTEXT, _MD5, _SASL, _SASL_CONTINUE, _SASL_FINAL = 3, 5, 10, 11, 12
_CANCELLED = "57014"
_MARKS = {b"I": "empty", b"s": "suspended", b"c": "copyDone"}


class _LoginError(Exception):
    def __init__(self, report: Items) -> None:
        self.report = report


def _refusal(problem: str) -> _LoginError:
    # After this code, a client that only prefers TLS tries again without it.
    return _LoginError({"severity": "FATAL", "code": "28000", "message": f"Retape: {problem}"})


class PostgresRelay(Relay[PostgresServer, tuple[bytes, bytes]]):
    def __init__(self, server: PostgresServer, dialler: Dialler) -> None:
        super().__init__(server, dialler)
        self._unread = bytearray()
        self._negotiating = self._offers_tls = self._logged_in = self._copying = self._busy = False
        self._cancel_key = b""
        self._cancelled_at: float | None = None
        self._statements: dict[bytes, Prepared] = {}
        self._portals: dict[bytes, Portal] = {}

    def parse(self, data: bytes) -> None:
        if self._negotiating:
            self._negotiating = False
            self.replies.append((data[:1], b""))
            if data[1:] and data[:1] != b"E":
                raise malformed("Postgres", "server", "it said more than yes or no to TLS")
            return
        unread, place = self._unread, 0
        unread += data
        while len(unread) - place >= 5:
            size = int.from_bytes(unread[place + 1 : place + 5])
            if size > MESSAGE_LIMIT or size < 4:
                raise (
                    too_large("Postgres") if size >= 4 else malformed("Postgres", "server", "its length is impossible")
                )
            if (end := place + 1 + size) > len(unread):
                break
            kind, payload, place = bytes(unread[place : place + 1]), bytes(unread[place + 5 : end]), end
            if kind == b"A" or (kind in b"NS" and not self._busy):
                self.pushes.append(messages.read_unasked(kind, payload))
            else:
                self.replies.append((kind, payload))
        del unread[:place]

    async def relay(self, call: Call, writer: AnswerWriter) -> None:
        self._busy, failed = True, False
        try:
            if call.method == "STARTTLS" and call.sent is None:
                writer.add("tls", await self.ask_for_tls())
            elif call.sent is None:
                for name, value in await self._log_in():
                    writer.add(name, value)
            else:
                failed = await self._perform(call.sent, writer)
        except _LoginError as refused:
            writer.add("error", refused.report)
            failed = True
        except EOFError:
            raise Failure(Ending.CUT, "the client had no password to give") from None
        except UNREADABLE as error:
            raise malformed("Postgres", "server", f"its fields do not fit its type ({type(error).__name__})") from None
        finally:
            self._busy = False
        await writer.finish(failed=failed)

    async def cancel(self) -> None:
        self._cancelled_at = time.monotonic()
        with contextlib.suppress(Failure):
            connection = await self.dialler.open_raw(self.server.route.address)
            with contextlib.closing(connection):
                connection.write(message(b"", messages.CANCEL_REQUEST.to_bytes(4) + self._cancel_key))
                await connection.inbox.ready()  # the server closes once it has acted

    async def follow(self, sql: bytes) -> None:
        """Run a statement whose answer the agent has had from elsewhere."""
        if self._logged_in:
            self.send(message(b"Q", sql + b"\0"))
            with contextlib.suppress(Failure):
                await self._skip_to(b"Z")

    # Logging in

    async def ask_for_tls(self) -> bool:
        await self.dial()
        self._negotiating = True
        self.send(message(b"", messages.SSL_REQUEST.to_bytes(4)))
        self._offers_tls = (await self.reply())[0] == b"S"
        return self._offers_tls

    async def _log_in(self) -> list[tuple[str, Any]]:
        if self.server.tls and not self.is_secure:
            if not (self._offers_tls or await self.ask_for_tls()):
                raise _refusal("the server does not offer TLS.")
            try:
                await self.secure()
            except Failure as failure:
                advice = "If the server has a private CA, pass it with --upstream-ca."
                raise _refusal(f"cannot trust the server ({failure}). {advice}") from None
        elif self.upstream is None:
            await self.dial()
        self.send(message(b"", messages.VERSION.to_bytes(4) + self.server.startup + b"\0"))
        found: Items = {"settings": {}}
        notices = []
        while (reply := await self.reply())[0] != b"Z":
            kind, payload = reply
            if kind == b"E":
                raise _LoginError(messages.read_report(payload))
            if kind == b"R" and payload != bytes(4):
                await self._authenticate(int.from_bytes(payload[:4]), payload[4:])
                found["authenticated"] = True
            elif kind == b"K":
                self._cancel_key, found["pid"] = payload, int.from_bytes(payload[:4])
            elif kind == b"S":
                found["settings"] |= messages.read_unasked(kind, payload)[1]
            elif kind == b"N":
                notices.append(messages.read_unasked(kind, payload))
        self._logged_in = True
        return [*found.items(), *notices]

    async def _authenticate(self, method: int, data: bytes) -> None:
        if method not in (_CLEARTEXT, _MD5, _SASL) or (method == _SASL and b"SCRAM-SHA-256\0" not in data):
            raise _refusal("the server asks for GSSAPI, SSPI or OAuth. Only passwords can be recorded.")
        password = await self.server.password()
        if method == _MD5:
            secret = hashlib.md5(password + self.server.user).hexdigest().encode()
            password = b"md5" + hashlib.md5(secret + data).hexdigest().encode()
        if method != _SASL:
            self.send(message(b"p", password + b"\0"))
            return
        try:
            scram = ScramClient(["SCRAM-SHA-256"], "*", password.decode())
            self.send(message(b"p", b"SCRAM-SHA-256\0" + values.field(scram.get_client_first().encode())))
            scram.set_server_first(await self._challenge(_SASL_CONTINUE))
            self.send(message(b"p", scram.get_client_final().encode()))
            scram.set_server_final(await self._challenge(_SASL_FINAL))
        except (ScramException, UnicodeDecodeError):
            raise _refusal("SCRAM failed: the password is not valid text, or the server does not know it.") from None

    async def _challenge(self, expected: int) -> str:
        kind, payload = await self.reply()
        if kind == b"E":
            raise _LoginError(messages.read_report(payload))
        if kind != b"R" or int.from_bytes(payload[:4]) != expected:
            raise _refusal("the server broke off SCRAM.")
        return payload[4:].decode()

    # Statements

    async def _perform(self, sent: Work | tuple[Work, Body], writer: AnswerWriter) -> bool:
        """Returns whether the answer is an error."""
        if not self._logged_in:  # all before this was answered from a cassette
            await self._log_in()
            for sql in self.server.context.statements():
                await self.follow(sql)
        if isinstance(sent, Work):
            self._send_work(sent)
            return await self._read_answer(sent, writer)
        work, data = sent
        if not self._copying:
            self._send_work(work)
            if (reply := await self._skip_to(b"GE"))[0] == b"E":
                self.replies.appendleft(reply)
                return await self._read_answer(work, writer)
        assert self.upstream is not None
        for chunk in data.chunks():
            self.send(chunk.data)
            await self.upstream.drain()
        self._copying = False
        if work.portal is not None:  # the server ignored the Sync that came before the data
            self.send(_SYNC if work.syncs else _FLUSH)
        return await self._read_answer(work, writer)

    def _send_work(self, work: Work) -> None:
        before = []
        if (statement := work.statement) is not None:
            for payload in self.server.closed:
                (self._statements if payload[:1] == b"S" else self._portals).pop(payload[1:-1], None)
                before.append(message(b"C", payload))
            self.server.closed.clear()
            portal = work.portal
            is_bound = portal is not None and self._portals.get(portal.name) is portal
            if not is_bound and self._statements.get(statement.name) is not statement:
                self._statements.pop(statement.name, None)
                before += [message(b"C", b"S%b\0" % statement.name) if statement.name else b"", statement.parse()]
            if portal is not None and not is_bound:
                self._portals[portal.name] = portal
                before.append(message(b"B", portal.bind))
        self.send(b"".join(before) + work.raw)

    async def _read_answer(self, work: Work, writer: AnswerWriter) -> bool:
        began, self._cancelled_at = time.monotonic(), None
        rows, binary_copy, failed = messages.RowReader([]), False, False
        describes = work.describes
        while True:
            kind, payload = self.replies.popleft() if self.replies else await self.reply()
            if kind == b"D":
                writer.extend("rows", rows.read(payload), len(payload) + 16)
            elif kind == b"d":
                writer.extend("copied", messages.read_copied(payload, binary_copy), len(payload) + 16)
            elif kind == b"T":
                writer.add("columns", columns := messages.read_columns(payload), len(payload))
                rows = messages.RowReader(columns)
            elif kind == b"1" and work.statement is not None and work.statement.name:
                self._statements[work.statement.name] = work.statement
            elif kind in b"GH":
                writer.add("copyIn" if kind == b"G" else "copyOut", start := messages.read_copy_start(payload))
                binary_copy, self._copying = start["binary"], kind == b"G"
            elif kind == b"E":
                failed, report = True, messages.read_report(payload)
                if self._cancelled_at is not None and report.get("code") == _CANCELLED:
                    writer.add("cancelledAfter", round(self._cancelled_at - began, 3))
                writer.add("error", report)
                if report.get("severity") in ("FATAL", "PANIC"):
                    return True
                if not work.syncs:
                    self.send(_SYNC)
            elif kind == b"Z":
                if payload == b"I":
                    self._portals.clear()
            elif item := _item(kind, payload, describes):
                writer.add(*item, len(payload))
            last = b"Z" if work.syncs or failed else b"Tn" if describes else b"CIs"
            if kind in last or self._copying:
                if self.server.listening is None and not failed:
                    self.add_pushes(writer)
                return failed
            if writer.is_full:
                await writer.flush()

    async def _skip_to(self, kinds: bytes) -> tuple[bytes, bytes]:
        while (reply := await self.reply())[0] not in kinds:
            pass
        return reply


def _item(kind: bytes, payload: bytes, describes: bool) -> tuple[str, Any] | None:
    if kind == b"C":
        return "complete", messages.text(payload[:-1])
    if kind == b"t":
        return "parameters", Cursor(payload).numbers("I")
    if kind == b"V":
        [result] = values.fields(payload, 0)
        return "result", None if result is None else blobs.to_json(result)
    if kind in b"NS":
        return messages.read_unasked(kind, payload)
    if kind == b"n" and describes:
        return "noData", True
    return (_MARKS[kind], True) if kind in _MARKS else None


open_relay = PostgresRelay
