import os
import random
import resource
import signal
import stat
import threading

import pytest

from retape.errors import CassetteError
from retape.store.access import Access
from retape.store.events import Ending
from retape.store.marks import add_mark
from retape.store.metadata import HOLD, RELEASE, Header, Seal
from retape.store.reader import open_cassette
from retape.store.writer import CassetteWriter, write_cassette
from support.origin import Reply
from support.tapes import event, varied_events, write

AGENT = """
    import sys, urllib.request
    for number in range(int(sys.argv[2])):
        for line in urllib.request.urlopen(f"{sys.argv[1]}/{number}"):
            print(line.decode().strip(), flush=True)
"""


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.slow
def test_a_killed_recorder_loses_nothing_that_the_agent_received(retape, origin, keys, encrypted):
    over = threading.Event()

    def stalling():
        yield b"data: so far, so good.\n\n"
        over.wait(120)

    streaming = [("content-type", "text/event-stream")]
    origin.handler = lambda request: Reply(stalling(), headers=streaming) if request.path == "/20" else request.path
    flags = ["--recipient", keys.reader_public] if encrypted else []
    agent = retape.agent(AGENT)
    with retape.start("record", "run.tape", *flags, "--", *agent, origin.url, 21) as recorder:
        received = [recorder.stdout.readline().strip() for _ in range(21)]
        recorder.send_signal(signal.SIGKILL)
        recorder.wait()
        over.set()
    assert received == [*(f"/{number}" for number in range(20)), "data: so far, so good."]

    events = list(open_cassette(str(retape.folder / "run.tape"), Access(identity=(keys.reader,))).events())
    assert [each.response.body.read().decode().strip() for each in events] == received
    assert events[-1].ending is Ending.INTERRUPTED
    replayed = retape.replay([*agent, origin.url, "21"], "--identity", keys.reader, expect=None)
    assert replayed.stdout.splitlines()[:21] == received and "has no seal" in replayed.stderr


@pytest.mark.slow
def test_a_full_disk_fails_the_run_and_keeps_what_was_delivered(retape, origin):
    chance = random.Random(1)
    origin.handler = lambda request: chance.randbytes(20_000).hex()
    agent = [*retape.agent(AGENT), origin.url]
    retape.record([*agent, "1"])
    old = (retape.folder / "run.tape").read_bytes()

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    done = retape.record([*agent, "60"], "--force", expect=125, preexec_fn=small_disk)
    assert "cannot write run.tape: File too large" in done.stderr
    assert (retape.folder / "run.tape").read_bytes() == old
    [partial] = retape.folder.glob("run.*.tape")
    assert partial.name in done.stderr
    whole = [each for each in retape.events(partial.name) if each.ending is Ending.COMPLETE]
    kept = [each.response.body.read().decode() for each in whole]
    assert len(kept) > 10 and done.stdout.split()[: len(kept)] == kept
    assert all(len(line) < 40_000 for line in done.stdout.split()[len(kept) :])


def test_after_a_failed_write_nothing_more_is_written(tmp_path):
    writer = CassetteWriter(str(path := tmp_path / "run.tape"), Header())
    writer.add(event(1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 10, limits[1]))
    try:
        with pytest.raises(CassetteError, match="cannot write"):
            writer.add(event(2))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(CassetteError, match="cannot write"):
        writer.seal(Seal())
    assert list(open_cassette(str(path)).events()) == [event(1)]


@pytest.mark.slow
def test_a_forced_recording_replaces_the_old_one_only_when_it_succeeds(retape):
    old = write(path := retape.folder / "run.tape").read_bytes()
    assert "--force" in retape.record(["true"], expect=125).stderr
    retape.record(["no-such-command"], "--force", expect=127)
    assert list(retape.folder.glob("*.tape")) == [path]
    retape.record(["false"], "--force", expect=1)
    assert path.read_bytes() == old
    retape.record(["true"], "--force")
    assert retape.events() == [] and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_force_does_not_replace_a_held_cassette_even_if_the_hold_came_midway(tmp_path):
    path = str(write(tmp_path / "run.tape"))
    writer = CassetteWriter(path, Header(), force=True)
    add_mark(path, HOLD, "evidence")
    with pytest.raises(CassetteError, match=r"(?s)is held .*evidence.*kept at"):
        writer.seal(Seal())
    with pytest.raises(CassetteError, match="is held"):
        CassetteWriter(path, Header(), force=True)
    assert list(open_cassette(path).events()) == varied_events()
    add_mark(path, RELEASE)
    write_cassette(path, Header(), [], Seal(), force=True)
    assert open_cassette(path).entries == []


def test_force_writes_through_a_link_and_never_over_a_pipe(tmp_path):
    real, link, pipe = write(tmp_path / "real.tape"), tmp_path / "link.tape", tmp_path / "pipe.tape"
    link.symlink_to(real)
    write_cassette(str(link), Header(), [], Seal(), force=True)
    assert link.is_symlink() and open_cassette(str(real)).entries == []
    os.mkfifo(pipe)
    with pytest.raises(CassetteError, match="pipe"):
        CassetteWriter(str(pipe), Header(), force=True)


@pytest.mark.parametrize(
    ("location", "cause"),
    [(".", "is a folder"), ("new/", "is a folder"), ("file/run.tape", "not a folder"), ("x" * 300, "too long")],
)
def test_a_place_that_cannot_hold_a_cassette_is_named(tmp_path, location, cause):
    (tmp_path / "file").touch()
    with pytest.raises(CassetteError, match=cause):
        CassetteWriter(f"{tmp_path}/{location}", Header())


@pytest.mark.parametrize(
    ("header", "unfit"),
    [
        (Header(time=float("nan")), event(2)),
        (Header(labels={"n": 1}), event(2)),
        (Header(), event(2, start=float("inf"))),
        (Header(), event(2, end=1e13)),
        (Header(), event(2, detail="x" * (17 << 20))),
    ],
)
def test_what_a_reader_would_refuse_is_not_written_at_all(tmp_path, header, unfit):
    with pytest.raises(CassetteError, match="what a cassette cannot"):
        write_cassette(str(tmp_path / "run.tape"), header, [event(1), unfit], Seal())
    assert list(tmp_path.iterdir()) == []
