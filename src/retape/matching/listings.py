"""Sorts the lists of files in a tool's output.

`find` and `grep -r` follow the order of a folder's entries, which is another on each disk. ripgrep follows its threads.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from retape.matching.rules import TOOL_RESULT, IgnoreRule

FILE_ORDER = "order of the files that a tool lists"
"""The reason of the built-in rules."""
MASKED = "\ufffc"
"""Stands in the text for a value that is noise, such as the working folder."""

# These are compiled when they are first used. Every replay loads this module, and few need them.
_BREAK = r"(?:\n|\\n)"
_REST = rf"(?:(?!\\n)[^\n]){{0,1000}}+(?={_BREAK}|\Z)"
_PATH = rf"[\w@.+/{MASKED}-]++"
# A path alone; with one match, as in `grep -n`; or above all its matches, as in opencode.
_ENTRY = rf"""({_PATH})(?::\d+:{_REST}|:(?:{_BREAK}+  Line \d+:{_REST})++|(?={_BREAK}|["<]|\Z))"""
_LISTING = rf"""(?:^|(?<=\\n)|(?<=[\n">])){_ENTRY}(?:{_BREAK}++{_ENTRY})++"""
_GAP = f"{_BREAK}*"
_FILE = rf"[A-Za-z.{MASKED}]\w*/|\.[A-Za-z]\w*$"


def order_rule(search: bytes) -> IgnoreRule:
    """For the requests that hold `search`. Elsewhere a list of files is more likely a ranking, whose order counts."""
    # No pattern can express a permutation, so this one matches nothing, and the masker sorts.
    table = {"within": TOOL_RESULT, "pattern": r"\A(?!)", "bind": False, "reason": FILE_ORDER}
    return replace(IgnoreRule.read(table, "a built-in rule"), needle=search, hint=re.compile(_BREAK), sorts_files=True)


def listings(text: str) -> Iterator[list[re.Match[str]]]:
    """The entries of each list. Group 1 of an entry is its path. A list of words or numbers is not one of files."""
    for listing in re.finditer(_LISTING, text):
        entries, place = [], listing.start()
        while place < listing.end() and (entry := re.compile(_ENTRY).match(text, place)):
            entries.append(entry)
            place = gap.end() if (gap := re.compile(_GAP).match(text, entry.end())) else entry.end()
        if 2 * sum(re.search(_FILE, each[1]) is not None for each in entries) >= len(entries):
            yield entries


def sorted_spans(text: str, found: list[list[re.Match[str]]]) -> list[tuple[int, int]]:
    """The spans of `text` that spell it with these lists sorted. The matches in one file keep their order."""
    spans, place = [], 0
    for entries in found:
        for entry, moved in zip(entries, sorted(entries, key=lambda each: each[1]), strict=True):
            spans += [(place, entry.start()), moved.span()]
            place = entry.end()
    return [*spans, (place, len(text))]


def with_sorted_listings(text: str) -> str:
    return "".join(text[start:end] for start, end in sorted_spans(text, [*listings(text)]))
