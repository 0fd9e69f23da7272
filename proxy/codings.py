"""Content codings. Bodies are kept decoded, and coded again for a client that accepts it."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import zstandard

from retape.errors import LimitError
from retape.store.body import Body

DECODED_REQUEST_LIMIT = 512 << 20
"""What a compressed request body may grow to. A body that is not compressed has no limit."""

type Decoder = Callable[[bytes], Iterator[bytes]]
"""Takes the next chunk and yields its content in bounded pieces. Raises ValueError if it is corrupt."""

type Encoder = Callable[[bytes, bool], bytes]
"""Takes the next chunk and whether it is the last. All of the chunk can be decoded from what comes back."""

_PIECE = 1 << 20
_SAMPLE = 256
_GZIP_MAGIC = 0x1F
_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}


def _zlib_decoder(coding: str) -> Decoder:
    inflater: Any = None

    def decode(data: bytes) -> Iterator[bytes]:
        nonlocal inflater
        while data:
            if inflater is not None and inflater.eof and data[0] != _GZIP_MAGIC:
                return  # padding after the content, which clients ignore
            if inflater is None or inflater.eof:
                # "deflate" is sent both with and without the zlib header that it should have.
                bare = coding == "deflate" and data[0] & 0x0F != 8
                inflater = zlib.decompressobj(-15 if bare else _WINDOW_BITS[coding])
            try:
                while len(piece := inflater.decompress(data, _PIECE)) == _PIECE and not inflater.eof:
                    yield piece
                    data = inflater.unconsumed_tail
            except zlib.error as error:
                raise ValueError(error) from None
            yield piece
            data = inflater.unused_data

    return decode


def _brotli_decoder(coding: str) -> Decoder:
    import brotli

    decompressor = brotli.Decompressor()

    def decode(data: bytes) -> Iterator[bytes]:
        try:
            while piece := decompressor.process(data, output_buffer_limit=_PIECE):
                yield piece
                data = b""
        except brotli.error as error:
            raise ValueError(error) from None

    return decode


def _zstd_decoder(coding: str) -> Decoder:
    decompressor = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)

    def decode(data: bytes) -> Iterator[bytes]:
        # The library cannot limit its output, but 256 bytes of input give at most 8 MB.
        piece = bytearray()
        for start in range(0, len(data), 256):
            try:
                piece += decompressor.decompress(data[start : start + 256])
            except zstandard.ZstdError as error:
                raise ValueError(error) from None
            if len(piece) >= _PIECE or start + 256 >= len(data):
                yield bytes(piece)
                piece.clear()

    return decode


_DECODERS = dict.fromkeys(_WINDOW_BITS, _zlib_decoder) | {"br": _brotli_decoder, "zstd": _zstd_decoder}


def decoder(coding: str) -> Decoder | None:
    """None for identity, and for a coding that Retape does not know."""
    return _DECODERS[coding](coding) if coding in _DECODERS else None


def begins_as(coding: str, start: bytes) -> bool:
    """False for a coding that Retape does not know, and for a body that is not what its label says."""
    decode = decoder(coding)
    try:
        return decode is not None and next(decode(start[:_SAMPLE]), b"") is not None
    except ValueError:
        return False


def encoder(coding: str) -> Encoder:
    if coding == "br":
        import brotli

        squeezer = brotli.Compressor(quality=1)
        return lambda data, last: bytes(squeezer.process(data) + (squeezer.finish() if last else squeezer.flush()))
    compressor: Any
    if coding == "zstd":
        compressor = zstandard.ZstdCompressor(1).compressobj()
        flushes = (zstandard.COMPRESSOBJ_FLUSH_BLOCK, zstandard.COMPRESSOBJ_FLUSH_FINISH)
    else:
        compressor = zlib.compressobj(1, wbits=_WINDOW_BITS[coding])
        flushes = (zlib.Z_SYNC_FLUSH, zlib.Z_FINISH)
    return lambda data, last: bytes(compressor.compress(data) + compressor.flush(flushes[last]))


def accepts(accept_encoding: str, coding: str) -> bool:
    weights = {}
    for item in accept_encoding.lower().replace(" ", "").split(","):
        name, _, weight = item.partition(";q=")
        weights[name] = not weight or weight.strip("0.") != ""
    return coding in _DECODERS and weights.get(coding, weights.get("*", False))


def decoded_request(body: Body, coding: str | None) -> Body:
    """A body that does not decode is kept as it was sent."""
    decode = decoder(coding.strip().lower()) if coding else None
    if decode is None:
        return body
    decoded = Body()
    try:
        for chunk in body.chunks():
            for piece in decode(chunk.data):
                decoded.append(piece)
                if decoded.size > DECODED_REQUEST_LIMIT:
                    raise LimitError(
                        f"a compressed request grows past the limit of {DECODED_REQUEST_LIMIT >> 20} MB. "
                        "Send it uncompressed."
                    )
    except ValueError:
        return body
    return decoded if decoded.size else body
