"""The format as docs/cassette-format.md gives it, checked with another reader and with the standard tools."""

import base64
import re
import runpy
import subprocess
from dataclasses import asdict, fields
from pathlib import Path

import pytest

from retape.store.access import Access
from retape.store.events import Ending, Kind, Message, MessageType, Role, Sender, Source
from retape.store.marks import add_mark
from retape.store.metadata import HOLD, RESULT, Cover, Header, Seal
from retape.store.reader import open_cassette
from retape.store.records import ADDED_FIELDS, plain_record
from support.command import ROOT
from support.tapes import event, program, unseal, varied_events, write

other = runpy.run_path(str(Path(__file__).with_name("other_reader.py")))


def read_otherwise(path, identity=None):
    def decrypt_age(data):
        return subprocess.run([program("age"), "-d", "-i", identity], input=data, capture_output=True).stdout

    return other["read"](path.read_bytes(), decrypt_age)


def assert_readers_agree(path, identity):
    theirs, ours = read_otherwise(path, identity), open_cassette(str(path), Access(identity=(identity,)))
    assert theirs["digest"] == ours.digest
    # A sample lacks the fields that were added after it was written, which then have their defaults.
    assert plain_record(Header()) | theirs["header"] == plain_record(ours.header)
    assert (theirs["seal"] and plain_record(Seal()) | theirs["seal"]) == (ours.seal and plain_record(ours.seal))
    assert theirs["marks"] == [{k: v for k, v in asdict(mark).items() if k != "signer"} for mark in ours.marks]
    for their, our in zip(theirs["events"], ours.events(), strict=True):
        request, response = their["request"], their["response"]
        assert (their["seq"], their["kind"], their["ending"]) == (our.seq, our.kind, our.ending)
        assert (their["hash"], their["start"] / 1e6, their.get("model")) == (our.keys.normal, our.start, our.model)
        assert (tuple(their["origin"]), request["target"]) == (our.request.origin, our.request.target)
        assert b"".join(data for _, data in request["chunks"]) == our.request.body.read()
        assert [(sender, type_, data, at / 1e6) for at, sender, type_, data in their["messages"]] == our.messages
        assert (response is None) == (our.response is None)
        if response:
            assert [(data, at / 1e6) for at, data in response["chunks"]] == list(our.response.body.chunks())
            pairs = [tuple(pair) for pair in response["headers"] + their["trailers"]]
            assert (response["status"], pairs) == (our.response.status, our.response.headers + our.response.trailers)


@pytest.mark.parametrize(("sealed", "number"), [(True, 1), (False, 1), (True, 2)])
def test_a_reader_written_from_the_page_reads_what_retape_does(tmp_path, access, keys, sealed, number):
    large = b"abc" * 500_000
    events = [event(6, large, large), event(7, messages=[Message(Sender.SERVER, MessageType.BINARY, large)] * 2)]
    path = write(tmp_path / "run.tape", varied_events() + events, access, format=number)
    if not sealed:
        unseal(path)
    add_mark(str(path), HOLD, "why")
    add_mark(str(path), RESULT, data={"verdict": "matched"}, access=access)
    assert_readers_agree(path, keys.reader)


SAMPLES = sorted(Path(__file__).parent.glob("format*/*.tape"))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_it_reads_the_kept_samples_too(path):
    assert_readers_agree(path, str(path.parents[1] / "format1/identity.txt"))


def test_ssh_keygen_accepts_the_signature(tmp_path, keys):
    run, s = read_otherwise(write(tmp_path / "run.tape", access=Access(keys.recorder))), other["s"]
    key, signature = (s(b"ssh-ed25519") + s(run["finish"][name]) for name in ("signer", "signature"))
    blob = b"SSHSIG\0\0\0\1" + b"".join(map(s, [key, b"retape-cassette", b"", b"sha256", signature]))
    armour = f"-----BEGIN SSH SIGNATURE-----\n{base64.encodebytes(blob).decode()}-----END SSH SIGNATURE-----\n"
    (tmp_path / "signature").write_text(armour)
    (tmp_path / "signers").write_text(f"ci {Path(keys.recorder + '.pub').read_text()}")
    command = ["ssh-keygen", "-Y", "verify", "-f", "signers", "-I", "ci", "-n", "retape-cassette", "-s", "signature"]
    assert subprocess.check_output(command, input=run["signed_bytes"], cwd=tmp_path).startswith(b"Good")


def test_zstd_unpacks_all_that_follows_the_preamble(tmp_path):
    add_mark(str(path := write(tmp_path / "run.tape")), HOLD)
    assert b"the first answer" in subprocess.check_output([program("zstd"), "-d"], input=path.read_bytes()[13:])


def test_the_page_names_every_field_and_value():
    named = set(re.findall(r"`(\w+)\??`", (ROOT / "docs/cassette-format.md").read_text()))
    names = {field.name for cls in (Cover, Header, Seal) for field in fields(cls)}
    names |= {value for enum in (Kind, Ending, Role, Source, Sender, MessageType) for value in enum}
    assert names | ADDED_FIELDS <= named
