"""Content inside base64, gzip or protobuf: unwrapped, changed, and wrapped again so that it stays valid.

Each gives None if there is nothing to change, or if the bytes are not what they seemed.
"""

from __future__ import annotations

import base64
import re
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator

from retape.redaction.placeholders import holds_placeholder, without_credentials
from retape.store.body import WHOLE_LIMIT

GZIP = b"\x1f\x8b\x08"
GZIP_IN_BASE64 = b"H4sI"

type Change = Callable[[bytes], bytes]

_RUN = re.compile(rb"(?:[\w+/-]{60,}+(?:\r?\n[\w+/-]{60,76}+)*(?:\r?\n[\w+/-]++)?|[\w+/-]{8,}+)={0,2}")
"""The first line may be longer than the rest, as what precedes it can look like base64."""
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_PROTOBUF_DEPTH = 30


def base64_runs(data: bytes, places: list[int]) -> Iterator[tuple[int, int]]:
    """The runs of base64 that hold one of `places`."""
    places = sorted(places)
    for run in _RUN.finditer(data) if places else ():
        index = bisect_left(places, run.start())
        if index < len(places) and places[index] < run.end():
            yield run.span()


def rewrapped_base64(run: bytes, change: Change, *, plainly: bool) -> bytes | None:
    """`plainly` gives one spelling to all base64 that holds a placeholder, so that requests compare equal.

    It is one that needs no escapes, since whether a request had any depends on the secret's own letters.
    """
    letters = b"".join(run.split()).rstrip(b"=")
    # What precedes the base64, such as a URL's path, may look like more of it.
    for skip in (letters.index(GZIP_IN_BASE64),) if GZIP_IN_BASE64 in letters[:200] else range(4):
        end = len(letters) - ((len(letters) - skip) % 4 == 1)
        content = base64.b64decode(letters[skip:end] + b"==", b"-_")
        changed = change(content)
        if plainly and (changed != content or holds_placeholder(content)):
            return (letters[:skip] + base64.b64encode(without_credentials(changed))).translate(_URL_SAFE, b"=")
        if changed != content:
            return _in_the_style_of(run, letters[:skip], base64.b64encode(changed))
    return None


def rewrapped_claims(claims: bytes, change: Change) -> bytes:
    """For the middle part of a JWT, which it gives back as it is if there is nothing to change."""
    if len(claims) % 4 == 1:
        return claims
    changed = change(content := base64.urlsafe_b64decode(claims + b"=="))
    return claims if changed == content else base64.urlsafe_b64encode(changed).rstrip(b"=")


def _in_the_style_of(run: bytes, prefix: bytes, encoded: bytes) -> bytes:
    if b"-" in run or b"_" in run:
        encoded = encoded.translate(_URL_SAFE)
    if not run.endswith(b"=") and (len(b"".join(run.split())) - len(prefix)) % 4:
        encoded = encoded.rstrip(b"=")
    encoded = prefix + encoded
    if (line_end := re.search(rb"\r?\n", run)) is None:
        return encoded
    width = line_end.start()
    lines = [encoded[start : start + width] for start in range(0, len(encoded), width)]
    return line_end[0].join(lines)


def rewrapped_gzip(data: bytes, change: Change, *, plainly: bool, is_opened: bool = False) -> bytes | None:
    decompressor = zlib.decompressobj(31)
    try:
        content = decompressor.decompress(data, WHOLE_LIMIT)
    except zlib.error:
        return None
    if not decompressor.eof or (
        (changed := change(content)) == content and not (plainly and holds_placeholder(content))
    ):
        return None
    # A tar file whose members have changed in length no longer opens.
    plainly = plainly and not (is_opened and (content[257:262] != b"ustar" or len(changed) == len(content)))
    return zlib.compress(without_credentials(changed) if plainly else changed, wbits=31) + decompressor.unused_data


def rewrapped_protobuf(data: bytes, change: Change, depth: int = 0) -> bytes | None:
    """Without a schema: a field that parses as a message is taken for one. Here None means only that `data` is none."""
    fields = _protobuf_fields(data) if depth < _PROTOBUF_DEPTH else None
    if fields is None:
        return None
    pieces, place = [], 0
    for length_at, start, end in fields:
        content = data[start:end]
        is_text = content[:1] != b"\n" and re.search(rb"[\0-\x08\x0e-\x1f]", content) is None
        changed = (None if is_text else rewrapped_protobuf(content, change, depth + 1)) or change(content)
        if changed != content:
            pieces += [data[place:length_at], _varint(len(changed)), changed]
            place = end
    return b"".join([*pieces, data[place:]])


def _protobuf_fields(data: bytes) -> list[tuple[int, int, int]] | None:
    """Of each length-delimited field: where its length is, and where its content starts and ends."""
    fields, place = [], 0
    try:
        while place < len(data):
            tag, place = _read_varint(data, place)
            if tag < 8 or tag & 7 not in (0, 1, 2, 5):
                return None
            if tag & 7 in (1, 5):
                place += 8 if tag & 7 == 1 else 4
                continue
            number, start = _read_varint(data, place)
            if tag & 7 == 2:
                fields.append((place, start, start + number))
            place = start + number * (tag & 7 == 2)
    except IndexError:
        return None
    return fields if place == len(data) else None


def _read_varint(data: bytes, place: int) -> tuple[int, int]:
    number = 0
    for index in range(10):
        number |= (data[place + index] & 127) << 7 * index
        if data[place + index] < 128:
            return number, place + index + 1
    raise IndexError


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
