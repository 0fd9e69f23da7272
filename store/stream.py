"""Hash-chained records in one zstd stream, flushed after each.

A small file must not unpack into a great deal, yet a chat compresses by hundreds and a run of zeros by thousands.
So each record has a weight, the weights may not outgrow the stream's size by more than a fixed ratio, and a writer
that would pass that ratio pads the stream first. A reader can then refuse a bomb without ever refusing a recording.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from hashlib import sha256

import zstandard

from retape.store.framing import SIZE_LIMIT, Damage
from retape.store.records import Record, pack, unpack

WINDOW_LOG = 24
"""What a body repeats of an earlier one is stored as a reference, if that lies within 16 MB."""
_WIDEST_WINDOW = 32 << 20

FREE_WEIGHT = 256 << 20
WEIGHT_PER_BYTE = 1024

_CHECK = 8
_LENGTH = struct.Struct(">I").unpack_from
_SIP = 512
"""Compressed bytes to unpack at a time. zstd can turn them into 16 MB at most."""


def weight(record: Record, size: int) -> int:
    """Bodies can wait on disk. All else stays in memory, and so weighs more."""
    if record["type"] == "event":
        bodies = len(record["request"]) + len(record.get("response", b""))
        return 16 * size - 15 * bodies + max(record.get("joined", 0), 0) // 16
    if record["type"] == "items":
        return size + 128 * len(record["items"])
    if record["type"] == "part":
        return size + 1024 * (1 + len(record.get("request", ())) + len(record.get("response", ())))
    return 16 * size


class StreamWriter:
    def __init__(self, chain: bytes) -> None:
        self._chain = chain
        self._credit = FREE_WEIGHT
        parameters = zstandard.ZstdCompressionParameters.from_level(3, window_log=WINDOW_LOG, enable_ldm=True)
        self._compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()

    def encode(self, record: Record) -> bytes:
        """The stream's next bytes, from which the whole record can be read. Raises ValueError if it is too large."""
        payload, padding = pack(record), b""
        needed = weight(record, len(payload))
        while self._credit < needed:
            pad = {"type": "pad", "random": os.urandom(4096)}
            padding += self._compress(packed := pack(pad), weight(pad, len(packed)))
        return padding + self._compress(payload, needed)

    def finish(self) -> bytes:
        return self._compressor.flush()

    def _compress(self, payload: bytes, cost: int) -> bytes:
        link = sha256(self._chain)
        link.update(payload)
        self._chain = link.digest()
        compressed = self._compressor.compress(b"".join((len(payload).to_bytes(4), payload, self._chain[:_CHECK])))
        compressed += self._compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        self._credit += WEIGHT_PER_BYTE * len(compressed) - cost
        return compressed


class StreamReader:
    def __init__(self, chain: bytes, size: int) -> None:
        """`size` is the stream's, in the file."""
        self.chain = chain
        """The hash chain's value after the last record that was given out."""
        self.whole = False
        """Whether the stream came to its proper end."""
        self._credit = FREE_WEIGHT + WEIGHT_PER_BYTE * size

    def records(self, blocks: Iterable[bytes]) -> Iterator[Record]:
        """A last record that was cut is left out."""
        pieces: list[bytes] = []
        held, wanted = 0, 4
        for piece in self._decompress(blocks):
            pieces.append(piece)
            held += len(piece)
            if held < wanted:
                continue
            data, start = memoryview(b"".join(pieces)), 0
            while True:
                size = _LENGTH(data, start)[0] if held - start >= 4 else 0
                if size > SIZE_LIMIT:
                    raise Damage(f"a record claims {size:,} bytes")
                stop = start + 4 + size
                if stop + _CHECK > held:
                    break
                link = sha256(self.chain)
                link.update(payload := data[start + 4 : stop])
                self.chain = link.digest()
                start = stop + _CHECK
                if not self.chain.startswith(data[stop:start]):
                    raise Damage("its hash chain is broken")
                record = unpack(payload)
                self._credit -= weight(record, size)
                if self._credit < 0:
                    raise Damage("it unpacks to far more than a recording of its size can")
                yield record
            pieces, held, wanted = [bytes(data[start:])], held - start, stop + _CHECK - start
        self.whole = self.whole and not held

    def _decompress(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        decompressor = zstandard.ZstdDecompressor(max_window_size=_WIDEST_WINDOW).decompressobj()
        try:
            for block in blocks:
                for start in range(0, len(block), _SIP):
                    if not decompressor.eof and (piece := decompressor.decompress(block[start : start + _SIP])):
                        yield piece
        except zstandard.ZstdError:
            raise Damage("it does not decompress") from None
        self.whole = decompressor.eof
