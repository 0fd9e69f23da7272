"""A body of any size, as the chunks in which it crossed the wire."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from retape.store.spool import Kept, Spool, fetch

WHOLE_LIMIT = 32 << 20
"""A body up to this size may be read whole and parsed. A larger one is only ever streamed."""


class Chunk(NamedTuple):
    data: bytes
    at: float = 0.0
    """Seconds after the event began."""


class Body:
    __slots__ = ("_pieces", "_spool", "size")

    def __init__(self, chunks: Iterable[Chunk] = ()) -> None:
        self._pieces: list[tuple[Kept, float]] = []
        self._spool: Spool | None = None
        self.size = 0
        for data, at in chunks:
            self.append(data, at)

    @classmethod
    def of(cls, data: bytes, at: float = 0.0) -> Body:
        body = cls()
        body.append(data, at)
        return body

    def append(self, data: bytes, at: float = 0.0) -> None:
        if self.size + len(data) > WHOLE_LIMIT:
            self._spool = self._spool or Spool(0)
            self.refer(self._spool.keep(data), len(data), at)
        elif data:
            self.refer(data, len(data), at)

    def refer(self, kept: Kept, size: int, at: float) -> None:
        """Append a chunk that a spool already holds."""
        self._pieces.append((kept, at))
        self.size += size

    def chunks(self) -> Iterator[Chunk]:
        for kept, at in self._pieces:
            yield Chunk(fetch(kept), at)

    def feed(self, take: Callable[[bytes], object]) -> None:
        for kept, _ in self._pieces:
            take(fetch(kept))

    @property
    def chunk_count(self) -> int:
        return len(self._pieces)

    @property
    def is_large(self) -> bool:
        return self.size > WHOLE_LIMIT

    def read(self) -> bytes:
        if len(self._pieces) == 1:
            return fetch(self._pieces[0][0])
        return b"".join([fetch(kept) for kept, _ in self._pieces])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and list(self.chunks()) == list(other.chunks())

    def __repr__(self) -> str:
        return f"Body({self.size} bytes in {self.chunk_count} chunks)"
