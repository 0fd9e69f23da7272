"""The SMTP server that the agent talks to."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from retape.errors import InputError
from retape.proxy.connection import Connection
from retape.proxy.protocols.calls import Call, CallServer, Items, malformed
from retape.proxy.protocols.smtp.mail import read_mail
from retape.proxy.protocols.table import Port

_LINE_LIMIT = 16 << 10
_HELLOS = ("EHLO", "HELO")
_ADDRESS = re.compile(r"(?i)(?:from|to): *(?:<(.*?)>(?= |$)|(\S*))(.*)")
_ENCODINGS = re.compile(r"(?i)SIZE=\d+|BODY=\w+|SMTPUTF8")
_REPLY = re.compile(r"[2-5]\d\d(?: .*)?", re.DOTALL)
_DEFAULTS = {
    "MAIL": "250 OK",
    "RCPT": "250 OK",
    "RSET": "250 OK",
    "NOOP": "250 OK",
    "QUIT": "221 Bye",
    "AUTH": "235 OK",
}
_CHALLENGES = {
    # For a log-in that no real server takes part in. The first is left out if the client has answered it unasked.
    "LOGIN": [b"VXNlcm5hbWU6", b"UGFzc3dvcmQ6"],
    "CRAM-MD5": [b"PDFAcmV0YXBlPg=="],
}


class Lines(NamedTuple):
    """What the client sent for a call: a command, and its answers to challenges, or its mail."""

    verb: str
    lines: list[bytes]


class SmtpServer(CallServer):
    name, scheme = "SMTP", "smtp"

    def __init__(self, connection: Connection, port: Port) -> None:
        super().__init__(connection, port)
        self.implicit_tls = self.tls
        self.unsent: list[Lines] = []
        """What was answered from a cassette, and what the relay must send first if a later call goes live."""
        self._envelope: Items = {}
        self._accepted = False
        self._reply = ""

    def error(self, message: str) -> str:
        return f"554 {message}"

    def is_error(self, items: Items) -> bool:
        return isinstance(items.get("error"), str) and _REPLY.fullmatch(items["error"]) is not None

    def say_last(self, message: str) -> None:
        self._say(f"421 {message}")

    async def challenge(self, text: bytes) -> bytes:
        self.out += b"334 %b\r\n" % text
        return await self._line()

    async def converse(self) -> None:
        """The client has been greeted: its reply is how the listener knew the protocol."""
        while True:
            line = await self._line()
            verb, _, rest = line.decode(errors="backslashreplace").partition(" ")
            verb = verb.upper()
            if verb == "DATA":
                await self._receive_mail()
            elif verb == "BDAT" or not re.fullmatch("[A-Z]{4,12}", verb):
                self._say("502 Command not implemented")
            else:
                await self._command(verb, rest, line)

    async def _command(self, verb: str, rest: str, line: bytes) -> None:
        request, sent = self._request(verb, rest.strip()), Lines(verb, [line])
        default = {"reply": _DEFAULTS[verb]} if verb in _DEFAULTS else None
        setup = verb in (*_DEFAULTS, *_HELLOS, "STARTTLS")
        call = Call(self, verb, "/", request, self._take, sent=sent, setup=setup, default=default)
        code = await self._ask(call)
        if verb == "AUTH" and not call.went_live:
            mechanism, *initial = rest.upper().split() or [""]
            for challenge in _CHALLENGES.get(mechanism, [b""])[len(initial) :]:
                sent.lines.append(await self.challenge(challenge))
        if self.port.may_dial and not call.went_live and code < 400:
            self.unsent.append(sent)
        if verb in ("MAIL", "RCPT") and code >= 400 and not self._accepted:
            # MAIL and RCPT are optional, and no SEND may follow. Without this step, dropping the mail would pass.
            sender = {"from": self._envelope["from"]} if "from" in self._envelope else {}
            await self.ask(Call(self, "REFUSED", "/", sender | request, lambda *_: None))
        self._say(self._reply)
        if verb == "MAIL" or verb in (*_HELLOS, "RSET"):
            self._envelope, self._accepted = request | {"to": []} if verb == "MAIL" and code < 400 else {}, False
        elif verb == "RCPT" and self._envelope:
            self._envelope["to"].append(" ".join([request["to"], *request.get("options", ())]))
            self._accepted |= code < 400
        if verb == "STARTTLS" and code == 220:
            await self.start_tls(call)
        elif code in (221, 421):
            raise EOFError

    def _request(self, verb: str, rest: str) -> Items:
        if verb in _HELLOS:
            return {"tls": self.tls}  # not the client's own name, which is that of its machine
        if verb == "AUTH":
            return {"mechanism": rest.upper().partition(" ")[0][:20]}
        if verb in ("MAIL", "RCPT") and (found := _ADDRESS.match(rest)):
            options = [option for option in found[3].split() if not _ENCODINGS.fullmatch(option)]
            return {"from" if verb == "MAIL" else "to": found[1] or found[2] or ""} | (
                {"options": options} if options else {}
            )
        return {"to": rest} if verb == "RCPT" else {"argument": rest} if rest else {}

    async def _receive_mail(self) -> None:
        if not self._accepted:
            self._say("503 No valid recipients")
            return
        self._say("354 End data with <CR><LF>.<CR><LF>")
        self.unread(b"\r\n")  # so that an empty mail ends as any other does
        stuffed = await self.read_until(b"\r\n.\r\n") + b"\r\n"
        request = self._envelope | read_mail(stuffed.replace(b"\r\n.", b"\r\n")[2:])
        call = Call(
            self, "SEND", "/", request, self._take, sent=Lines("DATA", [b"DATA", stuffed[2:] + b"."]), writes=True
        )
        code = await self._ask(call)
        if self.port.may_dial and not call.went_live:
            self.unsent.append(Lines("RSET", [b"RSET"]))
        self._envelope, self._accepted = {}, False
        self._say(self._reply)
        if code == 421:
            raise EOFError

    async def _ask(self, call: Call) -> int:
        self._reply = ""
        await self.ask(call)
        if not _REPLY.fullmatch(self._reply):
            raise InputError(f"the answer to {call.method} has no 'reply' or 'error' that begins with an SMTP code.")
        return int(self._reply[:3])

    def _take(self, name: str, value: Any) -> None:
        if name in ("reply", "error"):
            self._reply = str(value)

    def _say(self, reply: str) -> None:
        code, lines = reply[:3], reply[4:].replace("\r", " ").split("\n")
        self.out += "".join([*(f"{code}-{line}\r\n" for line in lines[:-1]), f"{code} {lines[-1]}\r\n"]).encode()

    async def _line(self) -> bytes:
        if len(line := await self.read_until(b"\n")) > _LINE_LIMIT:
            raise malformed(self.name, "client", f"a command is longer than {_LINE_LIMIT >> 10} KB")
        return line.removesuffix(b"\r")
