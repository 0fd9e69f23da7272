"""The connection to a real SMTP server."""

from __future__ import annotations

import re

from retape.proxy.dialling import Dialler, Failure
from retape.proxy.exchange import HEAD_LIMIT
from retape.proxy.protocols.calls import Call, malformed
from retape.proxy.protocols.relay import AnswerWriter, Relay
from retape.proxy.protocols.smtp.server import Lines, SmtpServer
from retape.store.events import Ending

_LINE = re.compile(r"([2-5]\d\d)(?:([ -])(.*))?", re.DOTALL)
_NOT_OFFERED = re.compile(r"(?im)\n(?:CHUNKING|BINARYMIME|PRDR)$")
"""Extensions that would change how a mail is framed or answered."""


class SmtpRelay(Relay[SmtpServer, str]):
    """A reply is its code, a space, and its lines."""

    def __init__(self, server: SmtpServer, dialler: Dialler) -> None:
        super().__init__(server, dialler)
        self._unread = b""
        self._lines: list[str] = []
        self._owes_tls = False
        self._hello = b"EHLO retape"

    def parse(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            if (found := _LINE.fullmatch(line.removesuffix(b"\r").decode(errors="backslashreplace"))) is None:
                raise malformed("SMTP", "server", "a reply does not begin with a code")
            self._lines.append(found[3] or "")
            if found[2] != "-":
                self.replies.append(f"{found[1]} " + "\n".join(self._lines))
                self._lines = []
        if len(self._unread) + sum(len(line) + 4 for line in self._lines) > HEAD_LIMIT:
            raise malformed("SMTP", "server", f"a reply is longer than {HEAD_LIMIT >> 10} KB")

    async def ask_for_tls(self) -> bool:
        await self.dial()
        for line in (self._hello, b"STARTTLS"):
            await self.reply()
            self.send(line + b"\r\n")
        return (await self.reply()).startswith("220")

    async def relay(self, call: Call, writer: AnswerWriter) -> None:
        if call.sent is None:  # a refusal, which the server has already given
            await writer.finish()
            return
        reply = "220"
        if self.upstream is None:
            await self.dial(tls=self.server.implicit_tls)
            reply = await self.reply()
        unsent, self.server.unsent = self.server.unsent, []
        for sent in [*unsent, call.sent]:
            if reply < "400":
                reply = await self._say(sent)
        failed = reply >= "400"
        writer.add("error" if failed else "reply", _NOT_OFFERED.sub("", reply) if call.method == "EHLO" else reply)
        await writer.finish(failed=failed)

    async def _say(self, sent: Lines) -> str:
        if self._owes_tls and not self.is_secure:  # the client's STARTTLS was answered from a cassette
            await self.secure()
        if sent.verb == "EHLO":
            self._hello = sent.lines[0]
        reply = ""
        for line in sent.lines:
            self.send(line + b"\r\n")
            if not (reply := await self.reply()).startswith("3"):
                break
        while sent.verb == "AUTH" and reply.startswith("334"):
            try:
                self.send(await self.server.challenge(reply[4:].replace("\n", "").encode()) + b"\r\n")
            except EOFError:
                raise Failure(Ending.CUT, "the client left while it was logging in") from None
            reply = await self.reply()
        self._owes_tls = sent.verb == "STARTTLS" and reply.startswith("220")
        return reply


open_relay = SmtpRelay
