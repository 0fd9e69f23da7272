"""Gives a command the files, clock and hash seed of its recording, and reports what it did to the files."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from retape.errors import SettingsError
from retape.home import home
from retape.proxy.authority import Authority
from retape.redaction.placeholders import without_credentials
from retape.runner.recorded_folder import needed_folder, project_alias
from retape.sandbox.areas import Areas, ancestors, is_credential_file, is_disposable, is_within
from retape.sandbox.covers import FilesSpec, Rewound
from retape.sandbox.file_log import read_state, with_content
from retape.sandbox.process import Surrounded
from retape.session.credentials import stand_in_files
from retape.session.replay_plan import ReplayPlan
from retape.session.snapshot import can_rewind, redacted, with_secrets_from
from retape.session.spec import SessionSpec
from retape.settings.loading import FILE_NAME
from retape.settings.schema import Clock, Files
from retape.store.snapshot import Area, FileChange, FileState, FileType, is_generated, outputs, unpack_changes

_SEED = "PYTHONHASHSEED"
_SEEDS = 1 << 32
_NOTICEABLE_AGE = 600
"""Seconds. A replay straight after its recording hardly misses the recorded clock."""


def seeded(spec: SessionSpec) -> SessionSpec:
    """With a hash seed that a recording can keep. It is as random as the one that Python would have picked."""
    if spec.environ.get(_SEED, "").isdecimal():
        return spec
    return replace(spec, environ={**spec.environ, _SEED: str(1 + int.from_bytes(os.urandom(4)) % (_SEEDS - 1))})


def watched_files(spec: SessionSpec, cassette: str) -> FilesSpec:
    """`cassette` is the file that is being written."""
    return FilesSpec(_areas(spec, cassette), watch=True, contents=spec.settings.snapshot)


class Restoration:
    def __init__(self, plan: ReplayPlan, save_to: str | None = None) -> None:
        """Saving files implies throwing the real writes away."""
        self._plan = plan
        settings, header, seal = plan.settings, plan.cassette.header, plan.cassette.seal
        if save_to is not None and settings.files is Files.REAL:
            raise SettingsError("--save-files keeps what would be thrown away, and `files` is real. Drop one of them.")
        self.has_snapshot = seal is not None and seal.snapshot
        self.recorded = unpack_changes(seal.files) if seal else []
        self.discards = settings.files is Files.DISCARD or (
            settings.files is None and (self.has_snapshot or save_to is not None)
        )
        self.warnings: list[str] = []
        self.left: list[FileChange] = []
        """The recording's changes that this replay's agent can still see."""
        self.variables = plan.clock.take_zone(plan.spec.environ)
        if header.hash_seed is not None and 0 <= header.hash_seed < _SEEDS:
            self.variables[_SEED] = str(header.hash_seed)
        self.clock = header.time if plan.clock.wanted else None
        self.files: FilesSpec | None = None
        self._cover: str | None = None
        self._rewound: dict[str, FileChange] = {}
        self.lacked_folder = needed_folder(plan)
        """The recorded working folder, if the command needs that path and does not get it."""
        if settings.files is Files.REAL or not (self.recorded or self.discards or self.lacked_folder):
            self.left = self.recorded
            return
        writable = [_real_pattern(os.path.join(plan.spec.cwd or "", each)) for each in settings.writable]
        areas = _areas(plan.spec)
        alias = self.lacked_folder and project_alias(self.lacked_folder, areas)
        files = FilesSpec(areas, discard=self.discards, writable=writable, alias=alias)
        self.files = replace(files, rewound=self._rewind(files), save_to=save_to and os.path.realpath(save_to))

    def started(self, surroundings: Surrounded, authority: Authority) -> None:
        """Tell the plan what the command was really given. Call it before the session is made."""
        plan, arranged = self._plan, surroundings.arranged
        self._cover = arranged.cover
        if arranged.cover is None:
            self.left = self.recorded
        if arranged.has_alias:
            self.lacked_folder = None
        plan.places = {label: _moved(place, arranged.moved) for label, place in plan.places.items()}
        if arranged.clock_offset is not None:
            plan.clock.moved(arranged.clock_offset, surroundings.move_clock)
            authority.clock_offset = arranged.clock_offset
        elif self.clock is not None:
            plan.clock.refused = arranged.clock_refused
            if plan.settings.clock is Clock.RECORDED or time.time() - self.clock > _NOTICEABLE_AGE:
                self.warnings.append(
                    f"the command sees the real time, not the recorded one: {arranged.clock_refused}. "
                    "The expiries of cookies and tokens are moved forward instead."
                )

    def to_json(self, changes: Sequence[FileChange]) -> dict[str, Any]:
        """The report's `files`. `changes` are this replay's."""
        text, changes = self._plan.redactor.text, outputs(changes)
        names = "\n".join(change.name for change in changes)
        has_secret = text(names) != names
        recorded = {change.name: change for change in outputs(self.recorded)} if self.has_snapshot else {}
        listed = [change.to_json() for change in changes]
        for change, row in zip(changes, listed, strict=True):
            row["asRecorded"] = self._is_same(change, recorded.pop(row["path"], None))
            if has_secret:
                row["path"] = text(row["path"])
        hidden = (change for change in self._rewound.values() if self._cover and change.area is not Area.WORK)
        return {
            "mode": Files.DISCARD if self.discards else Files.REAL,
            "cover": self._cover,
            "hidden": [change.name for change in hidden if change.before is None],
            "changes": listed if self.discards else None,
            "notRepeated": list(recorded) if self.discards else [],
        }

    def _is_same(self, change: FileChange, recorded: FileChange | None) -> bool | None:
        """None if the cassette cannot tell."""
        if not self.has_snapshot or recorded is None:
            return False if self.has_snapshot else None
        if change.after is None or recorded.after is None:
            return change.after is recorded.after
        if change.after.content is None or recorded.after.content is None:
            return None if change.after.size == recorded.after.size else False
        return self._holds(change.after, recorded.after, change.path)

    def _holds(self, today: FileState, kept: FileState, path: str) -> bool:
        if today.content == kept.content:
            return True
        content = redacted(today, path, self._plan.redactor).content if kept.redacted else today.content
        return without_credentials(content or b"") == without_credentials(kept.content or b"")

    def _rewind(self, files: FilesSpec) -> dict[str, FileState | None]:
        rewound: dict[str, FileState | None] = {}
        restores, areas, edited = self.has_snapshot and self.discards, files.areas, []
        hidden: set[tuple[Area, str]] = set()
        for change in self.recorded:
            if (change.area, change.path.rpartition("/")[0]) in hidden:  # Its folder takes it along.
                hidden.add((change.area, change.path))
                continue
            hides = change.before is None or is_disposable(change.area, change.path)
            if not restores and (change.area is Area.WORK or not hides):
                self.left.append(change)
                continue
            path = areas.resolve(change.area, change.path)
            if path is None or files.is_writable(path) or not (restores or areas.is_cache(path)):
                self.left.append(change)
            elif hides:
                if change.before is None or not change.is_folder:
                    rewound[path], self._rewound[path] = None, change
                    hidden.add((change.area, change.path))
            elif can_rewind(change) and not is_credential_file(path) and "/.git/hooks" not in path:
                assert change.before is not None
                today = read_state(path)
                today = today and with_content(today, path)
                rewound[path], self._rewound[path] = self._with_secrets(change.before, today, change.path), change
                if change.is_output and self._was_edited(change, today):
                    edited.append(change.name)
            else:
                self.left.append(change)
        if edited:
            self.warnings.append(
                f"{', '.join(edited[:3])}{' and others' * (len(edited) > 3)} changed after the recording, but replay "
                "uses the snapshot's version. To run against today's: --files real"
            )
        settings_file = os.path.join(areas.roots[Area.WORK], FILE_NAME)
        if rewound.get(settings_file, ...) is None and _is_tracked(FILE_NAME, areas.project, rewound):
            del rewound[settings_file]  # or git would report it as deleted
        return _consistent(self._stand_ins(areas) | rewound, files)

    def _stand_ins(self, areas: Areas) -> dict[str, FileState | None]:
        """Only a throw-away copy of the project can hold them."""
        cassette, found = self._plan.cassette, dict[str, FileState | None]()
        credentials = cassette.seal.credentials if cassette.seal and self.discards else []
        for name, text in stand_in_files(credentials, self._plan.spec).items():
            if path := areas.resolve(Area.WORK, name):
                found[path] = FileState(FileType.FILE, 0o644, time.time_ns(), len(text), text)
        return found

    def _was_edited(self, change: FileChange, today: FileState | None) -> bool:
        kept = [state for state in (change.before, change.after) if state is not None]
        if today is None or today.content is None or any(state.content is None for state in kept):
            return False
        return not any(self._holds(today, state, change.path) for state in kept)

    def _with_secrets(self, kept: FileState, today: FileState | None, path: str) -> FileState:
        if not (kept.redacted and kept.content and today and today.content and today.type is kept.type):
            return kept
        masked = redacted(today, path, self._plan.redactor).content or b""
        return kept._replace(content=with_secrets_from(today.content, masked, kept.content))


def _consistent(rewound: dict[str, FileState | None], files: FilesSpec) -> dict[str, FileState | None]:
    """Without what is below a file or a hidden path, and without links through which a write could leave the copy."""
    closed = {path for path, state in rewound.items() if state is None or state.type is not FileType.FOLDER}
    links = {path for path, state in rewound.items() if state and state.type is FileType.LINK}
    return {
        path: state
        for path, state in rewound.items()
        if closed.isdisjoint(ancestors(path)) and (path not in links or _stays_inside(path, state, links, files))
    }


def _is_tracked(name: str, project: str, rewound: Rewound) -> bool:
    """Whether git's index, as the agent will find it, lists a file of this name."""
    path = os.path.join(project, ".git", "index")
    index = rewound[path] if path in rewound else (today := read_state(path)) and with_content(today, path)
    return index is not None and f"{name}\0".encode() in (index.content or b"")


def _stays_inside(path: str, link: FileState | None, links: set[str], files: FilesSpec) -> bool:
    target, project = os.fsdecode(link.content or b"") if link else "", files.areas.project
    if not target or "\0" in target or os.path.isabs(target) or os.path.normpath(target) != target.rstrip("/"):
        return False
    end = os.path.normpath(os.path.join(os.path.dirname(path), target))
    if not links.isdisjoint((end, *ancestors(end))) or os.path.realpath(end) != end:
        return False
    inside = is_within(path, project) and is_within(end, project) and os.pardir not in os.path.relpath(end, project)
    return inside and not (files.is_writable(end) or is_generated(end[len(project) :]) or "venv" in end[len(project) :])


def _areas(spec: SessionSpec, cassette: str = "") -> Areas:
    return Areas(spec.cwd, spec.environ, [str(home())], cassette)


def _real_pattern(pattern: str) -> str:
    return os.path.realpath(os.path.expanduser(pattern))


def _moved(place: str, copies: dict[str, str]) -> str:
    real = os.path.realpath(place) if os.path.isabs(place) else ""
    root = max((root for root in copies if is_within(real, root)), key=len, default=None)
    return place if root is None else copies[root] + real[len(root) :]
