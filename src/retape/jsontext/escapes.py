"""Decoding escapes, with a map from offsets in the decoded text back to the original."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterable

from retape.jsontext.edits import Edit

_BACKSLASH = rb'\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]'
JSON_ESCAPE = re.compile(_BACKSLASH)
ANY_ESCAPE = re.compile(_BACKSLASH + rb"|%[0-9a-fA-F]{2}|&(?:amp|lt|gt|quot|#39|#x27);")

_MEANINGS = {
    **{b"\\" + bytes([letter]): bytes([byte]) for letter, byte in zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True)},
    b"&amp;": b"&",
    b"&lt;": b"<",
    b"&gt;": b">",
    b"&quot;": b'"',
    b"&#39;": b"'",
    b"&#x27;": b"'",
}
_BASE64_DATA = re.compile(r"(?:data:[\w/+.-]+;base64,)?[\w+/-]++={0,2}", re.ASCII)
_LONG_BASE64 = 4096
_LAYERS = 4
_SHORT = 200


def is_base64_data(text: str) -> bool:
    """Whether all of a long text is base64, as that of an image is. It has no words to search for."""
    return len(text) > _LONG_BASE64 and _BASE64_DATA.fullmatch(text) is not None


def to_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def json_escaped(data: bytes) -> bytes:
    return to_bytes(json.dumps(to_text(data), ensure_ascii=False)[1:-1])


def _meaning(escape: re.Match[bytes]) -> bytes:
    if meaning := _MEANINGS.get(spelled := escape[0]):
        return meaning
    return bytes([int(spelled[1:], 16)]) if spelled.startswith(b"%") else to_bytes(json.loads(b'"%b"' % spelled))


def _valid_string(raw: bytes) -> bytes | None:
    """The content of a valid JSON string. A parser undoes a long one's escapes many times sooner than a pattern."""
    import orjson

    try:
        return str(orjson.loads(b'"%b"' % raw)).encode()
    except orjson.JSONDecodeError:
        return None


class Unescaped:
    """One layer of escapes, undone."""

    __slots__ = ("_escape", "_places", "_raw", "text")

    def __init__(self, raw: bytes, escape: re.Pattern[bytes] = JSON_ESCAPE) -> None:
        self._raw, self._escape = raw, escape
        self._places: tuple[list[int], list[int]] | None = None
        """After each escape, the place in the text and the same place in `raw`. Most text is never edited."""
        self.text = (len(raw) > _SHORT and escape is JSON_ESCAPE and _valid_string(raw)) or escape.sub(_meaning, raw)

    def outward(self, place: int) -> int:
        if self._places is None:
            inner, outer = self._places = [0], [0]
            for found in self._escape.finditer(self._raw):
                inner.append(inner[-1] + found.start() - outer[-1] + len(_meaning(found)))
                outer.append(found.end())
        inner, outer = self._places
        index = bisect_right(inner, place) - 1
        return outer[index] + place - inner[index]

    def in_json(self, edits: Iterable[Edit], offset: int) -> list[Edit]:
        """Edits of the text, as edits of the JSON in which `raw` starts at `offset`."""
        return [
            Edit(offset + self.outward(start), offset + self.outward(end), json_escaped(new))
            for start, end, new in edits
        ]


class Bare:
    """Every layer of escapes, undone."""

    def __init__(self, raw: bytes) -> None:
        self.text = raw
        self._layers: list[Unescaped] = []
        while len(self._layers) < _LAYERS and ANY_ESCAPE.search(self.text):
            self._layers.append(Unescaped(self.text, ANY_ESCAPE))
            self.text = self._layers[-1].text

    def outward(self, place: int) -> int:
        for layer in reversed(self._layers):
            place = layer.outward(place)
        return place
