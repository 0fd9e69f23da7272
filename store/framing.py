"""The frames before and after the stream of records. docs/cassette-format.md is the specification.

    preamble | cover | stream of records | finish | mark | mark ...

Cover, finish and marks are zstd skippable frames. A killed recorder leaves a stream that stops anywhere, so the
frames after it are found by a boundary that is unique to the file, and not by walking the stream.
"""

from __future__ import annotations

import hashlib
from typing import IO, NamedTuple

from retape.errors import CassetteError

# As in PNG: a high bit, both line endings and a DOS end-of-file, so that any text conversion shows.
MAGIC = b"\x89RETAPE\r\n\x1a\n"
PREAMBLE_SIZE = len(MAGIC) + 2

FORMATS = (1, 2)
"""The format numbers that can be read and written."""
NEW_FORMAT = 2
"""The format of a new recording or import. A copy keeps its parent's."""

COVER, FINISH, MARK = 0x50, 0x51, 0x52
SIZE_LIMIT = 16 << 20
"""Of one record, or of one frame's payload."""

_SKIPPABLE = b"\x2a\x4d\x18"
_HEAD = 8
_CHECK = 16
_BLOCK = 1 << 18


class UnsoundError(CassetteError):
    """The file is readable, but is damaged, untrusted or not a cassette."""


class Damage(Exception):
    """The bytes are not what a writer wrote. The reader adds the file's name and the advice."""


class Tail(NamedTuple):
    frames: list[tuple[int, bytes]]
    """The type and payload of each whole frame."""
    end: int
    """The offset after the last whole frame."""
    torn: int | None
    """The type of a last frame that is cut short."""


class Front:
    """The preamble and the cover. Everything after them is bound to their digest."""

    def __init__(self, cover: bytes, format_: int) -> None:
        self.cover, self.format = cover, format_
        preamble = MAGIC + format_.to_bytes(2)
        self.data = preamble + _frame(COVER, cover + _check(preamble + cover))
        self.digest = hashlib.sha256(self.data).digest()
        self.boundary = _check(self.digest)

    @classmethod
    def read(cls, file: IO[bytes]) -> Front:
        file.seek(0)
        preamble, head = file.read(PREAMBLE_SIZE), file.read(_HEAD)
        size = int.from_bytes(head[4:], "little")
        if size > SIZE_LIMIT:
            raise Damage(f"its cover claims {size:,} bytes")
        content = file.read(size)
        if len(head) < _HEAD or len(content) < size:
            raise Damage("it is cut short before its header ends")
        front = cls(content[:-_CHECK], int.from_bytes(preamble[len(MAGIC) :]))
        if front.data != preamble + head + content:
            raise Damage("its cover does not match its checksum")
        return front

    def frame(self, type_: int, payload: bytes) -> bytes:
        """Build a frame to append after the stream."""
        return _frame(type_, self.boundary + payload + _check(self.boundary + bytes([type_]) + payload) + self.boundary)

    def find_tail(self, file: IO[bytes]) -> int:
        """The offset at which the stream ends."""
        offset, window = file.seek(len(self.data)), b""
        while block := file.read(_BLOCK):
            kept = window[-_CHECK:]
            window = kept + block
            if (found := window.find(self.boundary)) >= 0:
                return max(offset - len(kept) + found - _HEAD, len(self.data))
            offset += len(block)
        return offset

    def read_tail(self, file: IO[bytes], start: int) -> Tail:
        frames: list[tuple[int, bytes]] = []
        end = file.seek(start)
        while head := file.read(_HEAD):
            type_, size = head[0], int.from_bytes(head[4:], "little")
            if type_ >> 4 != 5 or not _SKIPPABLE.startswith(head[1:4]) or size > SIZE_LIMIT + 3 * _CHECK:
                raise Damage("there are stray bytes at its end")
            content = file.read(size)
            if len(head) < _HEAD or len(content) < size:
                # With its closing boundary in sight, a frame is not cut: its length is wrong.
                if not self.boundary.startswith(content[:_CHECK]) or self.boundary in content[_CHECK:]:
                    raise Damage("there are stray bytes at its end")
                return Tail(frames, end, type_)
            payload = content[_CHECK : -2 * _CHECK]
            if self.frame(type_, payload) != head + content:
                raise Damage("a frame at its end does not match its checksum")
            frames.append((type_, payload))
            end += _HEAD + size
        return Tail(frames, end, None)


def digest_of(file: IO[bytes], size: int) -> bytes:
    """SHA-256 of the file's first `size` bytes."""
    file.seek(0)
    hashed = hashlib.sha256()
    while size and (block := file.read(min(size, _BLOCK))):
        hashed.update(block)
        size -= len(block)
    return hashed.digest()


def write_all(file: IO[bytes], data: bytes) -> None:
    """Write all of `data` to an unbuffered file, which may take only part in one call."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def _frame(type_: int, content: bytes) -> bytes:
    return bytes([type_]) + _SKIPPABLE + len(content).to_bytes(4, "little") + content


def _check(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_CHECK]
