import os
import subprocess
import sys
from pathlib import Path

import pytest

from retape.errors import CassetteError
from retape.store import stream
from retape.store.reader import open_cassette
from support.tapes import event, read, write

HERE = Path(__file__).parent


def outcomes(argument):
    environ = os.environ | {"PYTHONPATH": str(HERE.parent)}
    done = subprocess.run([sys.executable, HERE / "forgery.py", argument], env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {text: int(count) for count, _, text in (line.partition(" ") for line in done.stdout.splitlines())}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
@pytest.mark.slow
def test_bombs_huge_lengths_and_deep_nesting_are_refused_within_a_memory_cap():
    found = outcomes("bombs")
    assert len(found) == 16
    assert [text for text in found if " is damaged: " not in text] == []


@pytest.mark.slow
def test_a_record_of_any_wrong_shape_is_refused_or_safe_to_use():
    found = outcomes("4000")
    assert found.pop("mutant: opened") > 200 and sum(found.values()) > 2000
    assert [text for text in found if " is damaged: " not in text] == []


def test_a_real_run_of_zeros_is_padded_so_that_it_is_no_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "FREE_WEIGHT", 1 << 20)
    path = write(tmp_path / "run.tape", [event(seq, b"", bytes(1 << 20)) for seq in range(1, 41)])
    assert [each.response.body.read() for each in open_cassette(str(path)).events()] == [bytes(1 << 20)] * 40
    data = path.read_bytes()
    assert len(data) < 60_000
    assert all(read(data[:size]).seal is None for size in range(1000, len(data), 4001))
    monkeypatch.setattr(stream, "WEIGHT_PER_BYTE", 512)
    with pytest.raises(CassetteError, match="unpacks to far more"):
        read(data)
