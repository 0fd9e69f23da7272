"""Bodies of any size, kept as the chunks in which they crossed the wire.

What exceeds a memory budget spills to a nameless temporary file, encrypted with a key that only this process has. So
neither a secret awaiting redaction nor the content of an encrypted cassette is ever on disk in the clear.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

from retape.errors import CassetteError
from retape.store.framing import write_all

_PAGE = 1 << 15
"""Small items are written together, in pages of about this size."""

WHOLE_LIMIT = 32 << 20
"""A body up to this size may be read whole and parsed. A larger one is only ever streamed."""


class Spilled(NamedTuple):
    page: _Page
    start: int
    stop: int

    def read(self) -> bytes:
        return self.page.read()[self.start : self.stop]


class Readable(Protocol):
    def read(self) -> bytes: ...


type Kept = bytes | Readable


def fetch(kept: Kept) -> bytes:
    return kept if isinstance(kept, bytes) else kept.read()


class Spool:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._page: _Page | None = None

    def keep(self, data: bytes) -> Kept:
        """`data` itself while the memory budget lasts; after that, a reference to it."""
        if len(data) <= self._budget:
            self._budget -= len(data)
            return data
        try:
            page = self._page = self._page or _Page(_SpillFile())
            if page.size + len(data) > _PAGE and page.size:
                page.write()
                page = self._page = _Page(page.file)
        except OSError as error:
            raise CassetteError(
                f"cannot hold a large body in the temporary folder: {error.strerror}. "
                "Free some space there, or set TMPDIR."
            ) from None
        page.items.append(data)
        page.size += len(data)
        return Spilled(page, page.size - len(data), page.size)


class _Page:
    __slots__ = ("file", "items", "offset", "size")

    def __init__(self, file: _SpillFile) -> None:
        self.file, self.size = file, 0
        self.items: list[bytes] = []
        self.offset: int | None = None

    def write(self) -> None:
        self.offset, self.items = self.file.append(b"".join(self.items)), []

    def read(self) -> bytes:
        return b"".join(self.items) if self.offset is None else self.file.read(self.offset, self.size)


class _SpillFile:
    """An encrypted temporary file."""

    def __init__(self) -> None:
        import tempfile

        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._cipher = AESGCM(os.urandom(16))
        self._file = tempfile.TemporaryFile(prefix="retape-", buffering=0)  # noqa: SIM115 (lives as long as this object)
        weakref.finalize(self, self._file.close)
        self._last = (-1, b"")
        self._lock = threading.Lock()

    def append(self, data: bytes) -> int:
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            write_all(self._file, self._cipher.encrypt(offset.to_bytes(12), data, None))
            return offset

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            if self._last[0] != offset:
                self._file.seek(offset)
                self._last = offset, self._cipher.decrypt(offset.to_bytes(12), self._file.read(size + 16), None)
            return self._last[1]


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

    def join(self) -> None:
        """Make it one chunk, so that it is not put together each time that it is read. A large one stays as it is."""
        if len(self._pieces) > 1 and not self.is_large:
            self._pieces = [(self.read(), 0.0)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and list(self.chunks()) == list(other.chunks())

    def __repr__(self) -> str:
        return f"Body({self.size} bytes in {self.chunk_count} chunks)"
