"""Finding what still looks sensitive in a cassette: all that the widest redaction policy would remove."""

from __future__ import annotations

import functools
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from retape.jsontext.escapes import is_base64_data, to_text
from retape.matching.unpacking import from_base64, opened, text_in_base64
from retape.redaction.placeholders import holds_placeholder
from retape.redaction.policy import Detect, RedactRule
from retape.redaction.redactor import Redactor
from retape.redaction.shapes import library_patterns
from retape.settings.schema import Settings
from retape.store.body import Body
from retape.store.cassette import Cassette
from retape.store.events import Event
from retape.store.history import LONG, History
from retape.store.similarity import common_ends
from retape.store.snapshot import unpack_changes
from retape.terminal import progress

# These have no fixed beginning, so they are too slow, and too often wrong, to apply while recording.
_LOOSE_SHAPES = {
    "cloudant": "Cloudant key",
    "discord": "Discord token",
    "ibm_cloud_iam": "IBM Cloud key",
    "ibm_cos_hmac": "IBM storage key",
    "mailchimp": "Mailchimp key",
    "softlayer": "SoftLayer key",
}
_REMEMBERED_TEXTS, _LONGEST_FINDING = 8, 1000
_ZIP = b"PK\x03\x04"
_BASE64 = re.compile(rb"[\w+/-]{20,}+(?:(?:\\/|(?:\\r)?\\n|\r?\n)[\w+/-]*+)*+")


class Finding(NamedTuple):
    seq: int | None
    part: str
    what: str
    hint: str
    """Enough of the value to recognise it, and no more."""

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def scan(cassette: Cassette, settings: Settings, environ: Mapping[str, str]) -> Iterator[Finding]:
    """Yield each sensitive value once, where it first appears."""
    redactor = replace(settings, redact=(*settings.redact, *_widest_rules()), parent=cassette.header).redactor(
        environ, wary=True
    )
    vault, allowed = redactor.vault, [re.compile(pattern) for pattern in settings.scan_allow]
    # The variables' values are known beforehand, and count only where they turn up.
    unseen = {vault.secrets[value]: (what, value) for what, value in vault.found}
    vault.found.clear()
    vault.on_use = lambda new: vault.found.append(unseen.pop(new)) if new in unseen else None
    for seq, part in _redacting(cassette, redactor):
        for what, value in vault.found:
            text = to_text(value)
            # After a URL's password, the host makes a placeholder look like an address.
            is_gone = not text.strip("*") or ("@" in text and holds_placeholder(value.rpartition(b"@")[0]))
            if not is_gone and not any(pattern.fullmatch(text) for pattern in allowed):
                yield Finding(seq, part, what, _hint(text))
        vault.found.clear()


def _widest_rules() -> Iterator[RedactRule]:
    # Each rule asks about the same text in turn.
    skipped = functools.lru_cache(1)(functools.partial(_skipped, deque[str](maxlen=_REMEMBERED_TEXTS)))
    for detect in Detect:
        yield replace(RedactRule.read({"detect": detect.value, "reason": detect.value}, "scan"), skipped=skipped)
    for plugin, name in _LOOSE_SHAPES.items():
        for pattern in library_patterns(plugin):
            rule = RedactRule.read({"pattern": ".", "reason": name}, "scan")
            yield replace(rule, pattern=pattern, finds_long_word=True, skipped=skipped)


def _skipped(searched: deque[str], text: str) -> int:
    """Base64 is searched only when decoded, and a long text only from near where it departs from an earlier one."""
    if is_base64_data(text):
        return len(text)
    if len(text) < LONG:
        return 0
    same = max((common_ends(text, earlier)[0] for earlier in searched), default=0)
    searched.append(text)
    return text.rfind("\n", 0, max(same - _LONGEST_FINDING, 0)) + 1


def _redacting(cassette: Cassette, redactor: Redactor) -> Iterator[tuple[int | None, str]]:
    """Passes each part of the cassette through `redactor`, and names it when done."""
    history = History[bool]()
    for event in progress(cassette.events(), f"scanning {cassette.name}", len(cassette.entries)):
        yield from ((event.seq, part) for part in _redacting_event(event, redactor, history))
    header = cassette.header
    for text in (*header.labels.values(), header.parent.reason if header.parent else ""):
        redactor.text(text)
    yield None, "header"
    redactor.command(cassette.seal.command if cassette.seal else [])
    yield None, "command"
    for change in unpack_changes(cassette.seal.files) if cassette.seal else ():
        for state in filter(None, (change.before, change.after)):
            redactor.file(state.content or b"")
        redactor.text(change.path)
    yield None, "files"
    for mark in cassette.marks:
        redactor.text(f"{mark.reason}\n{mark.data}")
    yield None, "marks"


def _redacting_event(event: Event, redactor: Redactor, history: History[bool]) -> Iterator[str]:
    data = _read(event.request.body)
    redactor.request(replace(event.request, body=Body.of(data)) if data else event.request)
    for text in _unseen(data, history):
        _look_inside(text, redactor)
    yield "request"
    if event.response is not None:
        redactor.response(event.response)
        _look_inside(_read(event.response.body), redactor)
    redactor.text(event.detail)
    yield "response"
    conversation = redactor.conversation()
    for message in event.messages:
        conversation.feed(message)
    conversation.finish()
    yield "messages"


def _read(body: Body) -> bytes:
    return b"" if body.is_large else body.read()


def _unseen(request: bytes, history: History[bool]) -> Iterator[bytes]:
    """All of a request but the messages that earlier ones had."""
    split = history.split(request)
    yield split.outline if split else request
    for item in [item for each in split.lists for item in each.items if not item.note] if split else ():
        item.note = True
        yield item.raw


def _look_inside(data: bytes, redactor: Redactor) -> None:
    """Search what redaction does not open: ZIP archives, and base64 that holds no secret which is known already."""
    if (start := data.find(_ZIP)) >= 0:  # perhaps a part of a multipart body
        opened(data[start:], redactor.file)
    for run in _BASE64.finditer(data):
        letters = run[0].replace(rb"\r", b"").replace(rb"\n", b"").replace(b"\\", b"").decode()
        if letters.startswith("UEsDB"):
            opened(from_base64(letters) or b"", redactor.file)
        elif text := text_in_base64(letters):
            redactor.file(text.encode())


def _hint(text: str) -> str:
    shown = min(len(text) // 5, 4)
    return f"{text[:shown]}… ({len(text)} characters)"
