"""Comparing the placeholders of two requests whose keys are equal, in which all the agent's own secrets look alike.

A certain credential may differ. A guessed secret is bound one to one, as an id is, and a change in it is listed.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from retape.jsontext.paths import Steps
from retape.matching.report import Difference, Divergence, Reason
from retape.redaction.names import is_credential_header
from retape.redaction.placeholders import Series, holds_issued, own_placeholders, placeholders
from retape.store.entry import Entry

GUESSED_SECRET = "guessed secret"
"""The rule under which a change is listed."""
RACED_LOGIN = "the token of an equal login that was made at the same time"
MAY_BE_WHY = "The divergence may come of this: "


@dataclass(slots=True)
class SecretComparison:
    pairs: dict[bytes, bytes] = field(default_factory=dict)
    """Each recorded placeholder, and the one that came in its place."""
    guessed: dict[bytes, bytes] = field(default_factory=dict)
    changes: list[Difference] = field(default_factory=list)
    conflicts: list[Difference] = field(default_factory=list)
    """The changes that go against a binding."""


class SecretBindings:
    def __init__(self) -> None:
        self.on_bind: Callable[[Mapping[bytes, bytes]], object] = lambda pairs: None
        self._bound: dict[bytes, bytes] = {}

    def compare(
        self, recorded: Any, received: Any, held: Sequence[tuple[bytes, Series]], ignored: Collection[Steps] = ()
    ) -> SecretComparison:
        """For two normalised forms. `held` are the placeholders in `received`."""
        result = SecretComparison()
        for steps, was, came in _differing_texts(recorded, received, (), ignored):
            olds, news = (own_placeholders(text.encode(errors="replace")) for text in (was, came))
            for (old, series), (new, _) in zip(olds, news, strict=True) if len(olds) == len(news) else ():
                result.pairs[old] = new
                bound = self._bound | result.guessed if series is Series.GUESSED and old != new else None
                if bound is not None and bound.get(old) != new:
                    is_free = old not in bound and new not in bound.values()
                    (result.changes if is_free else result.conflicts).append(
                        Difference(steps, old.decode(), new.decode())
                    )
                    result.guessed.setdefault(old, new)
        moved = set(result.pairs.values())
        same = {each: each for each, series in held if series is Series.GUESSED and each not in moved}
        result.guessed = same | result.guessed
        return result

    def commit(self, comparison: SecretComparison) -> None:
        self._bound = comparison.guessed | self._bound
        if comparison.pairs:
            self.on_bind(comparison.pairs)


def _differing_texts(old: Any, new: Any, steps: Steps, ignored: Collection[Steps]) -> Iterator[tuple[Steps, str, str]]:
    if old == new or steps in ignored:
        return
    if isinstance(old, str) and isinstance(new, str):
        yield steps, old, new
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in (name for name in old if name in new):
            yield from _differing_texts(old[name], new[name], (*steps, name), ignored)
        if old.keys() != new.keys():  # a secret may be a member's name
            yield steps, " ".join(sorted(old.keys() - new.keys())), " ".join(sorted(new.keys() - old.keys()))
    elif isinstance(old, list) and isinstance(new, list):
        for index, (one, other) in enumerate(zip(old, new, strict=False)):
            yield from _differing_texts(one, other, (*steps, index), ignored)


def interchangeable_tokens(entries: Iterable[Entry]) -> dict[bytes, bytes]:
    """For the secrets that equal requests were issued while they overlapped: one of them to stand for all.

    Their callers race for the answers, so which caller holds which token is chance.
    """
    groups: defaultdict[bytes, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.keys.raw].append(entry)
    same: dict[bytes, bytes] = {}
    for group in groups.values():
        latest: dict[object, Entry] = {}
        for entry in sorted(group, key=lambda entry: entry.start) if len(group) > 1 else ():
            caller = tuple(pair for pair in entry.request().headers if is_credential_header(pair[0]))
            earlier = latest.setdefault(caller, entry)
            if earlier is not entry and entry.start < earlier.end:
                for old, new in zip(_issued(earlier), _issued(entry), strict=False):
                    same.setdefault(new, same.setdefault(old, old))
            latest[caller] = max(earlier, entry, key=lambda entry: entry.end)
    return same


def are_interchangeable(header: Difference, same: Mapping[bytes, bytes]) -> bool:
    olds, news = (_issued_in(str(side).encode(errors="replace")) for side in (header.expected, header.received))
    return olds != news and [same.get(old, old) for old in olds] == [same.get(new, new) for new in news]


def _issued(entry: Entry) -> list[bytes]:
    response = entry.response()
    return _issued_in(response.body.read()) if response and not response.body.is_large else []


def _issued_in(data: bytes) -> list[bytes]:
    return [data[start:end] for start, end, series, _ in placeholders(data) if series is Series.ISSUED]


def alteration(seq: int, what: Sequence[str]) -> str:
    return f"redaction altered the answer of step {seq} ({', '.join(what[:3])}), and a replay cannot restore it"


def alterations(altered: Mapping[int, Sequence[str]]) -> str:
    """One warning for all the steps whose answers were altered."""
    (seq, what), *more = sorted(altered.items())
    steps = ", ".join(str(seq) for seq, _ in more[:10]) + "…" * (len(more) > 10)
    return f"{alteration(seq, what)}." + f" The same goes for step{'s' * (len(more) > 1)} {steps}." * bool(more)


def redaction_note(divergence: Divergence, served: Sequence[Entry]) -> str | None:
    """Says so if a divergence may come of an answer that is not what the recorded agent got."""
    altered = [entry for entry in served if entry.added.get("altered")]
    pairs = [(str(each.expected), str(each.received)) for each in divergence.differences]
    # What is computed from an answer, such as a digest or a size, changes only in its digits or keeps its length.
    is_derived = any(len(old) == len(new) or _words(old) == _words(new) for old, new in pairs)
    is_quoted = any(holds_issued(old) != holds_issued(new) for old, new in pairs)
    if altered and (is_derived or is_quoted or divergence.reason in (Reason.UNCONSUMED, Reason.UNEXPECTED)):
        return f"{MAY_BE_WHY}{alteration(altered[-1].seq, altered[-1].added['altered'])}."
    return f"{MAY_BE_WHY}redaction put a placeholder here for a secret that came in an answer." if is_quoted else None


def _words(text: str) -> str:
    return re.sub(r"\w*\d\w*", "", text)
