"""What the unfinished updates of one cassette leave for the next try, in RETAPE_HOME.

Each try writes two cassettes, redacted and encrypted as any other. `N.tape` is its run. `N.sent.tape` has each
tool call from before it is sent, so that one which a killed try never saw answered is known too.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from retape.errors import CassetteError
from retape.home import home
from retape.regression.lineage import is_saved_miss
from retape.store.access import Access
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Ending, Kind, Source
from retape.store.reader import open_cassette

_SENT = ".sent.tape"
_NEVER_ARRIVED = (Ending.DNS, Ending.REFUSED, Ending.UNREACHABLE, Ending.TLS)
_TURNED_AWAY = (401, 402, 403, 407, 429)
_SHORTEST = 64
"""A shorter file was killed before it had a header."""


class Drafts:
    def __init__(self, cassette: Cassette, access: Access) -> None:
        place = cassette.name if "://" in cassette.name else os.path.realpath(cassette.name)
        key = hashlib.sha256(os.fsencode(place) + cassette.digest.encode()).hexdigest()[:16]
        self.folder = home() / "updates" / key
        self._earlier = sorted(self.folder.glob("*.tape"), reverse=True)
        self._access = replace(access, trust=())
        self.run = self.folder / f"{time.time_ns()}-{os.getpid()}.tape"
        self.sent = self.run.with_suffix(_SENT)

    def answers(self, *, of_models: bool) -> Iterator[Cassette]:
        """The live answers of each earlier try that are worth having, the latest try first."""
        for draft in self._open(sent=False):
            cut_short = {entry.within for entry in draft.entries if is_saved_miss(entry)}
            entries = [
                entry
                for entry in draft.entries
                if entry.source is Source.LIVE and entry.seq not in cut_short and _is_final(entry)
                if of_models or entry.kind is not Kind.MODEL
            ]
            if entries:
                yield replace(draft, entries=entries)

    def unanswered(self) -> Iterator[Cassette]:
        """The tool calls that earlier tries sent, and did not see answered."""
        for journal in self._open(sent=True):
            if entries := [entry for entry in journal.entries if entry.ending is Ending.INTERRUPTED]:
                yield replace(journal, entries=entries)

    def remove(self, *, earlier: bool) -> None:
        for path in (self.run, self.sent, *(self._earlier if earlier else ())):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def _open(self, *, sent: bool) -> Iterator[Cassette]:
        for path in self._earlier:
            if path.name.endswith(_SENT) == sent and _size(path) >= _SHORTEST:
                try:
                    yield open_cassette(str(path), self._access)
                except CassetteError as error:
                    raise CassetteError(
                        f"cannot tell what an earlier update has sent: {error}\n  To forget it, delete {self.folder}"
                    ) from None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _is_final(entry: Entry) -> bool:
    """Whether to use this answer, where asking again would cost money or repeat an effect."""
    response = entry.response()
    if entry.kind is Kind.MODEL:
        return response is not None and response.status < 400 and entry.ending is Ending.COMPLETE
    if response is None:
        return entry.ending not in (*_NEVER_ARRIVED, Ending.ABANDONED, Ending.INTERRUPTED)
    return response.status not in _TURNED_AWAY and entry.ending is not Ending.INTERRUPTED
