"""What recording and replaying share: a run's warnings, its failure, and the reading of a request."""

from __future__ import annotations

import os
from collections.abc import Callable

from retape import terminal
from retape.errors import RetapeError
from retape.matching.rules import BackgroundRule
from retape.proxy.codings import decoded_request
from retape.proxy.exchange import Exchange
from retape.proxy.refusals import refuse
from retape.redaction.redactor import Redactor
from retape.session.spacing import Spacer
from retape.settings.schema import Settings
from retape.store.body import Body
from retape.store.events import Request


class Run:
    def __init__(self, settings: Settings, redactor: Redactor) -> None:
        self.settings, self.redactor = settings, redactor
        self.spacer = Spacer()
        self.tell: Callable[[str], None] = terminal.warn
        """Where warnings go as they arise."""
        self.warnings: list[str] = []
        self.error: RetapeError | None = None
        self.over = False

    def warn(self, message: str) -> None:
        if (message := self.redactor.text(message)) not in self.warnings:
            self.warnings.append(message)
            self.tell(message)

    def fail(self, error: Exception) -> None:
        if os.environ.get("RETAPE_DEBUG"):
            import traceback

            terminal.say(self.redactor.text("".join(traceback.format_exception(error))))
        if not isinstance(error, RetapeError):
            error = RetapeError(
                f"internal error: {type(error).__name__}: {self.redactor.text(str(error))[:300]}. "
                "This is a bug in Retape; RETAPE_DEBUG=1 shows where it is."
            )
        self.error = self.error or error

    def check(self) -> None:
        if self.error is not None:
            raise self.error

    def turns_away(self, exchange: Exchange) -> bool:
        """A run that has failed or ended serves nothing more: what followed could not be trusted."""
        if self.error is not None:
            refuse(exchange, f"Retape has stopped serving this run: {self.error}")
        elif self.over:
            refuse(exchange, "Retape: this run is over.")
        return exchange.ended


async def read_request(exchange: Exchange) -> Request:
    body = Body()
    inbox = exchange.inbox
    while not exchange.is_websocket:
        body.append(b"".join(inbox.take()))
        if inbox.closed:
            break
        await inbox.ready()
    return exchange.request(decoded_request(body, exchange.fields.get("content-encoding")))


async def answer_background(exchange: Exchange, rule: BackgroundRule) -> None:
    while not exchange.is_websocket and await exchange.inbox.read():
        pass
    exchange.answer(rule.status, [("content-type", "application/json")], rule.body.encode())
