"""Every place in which two texts differ, word by word."""

from __future__ import annotations

import re
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein, Postfix, Prefix

_TOKEN = re.compile(r"\w+|\s|.", re.DOTALL)
_MOST_TOKENS = 100_000
"""Longer texts are compared by lines, as the time grows by the square."""


class Stretch(NamedTuple):
    """Text that both sides have, and then what each has in its own way."""

    same: str
    old: str
    new: str


def stretches(old: str, new: str) -> list[Stretch]:
    """Joined up, they give both texts whole. Only the last may have no change."""
    # The lines that both begin and end with need no comparing by words.
    head = old[: old.rfind("\n", 0, Prefix.similarity(old, new)) + 1]
    old, new = old[len(head) :], new[len(head) :]
    tail = "".join(old[len(old) - Postfix.similarity(old, new) :].partition("\n")[1:])
    old, new = old.removesuffix(tail), new.removesuffix(tail)
    ours, theirs = _TOKEN.findall(old), _TOKEN.findall(new)
    if max(len(ours), len(theirs)) > _MOST_TOKENS:
        ours, theirs = old.splitlines(keepends=True), new.splitlines(keepends=True)
    found: list[tuple[str, list[str], list[str]]] = []
    same = head
    for tag, start, end, other_start, other_end in Levenshtein.opcodes(ours, theirs).as_list():
        was, now = "".join(ours[start:end]), "".join(theirs[other_start:other_end])
        if tag == "equal":
            same += was
            continue
        # A space between two changed words belongs to the change.
        if found and same in ("", " "):
            found[-1][1].append(same + was)
            found[-1][2].append(same + now)
        else:
            found.append((same, [was], [now]))
        same = ""
    same += tail
    changed = [Stretch(before, "".join(gone), "".join(come)) for before, gone, come in found]
    return [*changed, Stretch(same, "", "")] if same else changed
