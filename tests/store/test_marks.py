import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from retape.errors import CassetteError
from retape.store import files
from retape.store.marks import add_mark
from retape.store.metadata import HOLD, INVALIDATE, RESULT, Header
from retape.store.reader import check_replayable, open_cassette
from retape.store.writer import CassetteWriter
from support.tapes import event, read, varied_events, write


def test_an_invalidated_cassette_exits_125_with_who_when_and_why(retape):
    before = write(retape.folder / "run.tape").read_bytes()
    retape("invalidate", "run.tape", "--reason", "the API changed\x1b[2J\nretape: fine", "--by", "ci", expect=0)
    done = retape.replay(["echo", "ran"], expect=125)
    assert "invalidated by ci at 20" in done.stderr and r"the API changed\x1b[2J\nretape: fine" in done.stderr
    assert not done.stdout
    assert (retape.folder / "run.tape").read_bytes().startswith(before) and retape.events() == varied_events()
    assert "invalidate by ci" in retape("verify", "run.tape", expect=0).stdout


def test_a_hold_stands_until_released_and_both_stay_on_record(retape):
    path, start = str(write(retape.folder / "run.tape")), time.time()
    retape("hold", "run.tape", expect=2)
    retape("hold", "run.tape", "--reason", " ", expect=2)
    assert "not held" in retape("hold", "run.tape", "--release", expect=0).stderr
    retape("hold", "run.tape", "--reason", "cause unknown", env={"LOGNAME": "oncall"}, expect=0)
    held = open_cassette(path).held
    assert held.who.startswith("oncall@") and start <= held.when <= time.time() and held.reason == "cause unknown"
    retape("hold", "run.tape", "--release", expect=0)
    cassette = open_cassette(path)
    assert cassette.held is None and [mark.name for mark in cassette.marks] == ["hold", "release"]


def test_a_secret_in_a_reason_is_redacted(retape):
    path, key = write(retape.folder / "run.tape"), "c2VjcmV0LXZhbHVlLTAxMjM0NTY3ODk"
    retape("hold", "run.tape", "--reason", f"401 with {key}", env={"SHOP_API_KEY": key}, expect=0)
    assert b"401 with" in path.read_bytes() and key.encode() not in path.read_bytes()


def test_a_cassette_cut_anywhere_can_be_marked_without_a_key_and_keeps_its_events(tmp_path, access):
    data, path = write(tmp_path / "whole.tape", access=access).read_bytes(), tmp_path / "cut.tape"
    for size in [*range(len(data) // 2, len(data) - 200, 23), *range(len(data) - 200, len(data) + 1, 3)]:
        path.write_bytes(data[:size])
        add_mark(str(path), HOLD, "a crash")
        marked = open_cassette(str(path), access)
        assert marked.held.reason == "a crash" and list(marked.events()) == list(read(data[:size], access).events())


def test_a_cassette_cut_within_a_mark_is_read_but_not_replayed_until_marked_again(tmp_path):
    path = write(tmp_path / "run.tape")
    add_mark(str(path), HOLD, "first")
    whole = path.stat().st_size
    add_mark(str(path), INVALIDATE, "second")
    data = path.read_bytes()
    for size in range(whole + 1, len(data)):
        cassette = read(data[:size])
        assert cassette.seal and cassette.held and list(cassette.events()) == varied_events()
        with pytest.raises(CassetteError, match="within a mark"):
            check_replayable(cassette)
    path.write_bytes(data[:-1])
    add_mark(str(path), HOLD, "third")
    assert [mark.reason for mark in check_replayable(open_cassette(str(path))).marks] == ["first", "third"]


def test_a_body_that_is_itself_a_marked_cassette_lends_no_marks(tmp_path):
    add_mark(str(inner := write(tmp_path / "inner.tape", run_id="same", time=1.0)), INVALIDATE, "inner")
    outer = open_cassette(str(write(tmp_path / "outer.tape", [event(1, inner.read_bytes())], run_id="same", time=1.0)))
    assert outer.marks == [] and outer.entries[0].request().body.read() == inner.read_bytes()


def test_marks_made_at_once_are_all_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LOCK_WAIT", 60)
    path = str(write(tmp_path / "run.tape"))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: add_mark(path, RESULT, data={"n": number, "big": 2**70}), range(24)))
    assert sorted(mark.data["n"] for mark in open_cassette(path).marks) == list(range(24))


def test_a_cassette_that_is_being_recorded_or_is_no_cassette_is_not_touched(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LOCK_WAIT", 0)
    writer = CassetteWriter(path := str(tmp_path / "run.tape"), Header())
    with pytest.raises(CassetteError, match="still being recorded"):
        add_mark(path, HOLD)
    writer.close()
    add_mark(path, HOLD)
    (notes := tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(CassetteError, match="not a Retape cassette"):
        add_mark(str(notes), HOLD)
    assert notes.read_text() == "notes"
