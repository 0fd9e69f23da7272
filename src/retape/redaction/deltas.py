"""A model's text comes in deltas, and a secret may be spread over several.

The deltas of one text make a lane. Events wait here while a lane stops in the middle of what may
be a secret; the replacement then goes into the delta where the secret began.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate

from retape.jsontext.edits import Edit, after
from retape.jsontext.escapes import Unescaped
from retape.jsontext.paths import Steps
from retape.jsontext.tokens import Type, is_document, is_whole, tokens
from retape.redaction.contents import ContentRedactor

TAIL = 1 << 14
_CONTEXT = 256


@dataclass(slots=True)
class _Piece:
    event: int
    start: int
    content: Unescaped | None
    """None if the event is not JSON, and all of it is the delta."""
    text: bytes


@dataclass(slots=True)
class _Lane:
    steps: Steps
    released: bytearray = field(default_factory=bytearray)
    """All of a document, since its start gives a field its meaning. Of other text, the end."""
    pieces: list[_Piece] = field(default_factory=list)
    tail: bytes = b""
    is_document: bool | None = None
    open_braces: int = 0
    suspect: bool = False

    def text(self) -> bytes:
        return b"".join([self.released, *(piece.text for piece in self.pieces)])


class Deltas:
    def __init__(self, contents: ContentRedactor) -> None:
        # Imported here so that a replay loads the dialects only if it has to edit a stream.
        from retape.dialects.reading import DELTA_FIELDS, INDEX_FIELDS

        self._delta_fields, self._index_fields = DELTA_FIELDS, INDEX_FIELDS
        self._contents, self._finder = contents, contents.finder
        self._lanes: dict[object, _Lane] = {}
        self._touched: dict[object, _Lane] = {}
        self._unsettled: set[object] = set()
        self._waiting: list[tuple[bytes, set[int] | None]] = []

    @property
    def settled(self) -> bool:
        return not self._unsettled

    def add(self, payload: bytes) -> None:
        event = len(self._waiting)
        if not is_document(payload):
            self._waiting.append((payload, None))
            self._extend((), (), _Piece(event, 0, None, payload))
            return
        leaves = [token for token in tokens(payload) if token.steps and token.type is not Type.CONTAINER]
        place = tuple(
            payload[token.start : token.end]
            for token in leaves
            if token.steps[-1] in self._index_fields or token.steps == ("type",)
        )
        texts = [token for token in leaves if token.type is Type.STRING and token.steps[-1] in self._delta_fields]
        self._waiting.append((payload, {token.start for token in texts}))
        for token in texts:
            content = Unescaped(payload[token.start : token.end])
            self._extend((token.steps, place), token.steps, _Piece(event, token.start, content, content.text))

    def release(self) -> list[list[Edit]]:
        """The edits of each payload that was added since the last time."""
        documents = self._contents.documents
        edits = [
            documents.edits(payload, skip=texts) if texts is not None and self._finder.suspects(payload) else []
            for payload, texts in self._waiting
        ]
        for key, lane in self._touched.items():
            if lane.suspect:
                found = documents.value(lane.text(), lane.steps, documents.reach(lane.steps))
                _spread(after(found, lane.released), lane.pieces, edits)
            lane.released += b"".join(piece.text for piece in lane.pieces)
            lane.pieces, lane.suspect = [], False
            if not lane.is_document:
                lane.released = bytearray(self._finder.context(lane.tail))
                lane.tail = bytes(lane.released)
            elif lane.open_braces <= 0:
                del self._lanes[key]
        self._waiting, self._touched, self._unsettled = [], {}, set()
        return [sorted(each) for each in edits]

    def _extend(self, key: object, steps: Steps, piece: _Piece) -> None:
        if not piece.text:
            return
        lane = self._touched[key] = self._lanes.get(key) or self._lanes.setdefault(key, _Lane(steps))
        lane.pieces.append(piece)
        recent = lane.tail[-_CONTEXT:] + piece.text
        lane.tail = (lane.tail + piece.text)[-TAIL:]
        lane.suspect = lane.suspect or self._finder.suspects(recent)
        if lane.is_document is None and piece.text.strip():
            lane.is_document = piece.text.lstrip().startswith(b"{")
        if lane.is_document:
            lane.open_braces += piece.text.count(b"{") - piece.text.count(b"}")
            whole = lane.open_braces <= 0 and is_whole(lane.text())
            lane.open_braces = 0 if whole else max(lane.open_braces, 1)
            goes_on = not whole and (lane.suspect or self._finder.may_go_on(lane.tail))
        else:
            goes_on = self._finder.may_go_on(lane.tail) or bool(self._contents.documents.reach(steps).chosen)
        (self._unsettled.add if goes_on else self._unsettled.discard)(key)


def _spread(found: list[Edit], pieces: list[_Piece], edits: list[list[Edit]]) -> None:
    starts = [0, *accumulate(len(piece.text) for piece in pieces)]
    for start, end, new in found:
        index = bisect_right(starts, start) - 1
        while index < len(pieces) and starts[index] < end:
            piece = pieces[index]
            edit = Edit(max(start - starts[index], 0), min(end - starts[index], len(piece.text)), new)
            edits[piece.event] += piece.content.in_json([edit], piece.start) if piece.content else [edit]
            index, new = index + 1, b""
