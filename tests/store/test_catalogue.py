import time

import pytest

from retape.store.access import Access
from retape.store.marks import add_mark
from retape.store.metadata import HOLD, INVALIDATE
from support.tapes import event, unseal, write


@pytest.fixture
def library(tmp_path, keys):
    gpt, claude = [event(1, model="gpt-5-mini"), event(2)], [event(1, model="claude-x")]
    write(tmp_path / "a.tape", gpt, labels={"prompt": "v7", "note": "\x1b[31m\nred"}, expires=1e9, time=0.0)
    write(tmp_path / "deep/b.tape", claude, exit_code=3, labels={"prompt": "v8"}, expires=time.time() + 86400)
    unseal(write(tmp_path / "c.tape", gpt))
    write(tmp_path / "d.tape", gpt, Access(keys.recorder, (keys.reader_public,)), labels={"prompt": "v7"})
    (tmp_path / "e.tape").write_text("version https://git-lfs.github.com/spec/v1")
    add_mark(str(tmp_path / "d.tape"), HOLD, "evidence")
    add_mark(str(tmp_path / "deep/b.tape"), INVALIDATE, "stale")


def test_ls_gives_a_line_for_each_cassette_even_one_it_cannot_open(retape, library):
    done = retape("ls", expect=0)
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert rows[1] == r"a.tape 1970-01-01 00:00 2 ok gpt-5-mini prompt=v7,note=\x1b[31m\nred 2001-09-09 expired"
    assert "unsealed" in rows[2] and rows[3].endswith("- locked - - - held,signed,encrypted")
    assert "failed (3)" in rows[4] and rows[5] == "e.tape - - unreadable - - - -" and "git lfs pull" in done.stderr


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("--label prompt=v7", "a"),
        ("--label prompt --outcome failed --outcome unsealed", "deep/b"),
        ("--model gpt-5*", "a c"),
        ("--expired", "a"),
        ("--expires-within 2d", "a deep/b"),
        ("--held", "d"),
        ("--invalidated", "deep/b"),
    ],
)
@pytest.mark.slow
def test_filters(printed, library, flags, names):
    assert [each["cassette"][:-5] for each in printed("ls", *flags.split())["cassettes"]] == names.split()


def test_an_encrypted_cassette_is_searched_with_an_identity_and_owned_up_to_without(retape, printed, library, keys):
    assert "1 encrypted cassette could not be searched" in retape("ls", "--model", "none").stderr
    [found] = printed("ls", "d.tape", "--label", "prompt=v7", "--identity", keys.reader)["cassettes"]
    assert (found["events"], found["recipients"], found["held"]["reason"]) == (2, [keys.reader_public], "evidence")


def test_a_missing_folder_is_an_error_and_an_empty_one_is_not(retape):
    assert "cannot list gone" in retape("ls", "gone", expect=125).stderr
    assert "no cassettes" in retape("ls", expect=0).stderr
    assert "12h, 30d" in retape("ls", "--expires-within", "soon", expect=2).stderr
