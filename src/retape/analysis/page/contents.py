"""The texts, images and bodies of a page, each stored once. Steps name them by number; contents.js reads them."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Iterable, Sequence
from typing import Any

from rapidfuzz.distance import Levenshtein

from retape.analysis import figures
from retape.analysis.page import images
from retape.analysis.page.rendering import MARKDOWN, Tree, rendered
from retape.analysis.text_changes import stretches
from retape.dialects.plain import as_text
from retape.jsontext.values import Object, parse_if_json
from retape.store.body import Body

LONGEST_TEXT = 1_000_000
_LONGEST_BODY = 8 << 20
_ROOM = 40_000_000
"""Characters of texts, and as many again of images and of raw bodies. Past it, each is cut or left out."""
_SHORT = 2000
_RENDERING_ROOM = 4_000_000
_LONGEST_RENDERED = 100_000
_PROSE = ("system", "user", "assistant", "thinking")
_SEAM = "},"
"""Where a request's body is cut into pieces. It follows each message in every JSON API."""

type Edits = list[tuple[int, int, str]]
"""How much of a text to keep, how much to drop after that, and what to put there; in UTF-16 units."""


def edits(old: str, new: str) -> Edits:
    return [(_units(same), _units(gone), come) for same, gone, come in stretches(old, new)]


def _units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


class Sequences:
    """Lists of numbers, each stored as its difference from an earlier one."""

    def __init__(self) -> None:
        self.stored: list[tuple[int | None, list[int | tuple[int, int]]]] = []
        """The earlier list, and then numbers and ranges of that list."""

    def add(self, numbers: list[int], base: int | None = None, base_numbers: Sequence[int] = ()) -> int:
        parts: list[int | tuple[int, int]] = []
        for tag, start, end, new_start, new_end in Levenshtein.opcodes(base_numbers, numbers).as_list():
            parts += [(start, end)] if tag == "equal" else numbers[new_start:new_end]
        self.stored.append((base, parts))
        return len(self.stored) - 1


class PageContents:
    def __init__(self) -> None:
        self.contexts = Sequences()
        self.raw = RawBodies()
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._passages: list[Object] = []
        self._texts: list[str] = []
        self._languages: list[str] = []
        self._trees: dict[int, Tree] = {}
        self._images: dict[str, int] = {}
        self._room = self._image_room = _ROOM

    def passage(
        self,
        label: str,
        value: Any,
        name: str = "",
        *,
        language: str = "",
        tree: Tree | None = None,
        pictures: Iterable[str] = (),
        bodies: Iterable[Body] = (),
    ) -> int:
        """Store a text or JSON value, and return its number. `bodies` hold the images that it refers to."""
        if label in _PROSE and isinstance(value, str):
            text, language = value, "" if isinstance(parse_if_json(value), dict | list) else MARKDOWN
        elif language:
            text = value
        else:
            text, language = figures.spelled(value), "" if isinstance(parse_if_json(value), str) else "json"
        if (key := (label, name, text, *pictures)) in self._numbers:
            return self._numbers[key]
        number = self._numbers[key] = len(self._passages)
        wanted = images.references(text)
        text, urls = images.without_images(text)
        for body in bodies if wanted else ():
            urls += filter(None, map(images.images_inside(body).get, wanted))
        kept = text[: LONGEST_TEXT if self._room > 0 else _SHORT]
        self._room -= len(kept)
        shown = [self._image(url) for url in dict.fromkeys([*key[3:], *urls])]
        extras = {"name": name, "cut": len(text) - len(kept), "images": shown}
        self._passages.append({"label": label, "text": kept} | {name: has for name, has in extras.items() if has})
        self._texts.append(kept)
        self._languages.append(language)
        if tree and kept == text:
            self._trees[number] = tree
        return number

    def _image(self, url: str) -> int | None:
        if url not in self._images and len(url) <= self._image_room:
            self._image_room -= len(url)
            self._images[url] = len(self._images)
        return self._images.get(url)

    def label(self, number: int) -> str:
        return str(self._passages[number]["label"])

    def name(self, number: int) -> str:
        return str(self._passages[number].get("name", ""))

    def text(self, number: int) -> str:
        return self._texts[number]

    def rewrite(self, old: int, new: int) -> Edits:
        """How one passage became another. A long one is then stored only as that."""
        found, passage = edits(self._texts[old], self._texts[new]), self._passages[new]
        if old < new and len(passage.get("text", "")) > _SHORT:
            self._room += len(passage.pop("text"))
            passage |= {"from": old, "edits": found}
        return found

    def to_json(self) -> Object:
        room = _RENDERING_ROOM
        for number, (text, language) in enumerate(zip(self._texts, self._languages, strict=True)):
            is_due = language and number not in self._trees and "text" in self._passages[number]
            if is_due and len(text) <= min(room, _LONGEST_RENDERED) and (tree := rendered(text, language)):
                room -= len(text)
                self._trees[number] = tree
        return {
            "passages": self._passages,
            "images": list(self._images),
            "contexts": self.contexts.stored,
            "trees": _packed(self._trees),
            "raw": _packed(self.raw.to_json()),
        }


class RawBodies:
    """Requests and responses as they were sent. A request shares its pieces with an earlier one like it."""

    def __init__(self) -> None:
        self._messages: list[Object] = []
        self._pieces: dict[str, int] = {}
        self._sequences = Sequences()
        self._latest: dict[object, tuple[int, list[int]]] = {}
        self._room = _ROOM

    def add(self, head: str, body: Body, like: object = None) -> int:
        """Store a message, and return its number. Those with the same `like` are expected to repeat each other."""
        self._messages.append({"head": head} | self._body(body, like))
        return len(self._messages) - 1

    def _body(self, body: Body, like: object) -> Object:
        if body.size > _LONGEST_BODY or (self._room <= 0 and body.size > _SHORT):
            return {"leftOut": f"The body is too large for this page: {body.size:,} bytes."}
        text = as_text(body.read())
        if text is None:
            return {"leftOut": f"The body is not text: {body.size:,} bytes."}
        if like is None:
            self._room -= len(text)
            return {"body": text}
        pieces, known = text.split(_SEAM), len(self._pieces)
        numbers = [self._pieces.setdefault(piece, len(self._pieces)) for piece in pieces]
        self._room -= sum(len(piece) for piece, number in zip(pieces, numbers, strict=True) if number >= known)
        sequence = self._sequences.add(numbers, *self._latest.get(like, (None, [])))
        self._latest[like] = sequence, numbers
        return {"sequence": sequence}

    def to_json(self) -> Object:
        return {
            "messages": self._messages,
            "pieces": list(self._pieces),
            "sequences": self._sequences.stored,
            "seam": _SEAM,
        }


def as_json(value: Any) -> bytes:
    """UTF-8 cannot hold a lone surrogate, and Python's escape for one is JSON's too."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")


def _packed(value: object) -> object:
    """The value itself if it is small, and otherwise its JSON in gzip and base64."""
    data = as_json(value)
    return value if len(data) < 500_000 else base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
