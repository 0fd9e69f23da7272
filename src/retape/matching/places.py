"""Where a run took place: its folders, user and machine. A replay elsewhere has other names for the same things."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import quote

from retape.matching.rules import IgnoreRule
from retape.store.events import Response

_COMMON_NAMES = frozenset(
    ("admin", "agent", "assistant", "build", "default", "developer", "docker", "guest", "home", "localhost", "model",
     "node", "python", "root", "runner", "sandbox", "server", "system", "test", "tool", "ubuntu", "user", "worker")
)  # fmt: skip
"""Users and hosts with these names cannot be told from ordinary words in an answer."""


class Places:
    def __init__(self, recorded: Mapping[str, str], current: Mapping[str, str]) -> None:
        """Each maps what a name is, such as "working folder", to the name."""
        self.pairs: dict[tuple[str, str], str] = {}
        """What each old and new name is, in each spelling."""
        for label, old in recorded.items():
            new = current.get(label, "")
            if isinstance(old, str) and old != new and min(len(old), len(new)) > 1:
                for pair in zip(_spellings(old), _spellings(new), strict=True):
                    self.pairs.setdefault(pair, label)
                if label == "working folder":
                    for pair in zip(_state_folders(old), _state_folders(new), strict=True):
                        if pair[0] != pair[1]:
                            self.pairs.setdefault(pair, "a folder that is named after the working folder")
        for pair in zip(_settings_folders(recorded), _settings_folders(current), strict=False):
            if pair[0] != pair[1]:
                self.pairs.setdefault(pair, "a folder of HOME, from the working folder")
        self._unseen = {pair for pair in self.pairs if len(re.findall(r"[/\\]\w", pair[0])) > 1}
        """Folders that no answer has named yet. One such as /app or /tmp could be anybody's."""

    def folders_in(self, response: Response) -> Iterator[tuple[str, str]]:
        """The old and new names of the folders that this answer is the first to name."""
        if self._unseen and not response.body.is_large:
            data = response.body.read()
            for pair in [pair for pair in self._unseen if pair[0].encode(errors="replace") in data]:
                self._unseen.remove(pair)
                yield pair

    def are_named_in(self, text: bytes) -> bool:
        """Whether canonical JSON may hold one of the new names."""
        return any(json.dumps(new, ensure_ascii=False)[1:-1].encode(errors="replace") in text for _, new in self.pairs)

    def rules(self) -> list[IgnoreRule]:
        """Finds the old and the new names alike, since either may also stand in both runs as a mere word."""
        names = sorted({name for pair in self.pairs for name in pair}, key=lambda name: (-len(name), name))
        if not names:
            return []
        # After an escape such as \n or %2F, a name starts a word although a letter precedes it.
        start = r"(?:(?<![\w.])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
        any_name = "|".join(map(re.escape, names))
        table = {"pattern": rf"{start}(?:{any_name})(?!\w)", "reason": "place"}
        return [replace(IgnoreRule.read(table, "the run's places", pairs=self.pairs), hint=re.compile(any_name))]


def is_distinctive(name: str) -> bool:
    """Whether the name can be replaced wherever an answer has it."""
    return len(name) > 3 and name.lower() not in _COMMON_NAMES


def _state_folders(project: str) -> tuple[str, ...]:
    """Where coding agents keep their notes on a project: by its whole path, as Claude Code does, or by its name.

    The name is bound only with what precedes it, since a package or a URL may have the same one.
    """
    name = re.sub(r"[^a-z0-9]+", "-", re.split(r"[/\\]", project)[-1].lower()).strip("-")
    return f"projects/{re.sub(r'[^A-Za-z0-9]', '-', project)}", f".gemini/tmp/{name}"


def _settings_folders(places: Mapping[str, str]) -> list[str]:
    """The relative paths by which coding agents name the files of instructions that they keep in HOME.

    A bare `..` is not bound, since it stands for other folders too.
    """
    home, work = places.get("HOME"), places.get("working folder")
    if not (isinstance(home, str) and isinstance(work, str) and home.startswith("/") and work.startswith("/")):
        return []
    return [posixpath.relpath(f"{home}/{name}", work) for name in (".gemini", ".qwen")]


def _spellings(name: str) -> tuple[str, ...]:
    """As it is; in JSON text; with forward slashes; in a URL; as one value in a URL."""
    slashed = name.replace("\\", "/")
    encoded = slashed.encode(errors="replace")
    return name, json.dumps(name)[1:-1], slashed, quote(encoded, safe="/:"), quote(encoded, safe="")
