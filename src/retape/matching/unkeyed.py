"""A chat's recorded requests whose keys must be derived anew, each of which waits until a request might be it.

To read all of a long chat at once would hold up one request for seconds, and is wasted if the run ends at a miss.
"""

from __future__ import annotations

from retape.jsontext.values import array
from retape.matching.keys import Keyer
from retape.matching.normalise import Form
from retape.store.entry import Entry
from retape.store.history import Names, list_names
from retape.store.items import JoinedBody


class Unkeyed:
    """Masking keeps the length of a list, so only a request with as many messages can have an event's shape."""

    def __init__(self) -> None:
        self.numbers: set[int] = set()
        self._by_length: dict[Names, dict[int, list[Entry]]] = {}

    def add(self, entry: Entry, keyer: Keyer) -> bool:
        """False if the event has no list to be known by, and so cannot wait."""
        body = (request := entry.request()).body
        if not isinstance(body, JoinedBody) or not (names := list_names(body.around)):
            return False
        # A name that is a path may be another in the replay.
        lists = [
            (len(items), steps)
            for items, steps in zip(body.lists, names, strict=True)
            if all(map(str.isidentifier, steps)) and not keyer.may_ignore(request, steps)
        ]
        if not lists:
            return False
        length, steps = max(lists)
        self._by_length.setdefault(steps, {}).setdefault(length, []).append(entry)
        self.numbers.add(entry.seq)
        return True

    def take_like(self, form: Form) -> list[Entry]:
        """Remove and return all the events that a request with this form might match."""
        found: list[Entry] = []
        for steps, entries in self._by_length.items():
            # Invalid JSON is stored by its items too, but is compared as text.
            for length in [len(array(form["body"], *steps))] if form["format"] in ("json", "none") else [*entries]:
                found += entries.pop(length, ())
        self.numbers -= {entry.seq for entry in found}
        return found
