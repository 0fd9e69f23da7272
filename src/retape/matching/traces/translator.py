"""Replaying an imported trace: requests are matched as outlines, and replies are written in the agent's dialect."""

from __future__ import annotations

from dataclasses import replace

from retape.dialects import gen_ai
from retape.dialects.identify import model_asked, model_endpoint
from retape.dialects.reading import WRITERS, read_turn
from retape.jsontext.values import obj, parse_body
from retape.matching.matcher import Matcher
from retape.matching.traces.outline import Kept, outline_request, spelled, tool_request, with_digests
from retape.redaction.redactor import Redactor
from retape.store.body import Body, Chunk
from retape.store.entry import Entry
from retape.store.events import BOUNDARY, Kind, Request, Response, without


class Translator:
    def __init__(self, matcher: Matcher, redactor: Redactor) -> None:
        self._matcher, self._redactor = matcher, redactor
        self._kept: dict[int, Kept] = {}
        for entry in matcher.cassette.entries:
            if entry.kind is Kind.MODEL and (request := entry.request()).path == gen_ai.PATH:
                self._kept[entry.seq] = Kept.of(entry.origin, obj(parse_body(request.body)))

    def as_traced(self, request: Request) -> Request:
        """Convert an unredacted request to the form that the cassette has, or else to that of the next step."""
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
        return _provider_response(request, response, entry.end - entry.start) if entry.seq in self._kept else response

    def _spellings(self, request: Request) -> list[Request]:
        """One outline for each set of fields that the trace kept, starting with that of the next step."""
        if request.origin == BOUNDARY:
            return [tool_request(request.path[1:].rpartition(".")[2], obj(parse_body(request.body)).get("arguments"))]
        endpoint = model_endpoint(request)
        if endpoint is None or endpoint.operation not in WRITERS or not (body := obj(parse_body(request.body))):
            return []
        turn = read_turn(replace(request, body=Body.of(spelled(with_digests(body)))))
        asked = self._matcher.asked
        ways = (
            dict.fromkeys(kept for seq, kept in self._kept.items() if seq not in asked) or [*self._kept.values()][-1:]
        )
        return [outline_request(turn.model, turn.prompt, kept) for kept in ways] if turn else []


def _provider_response(request: Request, traced: Response, duration: float) -> Response:
    """Write a traced reply as its provider would. An error, or a fork's body in the provider's format, is kept."""
    document, endpoint = obj(parse_body(traced.body)), model_endpoint(request)
    if traced.status != 200 or "parts" not in document or endpoint is None or endpoint.operation not in WRITERS:
        return traced
    reply = gen_ai.read_reply(document)
    reply.parts, reply.finish_reason = [*reply.output], gen_ai.finish_reason(reply)
    reply.id, reply.revision = reply.id or "retape-traced", reply.revision or model_asked(request) or ""
    media, pieces = WRITERS[endpoint.operation](reply, request, obj(parse_body(request.body)))
    step = max(duration - traced.at, 0.0) / len(pieces)
    body = Body(Chunk(piece, traced.at + step * number) for number, piece in enumerate(pieces, 1))
    headers = [*without(traced.headers, "content-type", "content-length"), ("content-type", media)]
    return replace(
        traced, headers=headers + [("content-length", str(body.size))] * (media == "application/json"), body=body
    )
