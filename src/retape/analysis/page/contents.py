"""The texts, images and bodies of a page, each stored once. Steps name them by number; contents.js reads them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from retape.analysis import figures
from retape.analysis.page import images
from retape.analysis.page.packing import PackedList, Sequences, units
from retape.analysis.page.raw_bodies import RawBodies
from retape.analysis.page.rendering import MARKDOWN, Tree, rendered
from retape.analysis.text_changes import stretches
from retape.jsontext.values import Object, parse_if_json
from retape.store.body import Body
from retape.terminal import progress

LONGEST_TEXT = 1_000_000
_ROOM = 40_000_000
"""Characters of texts, and as many again of images. Past it, each is cut or left out."""
_SHORT = 2000
_RENDERING_ROOM = 4_000_000
_LONGEST_RENDERED = 100_000
_PROSE = ("system", "user", "assistant", "thinking")

type Edits = list[tuple[int, int, str]]
"""How much of a text to keep, how much to drop after that, and what to put there; in UTF-16 units."""


def edits(old: str, new: str) -> Edits:
    return [(units(same), units(gone), come) for same, gone, come in stretches(old, new)]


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
        urls += images.referred_to(wanted, bodies)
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
        room, passages, trees = _RENDERING_ROOM, PackedList(), PackedList()
        texts = zip(self._texts, self._languages, strict=True)
        for number, (text, language) in enumerate(progress(texts, "rendering texts", len(self._texts))):
            passages.append(self._passages[number])
            tree = self._trees.get(number)
            is_due = language and not tree and "text" in self._passages[number]
            if is_due and len(text) <= min(room, _LONGEST_RENDERED) and (tree := rendered(text, language)):
                room -= len(text)
            if tree:
                trees.append((number, tree))
        return {
            "passages": passages.to_json(),
            "images": list(self._images),
            "contexts": self.contexts.stored,
            "trees": trees.to_json(),
            "raw": self.raw.to_json(),
        }
