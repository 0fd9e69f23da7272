"""Finds the PNG, JPEG, GIF and WebP images in a run, and gives each as a `data:` URL."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable

from retape.dialects.turn import Attachment
from retape.store.body import Body

_TYPES = {"iVBORw0KGg": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}
_INLINE = re.compile(
    r"(?:data:[\w.+\\/-]{1,40};base64,|(?<![\w+/-]))"
    r"((?:iVBORw0KGg|\\?[/_]9j\\?[/_]|R0lGOD|UklGR[\w+/-]{6}XRUJQ)(?:[\w+/=-]|\\/){20,}+)",
    re.ASCII,
)
_REFERENCE = re.compile(r"(?<![\d,])[\d,]+ characters inline, crc32 [0-9a-f]{8}")
_STANDARD_ALPHABET = str.maketrans("-_", "+/", "\\")


def image_in(body: Body) -> str | None:
    """The body itself, if it is an image."""
    if body.is_large or not _INLINE.match(base64.b64encode((data := body.read())[:60]).decode()):
        return None
    return _url(base64.b64encode(data).decode())


def images_inside(body: Body) -> dict[str, str]:
    """Those in a body of JSON, by the reference that a dialect puts in their place."""
    found = _INLINE.finditer("" if body.is_large else body.read().decode(errors="replace"))
    return {Attachment.of("", each[0].replace("\\", "")).reference: _url(each[1]) for each in found}


def referred_to(wanted: list[str], bodies: Iterable[Body]) -> list[str]:
    """The images with these references. No more of `bodies` are searched than it takes to find them."""
    found: dict[str, str] = {}
    for body in bodies if wanted else ():
        found |= images_inside(body)
        if found.keys() >= set(wanted):
            break
    return [found[reference] for reference in wanted if reference in found]


def references(text: str) -> list[str]:
    return _REFERENCE.findall(text) if "crc32" in text else []


def without_images(text: str) -> tuple[str, list[str]]:
    """The text with a reference in place of each image that it spells out, and those images."""
    urls = []

    def take(found: re.Match[str]) -> str:
        urls.append(_url(found[1]))
        return Attachment.of("", found[0]).reference

    return _INLINE.sub(take, text), urls


def _url(encoded: str) -> str:
    encoded = encoded.translate(_STANDARD_ALPHABET)
    type_ = next(name for start, name in _TYPES.items() if encoded.startswith(start))
    return f"data:image/{type_};base64,{encoded}"
