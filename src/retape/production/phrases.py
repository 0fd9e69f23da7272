"""The text that each open request brought, by which a call is seen to be another request's than its context says.

A worker that one request started keeps that request's context while it serves others, and no header shows that.
What it sends does: it holds text that another request brought, and that the server had not sent before.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from retape.jsontext.values import parse
from retape.production.capture import CapturedCall, CapturedRun
from retape.store.events import header

_READ = 64 << 10
"""How much is read at each end of a long body."""
_PARSED = 1 << 20
_MOST_VALUES = 16
_PHRASE_WORDS = 8
_HISTORY_SIZE, _HISTORY_CALLS = 2 << 20, 512

_SEPARATORS = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
_BACKSLASHES = re.compile(rb"\\\\+")
_TELLING = re.compile(rb" (?:.{16,}|(?=.*[^A-Za-z ]).{8,}) ")
"""Anything shorter, such as "thank you", is in too many texts by chance."""


class Phrases:
    """A phrase is a few words with a space on each side, in the form that `_plain` gives."""

    def __init__(self) -> None:
        self._unread: dict[CapturedRun, None] = {}
        self._brought: dict[CapturedRun, set[bytes]] = {}
        self._bringers: dict[bytes, tuple[bytes, set[CapturedRun]]] = {}
        """By phrase, the word that it is filed under, and the requests that brought it."""
        self._by_word: dict[bytes, set[bytes]] = {}
        self._history: deque[tuple[float, bytes]] = deque()
        """When the latest calls began, and what they sent."""
        self._history_size = 0

    def add(self, run: CapturedRun) -> None:
        self._unread[run] = None

    def remove(self, run: CapturedRun) -> None:
        self._unread.pop(run, None)
        for phrase in self._brought.pop(run, ()):
            word, runs = self._bringers[phrase]
            runs.remove(run)
            if not runs:
                del self._bringers[phrase]
                self._by_word[word].remove(phrase)
                if not self._by_word[word]:
                    del self._by_word[word]

    def note(self, call: CapturedCall) -> bytes:
        """Remember what a call sent, and return that text."""
        text = _sent(call)
        self._history.append((call.start, text))
        self._history_size += len(text)
        while self._history_size > _HISTORY_SIZE or len(self._history) > _HISTORY_CALLS:
            self._history_size -= len(self._history.popleft()[1])
        return text

    def others_in(self, text: bytes, call: CapturedCall, run: CapturedRun | None) -> set[CapturedRun]:
        """The other requests whose new text a call has sent, though `run` neither brought nor was told it."""
        self._read_arrivals()
        found: set[CapturedRun] = set()
        known = None
        for word in self._by_word.keys() & text.split():
            for phrase in self._by_word[word]:
                runs = self._bringers[phrase][1]
                if run in runs or phrase not in text or self._was_sent(phrase, min(_arrival(each) for each in runs)):
                    continue
                known = known or _known_to(run, call)
                if phrase not in known:
                    found |= runs
        return found

    def has_own(self, call: CapturedCall, run: CapturedRun) -> bool:
        """Whether a call sent something new from this request or its response, which no other request brought."""
        self._read_arrivals()
        text = _sent(call)
        response = _phrases(_values(b"".join(chunk.data for chunk in run.inbound.received), form=False))
        return any(
            phrase in text
            and (phrase not in self._bringers or self._bringers[phrase][1] == {run})
            and not self._was_sent(phrase, _arrival(run))
            for phrase in (*self._brought.get(run, ()), *response)
        )

    def _was_sent(self, phrase: bytes, before: float) -> bool:
        return any(start < before and phrase in text for start, text in self._history)

    def _read_arrivals(self) -> None:
        for run in [each for each in self._unread if each.inbound.sent_all]:
            del self._unread[run]
            inbound = run.inbound
            body = b"".join(chunk.data for chunk in inbound.sent)
            target = [unquote_to_bytes(each.rpartition("=")[2]) for each in re.split("[/?&]", inbound.target)]
            self._brought[run] = _phrases([*target, *_values(body, form=_is_form(inbound))])
            for phrase in self._brought[run]:
                if phrase not in self._bringers:
                    # Under its rarest word, so that few phrases are looked for in any one call.
                    word = min(phrase.split(), key=lambda each: (len(self._by_word.get(each, ())), -len(each)))
                    self._bringers[phrase] = word, set()
                    self._by_word.setdefault(word, set()).add(phrase)
                self._bringers[phrase][1].add(run)


def _arrival(run: CapturedRun) -> float:
    return run.inbound.start


def _is_form(call: CapturedCall) -> bool:
    return "x-www-form-urlencoded" in (header(call.headers, "content-type") or "")


def _values(body: bytes, *, form: bool) -> list[bytes]:
    """The strings of a JSON body, the values of a form, or else the whole text."""
    if len(body) <= _PARSED and (document := parse(body)) is not None:
        return [each.encode("utf-8", "ignore") for each in _strings(document) if len(each) > 2]
    if form:
        return [unquote_to_bytes(each.rpartition(b"=")[2]) for each in _ends(body).split(b"&")]
    return [body]


def _strings(document: object) -> Iterator[str]:
    pending = [document]
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, list | dict):
            # A model's name is in many requests and responses, and is nobody's text.
            pending += [each for name, each in value.items() if name != "model"] if isinstance(value, dict) else value


def _phrases(values: list[bytes]) -> set[bytes]:
    """The first and last words of the first and last values."""
    values = [each for each in values if len(each) >= 8]
    found = set()
    for value in {*values[:_MOST_VALUES], *values[-_MOST_VALUES:]}:
        words = _plain(_ends(value, 512)).split()
        found |= {b" %b " % b" ".join(end) for end in (words[:_PHRASE_WORDS], words[-_PHRASE_WORDS:])}
    return {phrase for phrase in found if _TELLING.fullmatch(phrase)}


def _sent(call: CapturedCall) -> bytes:
    body = _ends(b"".join(chunk.data for chunk in call.sent))
    return _plain(b"%b %b" % (unquote_to_bytes(call.target), unquote_to_bytes(body) if _is_form(call) else body))


def _known_to(run: CapturedRun | None, call: CapturedCall) -> bytes:
    """All that a request had been told when it made `call`."""
    if run is None:
        return b" "
    told = [each.content(_PARSED) for each in run.calls if each.start < call.start]
    inbound = run.inbound
    told += [b"".join(chunk.data for chunk in inbound.sent)[:_PARSED], repr(inbound.headers).encode()]
    return _sent(inbound) + _plain(b" ".join(told))


def _ends(data: bytes, size: int = _READ) -> bytes:
    return data if len(data) <= 2 * size else b"%b %b" % (data[:size], data[-size:])


def _plain(data: bytes) -> bytes:
    """Only the words, so that a text reads the same however JSON has escaped it."""
    if b"\\" in data:
        data = _BACKSLASHES.sub(rb"\\", data)
        if b"\\u" in data:
            text = data.decode("utf-8", "ignore").encode("raw_unicode_escape").decode("raw_unicode_escape", "ignore")
            data = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore").encode()
        data = data.replace(b"\\n", b" ").replace(b"\\r", b" ").replace(b"\\t", b" ")
    return b" %b " % b" ".join(data.translate(_SEPARATORS).split())
