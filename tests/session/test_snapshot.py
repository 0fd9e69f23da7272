"""What a cassette keeps of changed files, and what it refuses to read."""

import pytest

from retape.errors import CassetteError
from retape.redaction.redactor import Redactor
from retape.session.snapshot import kept_changes, redacted, with_secrets_from
from retape.store.snapshot import LARGEST_FILE, Area, FileChange, FileState, FileType, pack_changes, unpack_changes

KEY, OTHER = (b"sk-proj-" + part * 5 for part in (b"Zx81Lq0Vb7", b"Hn42Pw9Tc3"))


def file(content):
    return FileState(FileType.FILE, size=len(content), content=content)


def kept(*changes, snapshot=True):
    warnings = []
    return unpack_changes(kept_changes(changes, Redactor([], {}), warnings.append, snapshot=snapshot)), warnings


def test_secrets_leave_a_file_and_come_back_from_the_checkout():
    before = b'key = "%s"\nkey = "%s"\nx = 1\n' % (KEY, OTHER)
    today = b"# fixed\n" + before.replace(b"x = 1", b"x = 2")
    [change], _ = kept(FileChange(Area.WORK, "app.py", file(before), file(today)))
    assert KEY not in change.before.content + change.after.content
    masked = redacted(file(today), "app.py", Redactor([], {})).content
    assert with_secrets_from(today, masked, change.before.content) == before


def test_a_binary_file_keeps_its_length_or_is_left_out():
    content = b"SQLite format 3\0\0\0 " + KEY + b" \0\0"
    state = redacted(file(content), "memory.db", Redactor([], {}))
    assert state.content is None or (KEY not in state.content and len(state.content) == len(content))


def test_without_a_snapshot_only_paths_are_kept():
    [change], _ = kept(FileChange(Area.WORK, "notes", file(b"old"), file(b"new")), snapshot=False)
    assert (change.path, change.before.content, change.after.content) == ("notes", None, None)


@pytest.mark.slow
def test_past_the_total_size_the_largest_file_is_left_out_and_named():
    sizes = {"huge": LARGEST_FILE, "large": LARGEST_FILE - 10, "small": 10}
    changes, warnings = kept(*(FileChange(Area.WORK, name, file(b"\0" * size), None) for name, size in sizes.items()))
    assert [change.path for change in changes if change.before.content is None] == ["huge"]
    assert "(huge)" in warnings[0]


@pytest.mark.parametrize("path", ["/etc/passwd", "a/../../b", "a//b", ".", "..", "", "a\0b", "../a"])
def test_a_path_that_leaves_its_area_is_damage(path):
    with pytest.raises(CassetteError, match="list of files"):
        unpack_changes(pack_changes([FileChange(Area.HOME, path, None, None)]))
