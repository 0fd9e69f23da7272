"""Narrowing learned rules to the requests that showed the noise.

A rule names a field and a shape. Another request may hold a value of that shape there which is no noise, such as a
customer's id. The replays show which: it is the same in all of them.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from retape.learn.proposals import Table
from retape.matching.matcher import Matcher
from retape.matching.rules import IgnoreRule

_MEASUREMENT = re.compile(r"\d+\.\d+\w*")
"""A short duration is often the same by chance."""


def with_exceptions(tables: Sequence[Table], replays: Sequence[Matcher]) -> list[Table]:
    """`tables`, each with the recorded values that it finds and that were the same in all `replays`."""
    received = [
        {
            each.difference.expected: each.difference.received
            for each in replay.report.tolerated
            if _is_text(each.difference.expected)
        }
        for replay in replays
    ]
    last = replays[-1]
    found: list[set[str]] = [set() for _ in tables]
    for entry in last.cassette.entries if tables else ():
        if all(entry.seq in replay.asked for replay in replays):
            for slot in last.keyer.slots(entry.request()).values():
                if isinstance(slot.noise, IgnoreRule) and slot.noise.pattern and slot.noise.table in tables:
                    found[tables.index(slot.noise.table)].add(slot.value)
    last.forget_chats()

    def is_fixed(value: str) -> bool:
        sent = {
            each.get(value) or replay.bindings.as_sent(value) for each, replay in zip(received, replays, strict=True)
        }
        return len(sent) == 1

    narrowed = []
    for table, values in zip(tables, found, strict=True):
        fixed = set(filter(is_fixed, values))
        if "within" in table:
            fixed = {value for value in fixed if not _MEASUREMENT.fullmatch(value)}
        # One of them was seen to vary, or there would be no rule.
        narrowed.append(table | {"except": sorted(fixed)} if fixed and fixed != values else table)
    return narrowed


def _is_text(value: object) -> bool:
    return isinstance(value, str)
