"""The way from the wire to the cassette. All of an event is redacted before any of it is written."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace

from retape.matching.keys import Keyer
from retape.redaction.heads import for_changed_body
from retape.redaction.redactor import Redactor
from retape.store.body import Body, Chunk
from retape.store.events import Ending, Event, Headers, Message, Request, Response, Role
from retape.store.writer import CassetteWriter


class Journal:
    def __init__(self, writer: CassetteWriter, redactor: Redactor, keyer: Keyer) -> None:
        self.writer, self.redactor, self.keyer = writer, redactor, keyer
        self.count = 0
        self.under_way = 0
        self.boundaries: dict[int, PendingEvent] = {}
        """The boundary calls that are open."""
        self._zero = time.monotonic() - (time.time() - writer.header.time)
        self._latest = 0.0

    def now(self) -> float:
        """Seconds since the run began. No two moments are equal, so that their order survives."""
        self._latest = max(time.monotonic() - self._zero, self._latest + 3e-6)
        return self._latest

    def open(self, protocol: str = "http/1.1") -> PendingEvent:
        self.count += 1
        return PendingEvent(self, self.count, protocol)


class PendingEvent:
    """One event as it is being recorded: `ask`, then `answer` if one comes, then `close`."""

    def __init__(self, journal: Journal, seq: int, protocol: str) -> None:
        self.seq, self.start = seq, journal.now()
        journal.under_way += 1
        self.event: Event | None = None
        self.role: Role | None = None
        self.alone = False
        """For a boundary call: nothing else in the agent was running, so all calls during it are its own."""
        self.caller: str | None = None
        self.closed = False
        self._journal, self._protocol = journal, protocol
        self._around = list(journal.boundaries.values())
        self._begun = False
        self._held: list[Chunk] = []
        self._messages = journal.redactor.conversation()

    @property
    def in_company(self) -> bool:
        return self._journal.under_way > 1

    def elapsed(self) -> float:
        return self._journal.now() - self.start

    def ask(self, request: Request) -> None:
        journal = self._journal
        redacted = journal.redactor.request(request)
        self.event = journal.keyer.event(self.seq, redacted, None, self.start, self.start, protocol=self._protocol)

    def answer(self, head: Response) -> None:
        assert self.event is not None
        redactor = self._journal.redactor
        headers, reason = redactor.headers(head.headers), redactor.text(head.reason)
        self.event.response = replace(head, headers=headers, reason=reason, trailers=[], at=self.elapsed())
        self._body = redactor.body(head.headers)

    def add(self, data: bytes) -> None:
        self._held += self._body.feed(Chunk(data, self.elapsed()))

    def add_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._write_messages(self._messages.feed(message))

    def save(self) -> None:
        """Write what is safe to write of an event that goes on, before the agent is given it."""
        assert self.event is not None
        if not self._begun:
            self._journal.writer.begin(self.event)
            self._begun = True
        self._journal.writer.add_chunks(self.seq, self._held)
        self._held = []

    def save_chunks(self) -> None:
        if self._held or not self._begun:
            self.save()

    def close(
        self, ending: Ending = Ending.COMPLETE, detail: str = "", trailers: Headers | None = None, end: float = 0.0
    ) -> float:
        """Gives the moment at which the event ended: `end`, or else now."""
        journal, event = self._journal, self.event
        assert event is not None
        self.closed = True
        journal.under_way -= 1
        event.end, event.ending = end or journal.now(), ending
        event.detail = detail and journal.redactor.text(detail)
        event.role = self.role or event.role
        others = (take for take in self._around if self.caller is None or take.caller != self.caller)
        if around := next((take for take in others if not take.closed), None):
            event.within, event.role = around.seq, Role.KEPT if around.alone else Role.OPTIONAL
        self._write_messages(self._messages.finish())
        if event.response is not None:
            self._held += self._body.finish()
            event.response.trailers = journal.redactor.headers(trailers) if trailers else []
        if self._begun:
            self.save()
            journal.writer.end(event)
        else:
            if (response := event.response) is not None:
                response.body = Body(self._held)
                if self._body.changed:
                    # The body may have given away a secret that a header holds too.
                    headers = journal.redactor.headers(response.headers)
                    response.headers = for_changed_body(headers, response.body.size)
            journal.writer.add(event)
        return event.end

    def _write_messages(self, messages: list[Message]) -> None:
        for message in messages:
            self._journal.writer.add_message(self.seq, message)
