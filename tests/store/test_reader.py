import gzip
import os
import random
import subprocess
import sys
from dataclasses import replace

import pytest

from retape.errors import CassetteError
from retape.store.body import Body, Chunk
from retape.store.events import Ending, Message, MessageType, Sender
from retape.store.marks import add_mark
from retape.store.metadata import INVALIDATE, Header, Parent, Seal
from retape.store.reader import cassette_bytes, open_cassette, open_for_replay, warn_if_unsealed
from retape.store.writer import CassetteWriter, write_cassette
from support.tapes import event, read, unseal, varied_events, write


def assert_prefix(cassette, events):
    """Whole events are as written. One that was still open has a prefix of its messages."""
    found = list(cassette.events())
    for got, written in zip(found, events, strict=False):
        if got.ending is Ending.INTERRUPTED:
            assert got is found[-1] and got.request == written.request
            assert got.messages == written.messages[: len(got.messages)]
        else:
            assert got == written
    return len(found)


def test_everything_written_is_read_back(tmp_path, access):
    header = Header(labels={"prompt": "v7"}, parent=Parent("p", "sha256:0", "why"), rules={"ignore": [{"a": [1]}]})
    seal = Seal(["python", "caf\udce9.py"], 3, 1.5, ["tcp://db:5432"], [8080])
    write_cassette(path := str(tmp_path / "run.tape"), header, varied_events(), seal, access)
    for cassette in (open_cassette(path, access), read(cassette_bytes(path), access)):
        assert (cassette.header, cassette.seal, list(cassette.events())) == (header, seal, varied_events())


@pytest.mark.slow
def test_a_cassette_cut_at_any_byte_yields_a_prefix_of_its_events(tmp_path, access):
    data, events, counts = write(tmp_path / "run.tape", access=access).read_bytes(), varied_events(), []
    for size in range(len(data)):
        try:
            cassette = read(data[:size], access)
        except CassetteError as error:
            assert not counts and ("cut short" in str(error) or "empty" in str(error)), size
            continue
        assert cassette.seal is None and cassette.signer is None
        counts.append(assert_prefix(cassette, events))
    assert counts == sorted(counts) and set(counts) == set(range(len(events) + 1))


def test_all_that_was_written_can_be_read_before_the_seal(tmp_path, access):
    """Sizes around zstd's block, where a decoder may sit on output until more input comes."""
    writer, chance, events = CassetteWriter(path := str(tmp_path / "run.tape"), Header(), access), random.Random(1), []
    for seq, size in enumerate([0, 1, 130_700, 131_072, 131_500, 262_144, 400_000, (1 << 20) + 1], 1):
        for each in (event(2 * seq - 1, b"", bytes(size)), event(2 * seq, chance.randbytes(size))):
            writer.add(each)
            events.append((each.request.body.read(), each.response.body.read()))
            found = open_cassette(path, access).events()
            assert [(got.request.body.read(), got.response.body.read()) for got in found] == events
    writer.close()


