"""Redacts events and writes them to a cassette as they happen."""

from __future__ import annotations

import time
from collections.abc import Iterable

from retape.matching.keys import Keyer
from retape.proxy.exchange import phrase
from retape.redaction.heads import for_changed_body
from retape.redaction.redactor import Redactor, answerer
from retape.redaction.scrubber import MessageRedactor
from retape.store.body import Body, Chunk
from retape.store.events import Ending, Event, Headers, Message, Request, Response, Role
from retape.store.writer import CassetteWriter


class Recorder:
    def __init__(self, writer: CassetteWriter, redactor: Redactor, keyer: Keyer) -> None:
        self.writer, self.redactor, self.keyer = writer, redactor, keyer
        self.count = 0
        self.under_way = 0
        self.altered: dict[int, list[str]] = {}
        """`Event.altered`, of the events that have any."""
        self._zero = time.monotonic() - (time.time() - writer.header.time)
        self._latest = 0.0
        self.moment: float | None = None
        """What `now` gives, for a caller that writes events after they have happened."""

    def now(self) -> float:
        """Seconds since the run began. No two moments are equal, so that their order survives."""
        if self.moment is not None:
            return self.moment
        self._latest = max(time.monotonic() - self._zero, self._latest + 3e-6)
        return self._latest

    def open(self, protocol: str = "http/1.1") -> PendingEvent:
        self.count += 1
        return PendingEvent(self, self.count, protocol)

    def keep(self, request: Request, response: Response) -> None:
        """Add an event that no replay will ask for, such as an input."""
        pending = self.open()
        pending.ask(request).role = Role.KEPT
        pending.answer(response)
        for chunk in response.body.chunks():
            pending.add(chunk.data)
        pending.close()


class PendingEvent:
    """One event as it is being recorded: `ask`, then `answer` if one comes, then `close`."""

    def __init__(self, recorder: Recorder, seq: int, protocol: str) -> None:
        self.seq, self.start = seq, recorder.now()
        recorder.under_way += 1
        self.event: Event | None = None
        self.closed = False
        self._recorder, self._protocol = recorder, protocol
        self._begun = False
        self._held: list[Chunk] = []
        self._messages: MessageRedactor | None = None

    @property
    def in_company(self) -> bool:
        return self._recorder.under_way > 1

    def elapsed(self) -> float:
        return self._recorder.now() - self.start

    def ask(self, request: Request) -> Event:
        recorder = self._recorder
        redacted = recorder.redactor.request(request)
        self.event = recorder.keyer.event(self.seq, redacted, None, self.start, self.start, protocol=self._protocol)
        return self.event

    def answer(self, head: Response) -> None:
        assert self.event is not None
        redactor = self._recorder.redactor
        headers = redactor.headers(head.headers)
        reason = head.reason if head.reason == phrase(head.status) else redactor.text(head.reason)
        self.event.response = Response(head.status, headers, head.body, reason, [], head.coding, head.at)
        self._body = redactor.body(head.headers, answerer(self.event))

    def add(self, data: bytes) -> None:
        self._held += self._body.feed(Chunk(data, self.elapsed()))

    def add_messages(self, messages: Iterable[Message]) -> None:
        self._messages = self._messages or self._recorder.redactor.conversation()
        for message in messages:
            self._write_messages(self._messages.feed(message))

    def save(self) -> None:
        """Write what is safe to write of an event that goes on, before the agent is given it."""
        assert self.event is not None
        if not self._begun:
            self._recorder.writer.begin(self.event)
            self._begun = True
        self._recorder.writer.add_chunks(self.seq, self._held)
        self._held = []

    def save_chunks(self) -> None:
        if self._held or not self._begun:
            self.save()

    def close(
        self, ending: Ending = Ending.COMPLETE, detail: str = "", trailers: Headers | None = None, end: float = 0.0
    ) -> None:
        """Write the rest of the event. It ended at `end`, or else now."""
        recorder, event = self._recorder, self.event
        assert event is not None
        self.closed = True
        event.end, event.ending = end or recorder.now(), ending
        event.detail = detail and recorder.redactor.text(detail)
        if self._messages is not None:
            self._write_messages(self._messages.finish())
        if event.response is not None:
            self._held += self._body.finish()
            if self._body.altered and recorder.writer.header.format > 1:
                event.altered = recorder.altered[self.seq] = [*self._body.altered]
            event.response.trailers = recorder.redactor.headers(trailers) if trailers else []
        if self._begun:
            self.save()
            recorder.writer.end(event)
        else:
            if (response := event.response) is not None:
                response.body = Body(self._held)
                if self._body.changed:
                    # The body may have given away a secret that a header holds too.
                    headers = recorder.redactor.headers(response.headers)
                    response.headers = for_changed_body(headers, response.body.size)
            recorder.writer.add(event)
        recorder.under_way -= 1

    def _write_messages(self, messages: list[Message]) -> None:
        for message in messages:
            self._recorder.writer.add_message(self.seq, message)
