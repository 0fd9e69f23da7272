"""Swapping values in a recorded answer, wherever redaction would find them: escaped, encoded, or split."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

from retape.jsontext.edits import edited
from retape.jsontext.escapes import to_bytes
from retape.redaction.contents import ContentRedactor
from retape.redaction.finder import Finder
from retape.redaction.heads import for_changed_body, wire_bytes
from retape.redaction.scrubber import MessageRedactor, Scrubber
from retape.redaction.vault import Vault
from retape.store.body import Body
from retape.store.events import Message, Response


class Rewriter:
    def __init__(self, replacements: Mapping[str, str], whole_words: Container[str] = ()) -> None:
        """`replacements` is old to new. It may grow between uses. `whole_words` are not replaced inside others."""
        self._replacements, self._whole_words = replacements, whole_words
        self._contents = ContentRedactor(Finder(Vault()))
        self._count = 0

    def response(self, response: Response) -> Response:
        if response.body.is_large:
            return response
        finder = self._current().finder
        scrubber = Scrubber(self._contents, response.headers)
        chunks = [each for chunk in response.body.chunks() for each in scrubber.feed(chunk)] + scrubber.finish()
        values = ((name, wire_bytes(value)) for name, value in response.headers)
        headers = [(name, _one_line(edited(value, finder.text(value)))) for name, value in values]
        if not scrubber.changed:
            return replace(response, headers=headers)
        return replace(response, headers=for_changed_body(headers, (body := Body(chunks)).size), body=body)

    def messages(self, messages: Iterable[Message]) -> list[Message]:
        conversation = MessageRedactor(self._current())
        return [each for message in messages for each in conversation.feed(message)] + conversation.finish()

    def _current(self) -> ContentRedactor:
        if self._count != len(self._replacements):
            for old, new in list(self._replacements.items())[self._count :]:
                self._contents.finder.vault.hunt(to_bytes(old), to_bytes(new), bounded=old in self._whole_words)
            self._count = len(self._replacements)
        return self._contents


def _one_line(value: bytes) -> str:
    return value.replace(b"\r", b" ").replace(b"\n", b" ").decode("latin-1")