@pytest.mark.slow
def test_any_flipped_bit_of_a_sealed_and_marked_cassette_is_refused(tmp_path, access):
    add_mark(str(path := write(tmp_path / "run.tape", access=access)), INVALIDATE, "stale")
    data = path.read_bytes()
    for position in range(8 * len(data)):
        flipped = bytearray(data)
        flipped[position // 8] ^= 1 << position % 8
        with pytest.raises(CassetteError, match=r"damaged|not a Retape cassette|newer"):
            read(bytes(flipped), access)


@pytest.mark.slow
def test_a_flipped_bit_of_an_unsealed_cassette_is_never_served(tmp_path, access):
    data, events, refused = unseal(write(tmp_path / "run.tape", access=access)).read_bytes(), varied_events(), 0
    for position in range(0, 8 * len(data), 7):
        flipped = bytearray(data)
        flipped[position // 8] ^= 1 << position % 8
        try:
            assert_prefix(read(bytes(flipped), access), events)
        except CassetteError:
            refused += 1
    assert refused > len(data)


@pytest.mark.parametrize(
    ("mangle", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:9], "cut short"),
        (lambda data: b'{"log": {"entries": []}}', "retape import"),
        (lambda data: b"RETAPE_HOME=/somewhere\n", "not a Retape cassette"),
        (gzip.compress, "not a Retape cassette"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (lambda data: data.replace(b"\r\n", b"\n"), "line endings"),
        (lambda data: data.replace(b"\n", b"\r\n"), "line endings"),
        (lambda data: data.decode("latin-1").encode("utf-8-sig"), "encoding"),
        (lambda data: data.decode("latin-1").encode("utf-16"), "encoding"),
        (lambda data: data.decode(errors="replace").encode(), "encoding"),
        (lambda data: data + b"\n", "stray bytes"),
        (lambda data: data + data, "stray bytes"),
        (lambda data: data[:300] + data[310:], "checksum"),
        (lambda data: data[:12] + b"\3" + data[13:], "format 3, newer"),
        (lambda data: data[:12] + b"\1" + data[13:], "cover does not match its checksum"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, mangle, cause):
    with pytest.raises(CassetteError, match=f"^run.tape .*{cause}"):
        read(mangle(write(tmp_path / "run.tape").read_bytes()))


@pytest.mark.parametrize(
    ("location", "cause"),
    [("gone.tape", "does not exist"), (".", "is a folder"), ("gs://b/run.tape", "neither"), ("empty", "is empty")],
)
def test_replay_of_what_is_no_cassette_exits_125_and_runs_nothing(retape, location, cause):
    retape.write("empty", "")
    done = retape("replay", location, "--", "echo", "ran", expect=125)
    assert cause in done.stderr and not done.stdout


def test_a_cassette_can_come_through_a_pipe(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, write(tmp_path / "run.tape").read_bytes())
    os.close(writing)
    assert list(open_cassette(f"/dev/fd/{reading}").events()) == varied_events()
    os.close(reading)


def test_an_unsealed_cassette_replays_with_a_warning(tmp_path):
    told = []
    warn_if_unsealed(open_for_replay(str(path := write(tmp_path / "run.tape"))), told.append)
    assert not told
    warn_if_unsealed(unsealed := open_for_replay(str(unseal(path))), told.append)
    assert len(unsealed.entries) == 5
    assert len(told) == 1 and "has no seal" in told[0] and "5 events" in told[0]


def test_more_than_memory_should_hold_comes_back_in_any_order(tmp_path):
    chance = random.Random(2)
    block = chance.randbytes(70_000)
    events = [event(seq, block[seq:][: chance.choice([90, 60_000])], block[-9 * seq :] * 12) for seq in range(1, 700)]
    entries = open_cassette(str(write(tmp_path / "run.tape", events))).entries
    for index in chance.sample(range(len(events)), len(events)):
        assert entries[index].event() == events[index]


@pytest.mark.slow
def test_a_long_message_and_a_stream_of_many_chunks_keep_their_boundaries(tmp_path):
    talk = event(1, messages=[Message(Sender.SERVER, MessageType.BINARY, b"abc" * (7 << 20), 0.25)] * 2)
    stream = event(2, answered=Body(Chunk(b"x") for _ in range(300_000)))
    assert list(open_cassette(str(write(tmp_path / "run.tape", [talk, stream]))).events()) == [talk, stream]


def test_a_chat_is_stored_in_a_hundredth_of_its_bodies(tmp_path):
    chance, history, events = random.Random(3), b"", []
    words = [chance.randbytes(3).hex().encode() for _ in range(2000)]
    for seq in range(1, 201):
        history += b" ".join(chance.choices(words, k=300))
        events.append(event(seq, history, answer := b" ".join(chance.choices(words, k=200))))
        history += answer
    bodies = sum(each.request.body.size + each.response.body.size for each in events)
    assert write(tmp_path / "run.tape", events).stat().st_size < bodies / 100


def test_events_come_in_order_of_start_whatever_order_they_ended_in(tmp_path):
    events = [replace(event(seq), end=9.0 - seq) for seq in (3, 1, 2)]
    assert [each.seq for each in open_cassette(str(write(tmp_path / "run.tape", events))).entries] == [1, 2, 3]


def test_a_plain_cassette_loads_no_library_for_keys_or_buckets(tmp_path):
    script = (
        "import sys, retape.store.writer, retape.store.library, retape.store.reader as r; "
        "r.open_for_replay(sys.argv[1]); print({'cryptography', 'pyrage', 'obstore'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, write(tmp_path / "run.tape")]) == b"set()\n"
