"""Between an agent and a cassette of traced calls: requests become outlines, and replies become the provider's."""

from __future__ import annotations

from dataclasses import replace

from retape.dialects import gen_ai
from retape.dialects.identify import model_endpoint
from retape.dialects.loose import obj, parse_body
from retape.dialects.reading import read_turn
from retape.matching.matcher import Matcher
from retape.matching.traces.outline import BOUNDARY, Kept, outline_request, spelled, tool_request, with_digests
from retape.matching.traces.replies import can_rebuild, rebuild
from retape.redaction.redactor import Redactor
from retape.store.body import Body
from retape.store.entry import Entry
from retape.store.events import Kind, Request, Response


class Translator:
    def __init__(self, matcher: Matcher, redactor: Redactor) -> None:
        self._matcher, self._redactor = matcher, redactor
        self._kept: dict[int, Kept] = {}
        for entry in matcher.cassette.entries:
            if entry.kind is Kind.MODEL and (request := entry.request()).path == gen_ai.PATH:
                self._kept[entry.seq] = Kept.of(entry.origin, obj(parse_body(request.body)))

    def as_traced(self, request: Request) -> Request:
        """The spelling of a request, not yet redacted, under which the cassette has it or comes nearest to it."""
        spellings = self._spellings(request)
        if not spellings:
            return request
        self._redactor.notice(request)
        matcher = self._matcher
        found = {
            match.entry.seq: spelling
            for spelling in (request, *spellings)
            if (match := matcher.find(matcher.read(self._redactor.request(spelling))))
        }
        return found[min(found)] if found else spellings[0]

    def as_asked(self, request: Request, entry: Entry, response: Response) -> Response:
        """`entry`'s answer, in the API of `request`, and streamed if that asks for it."""
        return rebuild(request, response, entry.end - entry.start) if entry.seq in self._kept else response

    def _spellings(self, request: Request) -> list[Request]:
        """One for each way in which the trace kept a call, that of the next step first."""
        if request.origin == BOUNDARY:
            return [tool_request(request.path[1:].rpartition(".")[2], obj(parse_body(request.body)).get("arguments"))]
        endpoint = model_endpoint(request)
        if endpoint is None or not can_rebuild(endpoint) or not (body := obj(parse_body(request.body))):
            return []
        turn = read_turn(replace(request, body=Body.of(spelled(with_digests(body)))))
        asked = self._matcher.order.asked
        ways = (
            dict.fromkeys(kept for seq, kept in self._kept.items() if seq not in asked) or [*self._kept.values()][-1:]
        )
        return [outline_request(turn.model, turn.prompt, kept) for kept in ways] if turn else []
