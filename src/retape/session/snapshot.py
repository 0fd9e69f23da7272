"""A run's changed files on their way into a cassette, and the secrets in them on their way back."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence

from retape.redaction.placeholders import without_credentials
from retape.redaction.redactor import Redactor
from retape.store.snapshot import MOST_FILES, TOTAL_SIZE, FileChange, FileState, FileType, pack_changes
from retape.terminal import plural

_PATH_ROOM = 2 << 20
_ALIGNED_LINES = 20_000


def kept_changes(
    changes: Sequence[FileChange], redactor: Redactor, warn: Callable[[str], None], *, snapshot: bool
) -> bytes:
    """Redacted, cut to the limits, and packed. What a replay must rewind comes before what is only shown."""
    names = "\n".join(change.path for change in changes)
    if redactor.text(names) != names:
        changes = [change._replace(path=redactor.text(change.path)) for change in changes]
    kept, length = [], 0
    for change in sorted(changes, key=lambda each: each.before is None and each.is_output)[:MOST_FILES]:
        if (length := length + len(change.path.encode(errors="replace"))) <= _PATH_ROOM:
            kept.append(change)
    if not snapshot:
        return pack_changes(FileChange(area, path, _bare(before), _bare(after)) for area, path, before, after in kept)
    if len(kept) < len(changes):
        warn(f"the run changed {len(changes):,} files, and the snapshot has only {len(kept):,} of them.")
    room = TOTAL_SIZE

    def fitted(state: FileState | None, path: str) -> FileState | None:
        nonlocal room
        if state is None or state.content is None:
            return state
        state = redacted(state, path, redactor) if state.size <= room else state._replace(content=None)
        if len(state.content or b"") > room:
            return state._replace(content=None)
        room -= len(state.content or b"")
        return state

    kept.sort(key=lambda change: change.before.size if change.before else 0)
    befores = [fitted(change.before, change.path) for change in kept]
    afters = [fitted(change.after if change.is_output else _bare(change.after), change.path) for change in kept]
    kept = [FileChange(each.area, each.path, old, new) for each, old, new in zip(kept, befores, afters, strict=True)]
    if lost := [change.name for change in kept if not can_rewind(change) and change.is_output]:
        warn(
            f"the snapshot lacks the earlier content of {plural(len(lost), 'file')} ({', '.join(lost[:3])}), which "
            "replay will find as they are then. It keeps no credential files, and none past its size limits."
        )
    return pack_changes(sorted(kept, key=lambda change: (change.area, change.path)))


def can_rewind(change: FileChange) -> bool:
    return change.before is None or change.before.type is FileType.FOLDER or change.before.content is not None


def redacted(state: FileState, path: str, redactor: Redactor) -> FileState:
    """A binary file whose length would change is left out, since its format would not survive that."""
    if not (content := state.content):
        return state
    binary = b"\0" in content
    new = redactor.file(content)
    if new == content:
        return state
    return state._replace(content=None if binary and len(new) != len(content) else new, redacted=True)


def with_secrets_from(today: bytes, today_redacted: bytes, kept: bytes) -> bytes:
    """`kept`, with each redacted line as today's file really has it.

    A placeholder in a rewound file would show in `git diff`, and could fail a test. The checkout still has the secret,
    unless the run removed it.
    """
    if without_credentials(today_redacted) == without_credentials(kept):
        return today
    if b"\0" in kept:
        return kept
    real, masked, lines = (text.splitlines(keepends=True) for text in (today, today_redacted, kept))
    if len(real) == len(masked):
        pairs = [([old], [new]) for old, new in zip(masked, real, strict=True) if old != new]
    else:
        blocks = difflib.SequenceMatcher(None, masked[:_ALIGNED_LINES], real[:_ALIGNED_LINES]).get_opcodes()
        pairs = [(masked[a:b], real[c:d]) for tag, a, b, c, d in blocks if tag == "replace"]
    keys, start = [without_credentials(line) for line in lines], 0
    for old_lines, new_lines in pairs:
        sought = [without_credentials(line) for line in old_lines]
        # Lines that differ only in their secrets are paired in order.
        places = (*range(start, len(keys)), *range(start))
        at = next((at for at in places if keys[at] == sought[0] and keys[at : at + len(sought)] == sought), None)
        if at is not None:
            lines[at : at + len(sought)] = keys[at : at + len(sought)] = new_lines
            start = at
    return b"".join(lines)


def _bare(state: FileState | None) -> FileState | None:
    return state and FileState(state.type, size=state.size)
