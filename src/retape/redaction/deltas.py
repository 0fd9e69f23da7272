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
from retape.jsontext.tokens import is_document, is_whole
from retape.redaction.contents import ContentRedactor
from retape.redaction.layouts import layouts

TAIL = 1 << 14
_CONTEXT = 256


@dataclass(slots=True)
class _Piece:
    event: int
    start: int
    raw: bytes | None
    """As JSON spells it. None if the event is not JSON, and all of it is the delta."""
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

        self._layouts = layouts(DELTA_FIELDS, INDEX_FIELDS)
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
        place, texts = self._layouts.read(payload)
        self._waiting.append((payload, {start for _, start, _ in texts}))
        for steps, start, raw in texts:
            self._extend((steps, place), steps, _Piece(event, start, raw, Unescaped(raw).text if b"\\" in raw else raw))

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
            if not lane.is_document:
                lane.tail = self._finder.context(lane.tail)
                lane.released[:] = lane.tail
            elif lane.open_braces <= 0:
                del self._lanes[key]
            else:
                lane.released += b"".join([piece.text for piece in lane.pieces])
            lane.pieces, lane.suspect = [], False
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
            documents = self._contents.documents
            goes_on = self._finder.may_go_on(lane.tail) or bool(self._finder.rules and documents.reach(steps).chosen)
        (self._unsettled.add if goes_on else self._unsettled.discard)(key)


def _spread(found: list[Edit], pieces: list[_Piece], edits: list[list[Edit]]) -> None:
    starts = [0, *accumulate(len(piece.text) for piece in pieces)]
    for start, end, new in found:
        index = bisect_right(starts, start) - 1
        while index < len(pieces) and starts[index] < end:
            piece = pieces[index]
            edit = Edit(max(start - starts[index], 0), min(end - starts[index], len(piece.text)), new)
            edits[piece.event] += [edit] if piece.raw is None else Unescaped(piece.raw).in_json([edit], piece.start)
            index, new = index + 1, b""
