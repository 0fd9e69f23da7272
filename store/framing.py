"""The bytes around the records: preamble, one flushed zstd stream, hash chain, trailer."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from typing import IO

import zstandard

from retape.store.records import Record, pack

# As in PNG: a high bit, both line endings and a DOS end-of-file, so that any text conversion shows.
MAGIC = b"\x89RETAPE\r\n\x1a\n"
FORMAT = 1
PREAMBLE = MAGIC + FORMAT.to_bytes(2) + b"\0"
"""The last byte holds flags."""

RECORD_LIMIT = 80 << 20
WINDOW_LOG = 25
"""A turn of a chat is stored as a reference to the last one, if that lies within 32 MB."""

_CHECK_SIZE = 8
_TRAILER_START = b"\x5e\x2a\x4d\x18\x10\0\0\0"  # a zstd skippable frame of 16 bytes
_TRAILER_SIZE = len(_TRAILER_START) + 16
_BLOCK = 1 << 18


class Damage(Exception):
    """The bytes are not what a writer wrote. The reader adds the file's name and the advice."""


class RecordWriter:
    """Each `write` returns once the kernel has the record, so it outlives a killed process."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._file_hash = hashlib.sha256()
        self.chain = hashlib.sha256(PREAMBLE).digest()
        parameters = zstandard.ZstdCompressionParameters.from_level(3, window_log=WINDOW_LOG, enable_ldm=True)
        self._compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
        self._put(PREAMBLE)

    def write(self, record: Record) -> None:
        payload = pack(record)
        link = hashlib.sha256(self.chain)
        link.update(payload)
        self.chain = link.digest()
        compressed = self._compressor.compress(len(payload).to_bytes(4) + payload + self.chain[:_CHECK_SIZE])
        self._put(compressed + self._compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))

    def finish(self) -> None:
        self._put(self._compressor.flush())
        self._put(_TRAILER_START + self._file_hash.digest()[:16])

    def _put(self, data: bytes) -> None:
        self._file_hash.update(data)
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]


def has_trailer(file: IO[bytes]) -> bool:
    """Whether a writer finished the file. This tells damage from the cut that a killed recorder leaves."""
    left = file.seek(0, os.SEEK_END) - _TRAILER_SIZE
    if left < len(PREAMBLE):
        return False
    file.seek(0)
    file_hash = hashlib.sha256()
    while left and (block := file.read(min(left, _BLOCK))):
        file_hash.update(block)
        left -= len(block)
    trailer = file.read()
    starts_right, sums_right = trailer.startswith(_TRAILER_START), trailer[-16:] == file_hash.digest()[:16]
    if starts_right != sums_right:
        raise Damage("its checksum does not match its content")
    return sums_right


def read_payloads(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each whole record's payload with the chain's value after it. A record that was cut is left out."""
    file.seek(len(PREAMBLE))
    decompressor = zstandard.ZstdDecompressor(max_window_size=1 << WINDOW_LOG)
    read = decompressor.stream_reader(file, read_across_frames=True, closefd=False).read
    chain = hashlib.sha256(PREAMBLE).digest()
    try:
        while len(prefix := read(4)) == 4:
            size = int.from_bytes(prefix)
            if size > RECORD_LIMIT:
                raise Damage(f"a record claims {size:,} bytes")
            payload, check = read(size), read(_CHECK_SIZE)
            if len(check) < _CHECK_SIZE:
                return
            link = hashlib.sha256(chain)
            link.update(payload)
            chain = link.digest()
            if not chain.startswith(check):
                raise Damage("its hash chain is broken")
            yield payload, chain
    except zstandard.ZstdError:
        raise Damage("it does not decompress") from None
