import hashlib
import os
import pty
import subprocess
from pathlib import Path

import pytest

from retape.errors import CassetteError, InputError
from retape.store.access import Access
from retape.store.envelope import read_envelope
from retape.store.framing import FINISH
from retape.store.marks import add_mark
from retape.store.metadata import HOLD, RESULT, Header, Seal
from retape.store.reader import open_cassette
from retape.store.records import pack, unpack
from retape.store.writer import write_cassette
from support.tapes import event, read, unseal, varied_events, write


def fingerprint(key):
    return subprocess.check_output(["ssh-keygen", "-l", "-f", f"{key}.pub"], text=True).split()[1]


def finish_of(path):
    with open(path, "rb") as file:
        envelope = read_envelope(file, "")
        return envelope, unpack(envelope.front.read_tail(file, envelope.stream_end).frames[0][1])


@pytest.mark.slow
def test_a_signed_recording_verifies_and_replays_under_trust(retape, origin, keys, printed):
    curl, trust = ["curl", "-s", origin.url], f"{keys.recorder}.pub"
    recorded = retape.record(curl, "--sign-key", keys.recorder)
    assert retape.replay(curl, "--trust", trust).stdout == recorded.stdout
    assert f"signed by {fingerprint(keys.recorder)}, trusted" in retape("verify", "run.tape", "--trust", trust).stdout
    [found] = printed("verify", "run.tape")["cassettes"]
    assert (found["ok"], found["signer"], found["trusted"]) == (True, fingerprint(keys.recorder), None)
    refused = retape.replay(["echo", "ran"], "--trust", f"{keys.stranger}.pub", expect=125)
    assert "not a trusted key" in refused.stderr and not refused.stdout


def test_an_edited_reordered_cut_unsigned_or_resigned_cassette_fails(retape, keys, printed):
    folder, header, events = retape.folder, Header(), varied_events()

    def rewritten(name, events, key=None):
        write_cassette(str(folder / name), header, events, Seal(), Access(key))
        return folder / name

    def with_the_old_signature(path):
        """What a careful editor does: every checksum is right."""
        envelope, _ = finish_of(path)
        data = path.read_bytes()[: envelope.stream_end]
        finish = finish_of(original)[1] | {"sha256": hashlib.sha256(data).digest()}
        path.write_bytes(data + envelope.front.frame(FINISH, pack(finish)))

    original = rewritten("original.tape", events, keys.recorder)
    with_the_old_signature(rewritten("edited.tape", [event(1, b"", b"another answer"), *events[1:]]))
    with_the_old_signature(rewritten("reordered.tape", events[::-1]))
    with_the_old_signature(rewritten("shortened.tape", events[:2]))
    unseal(rewritten("cut.tape", events, keys.recorder))
    rewritten("unsigned.tape", events)
    rewritten("resigned.tape", events, keys.stranger)

    found = printed("verify", ".", "--trust", f"{keys.recorder}.pub", expect=1)["cassettes"]
    problems = {each["cassette"].removesuffix(".tape"): each["problem"] for each in found}
    assert problems.pop("original") is None
    causes = {"cut": "no seal", "unsigned": "not signed", "resigned": "not a trusted key"}
    assert len(problems) == 6
    for name, problem in problems.items():
        assert causes.get(name, "it was edited") in problem
        with pytest.raises(CassetteError, match=causes.get(name, "it was edited")):
            open_cassette(str(folder / f"{name}.tape"), Access(trust=(f"{keys.recorder}.pub",)))


def test_verify_exits_1_for_a_bad_cassette_and_125_when_it_cannot_check(retape):
    write(retape.folder / "good.tape")
    unseal(write(retape.folder / "cut.tape"))
    retape.write("empty.tape", "")
    assert "not a deliberate edit" in retape("verify", "good.tape", expect=0).stdout
    done = retape("verify", "cut.tape", "empty.tape", "good.tape", expect=1)
    assert "cut.tape has no seal" in done.stderr and "empty.tape is empty" in done.stderr
    assert "does not exist" in retape("verify", "gone.tape", expect=125).stderr
    assert "gone.pub" in retape("verify", "good.tape", "--trust", "gone.pub", expect=125).stderr


def test_a_mark_leaves_the_signature_good_and_only_a_trusted_one_adds_data(tmp_path, keys):
    path = str(write(tmp_path / "run.tape", access=Access(keys.recorder)))
    digest = open_cassette(path).digest
    add_mark(path, HOLD, "by anyone")
    add_mark(path, RESULT, "unsigned", {"passed": True})
    add_mark(path, RESULT, "by a stranger", {"passed": True}, Access(keys.stranger))
    add_mark(path, RESULT, "by the recorder", {"passed": False}, Access(keys.recorder))
    assert len(open_cassette(path).marks) == 4
    trusted = open_cassette(path, Access(trust=(f"{keys.recorder}.pub",)))
    assert [mark.reason for mark in trusted.marks] == ["by anyone", "by the recorder"]
    assert (trusted.digest, trusted.marks[1].signer) == (digest, fingerprint(keys.recorder))


@pytest.mark.parametrize(
    "spell",
    [
        lambda key: key.encode(),
        lambda key: f"# the team\r\n\r\nssh-rsa AAAA old\r\n{key}\r\n".encode("utf-8-sig"),
        lambda key: key.encode("utf-16"),
        lambda key: f"ci@shop.test {key}".encode(),
    ],
)
def test_a_trust_file_may_be_saved_in_any_usual_way(tmp_path, keys, spell):
    (tmp_path / "trusted").write_bytes(spell(Path(f"{keys.recorder}.pub").read_text().strip()))
    data = write(tmp_path / "run.tape", access=Access(keys.recorder)).read_bytes()
    assert read(data, Access(trust=(str(tmp_path / "trusted"),))).signer == fingerprint(keys.recorder)


def test_a_trust_file_with_no_usable_key_is_an_error_and_not_an_open_door(tmp_path, keys):
    data, key = write(tmp_path / "run.tape").read_bytes(), Path(f"{keys.recorder}.pub").read_text()
    for text in ("", f"# {key}", f'ci valid-before="20200101" {key}', Path(keys.recorder).read_text()):
        (tmp_path / "trusted").write_text(text)
        with pytest.raises(InputError, match="--trust"):
            read(data, Access(trust=(str(tmp_path / "trusted"),)))


def test_a_wrong_signing_key_is_refused_before_anything_is_written(tmp_path, keys):
    for key, cause in [
        (f"{keys.recorder}.pub", "is a public key"),
        (keys.rsa, "not an ed25519 key"),
        (keys.reader, "not an OpenSSH private key"),
        (keys.guarded, "has a passphrase"),
        (str(tmp_path), "cannot read"),
        (Path(keys.recorder).read_text(), "^--sign-key was given a private key itself"),
    ]:
        with pytest.raises(InputError, match=cause):
            write(tmp_path / "run.tape", access=Access(key))
    assert list(tmp_path.iterdir()) == []


def test_a_passphrase_is_asked_for_at_the_terminal(retape, keys):
    path = write(retape.folder / "run.tape")
    keyboard, terminal = pty.openpty()
    arguments = ("hold", "run.tape", "--reason", "evidence", "--sign-key", keys.guarded)
    with retape.start(*arguments, stdin=terminal, start_new_session=True) as process:
        assert process.stderr.read(14) == "Passphrase for"
        os.write(keyboard, b"open sesame\n")
        assert process.wait() == 0
    os.close(keyboard)
    os.close(terminal)
    assert open_cassette(str(path)).held.signer == fingerprint(keys.guarded)
