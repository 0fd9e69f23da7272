import random
from pathlib import Path

import pytest

from retape.errors import CassetteError, InputError
from retape.store.access import Access, access_for_copy, check_plaintext
from retape.store.marks import add_mark
from retape.store.metadata import RESULT
from retape.store.reader import open_cassette
from support.tapes import event, read, varied_events, write


@pytest.mark.slow
def test_a_recorder_needs_only_a_public_key_and_a_reader_the_private_one(retape, origin, keys):
    curl = ["curl", "-s", origin.url]
    recorded = retape.record(curl, "--recipient", keys.reader_public, "--sign-key", keys.recorder)
    assert "--identity" in retape.replay(curl, expect=125).stderr
    assert "no identity given opens it" in retape.replay(curl, "--identity", keys.other_reader, expect=125).stderr
    assert retape.replay(curl, env={"RETAPE_IDENTITY": keys.reader}).stdout == recorded.stdout
    outside = retape("verify", "run.tape", "--trust", f"{keys.recorder}.pub", expect=0).stdout
    assert "trusted" in outside and f"encrypted to {keys.reader_public}" in outside and "pass --identity" in outside
    assert "1 event," in retape("verify", "run.tape", "--identity", keys.reader, expect=0).stdout


def test_each_recipient_can_read_alone(tmp_path, keys):
    (tmp_path / "team").write_text(f"# the team\r\n{keys.other_reader_public}\r\n{Path(keys.rsa + '.pub').read_text()}")
    recipients = (keys.reader_public, str(tmp_path / "team"), Path(f"{keys.recorder}.pub").read_text())
    data = write(tmp_path / "run.tape", access=Access(recipients=recipients)).read_bytes()
    for identity in (keys.reader, keys.other_reader, keys.rsa, keys.recorder):
        cassette = read(data, Access(identity=(keys.stranger, identity)))
        assert list(cassette.events()) == varied_events() and len(cassette.recipients) == 4


def test_no_content_is_in_the_clear_not_even_in_a_marks_data(tmp_path, keys):
    noise = random.Random(1).randbytes(300)  # zstd would keep it as it is
    for name, access in (("plain", Access()), ("encrypted", Access(recipients=(keys.reader_public,)))):
        path = write(tmp_path / name, [event(1, b"", noise)], access, labels={"customer": "someone"})
        add_mark(str(path), RESULT, "it mailed a customer", {"received": "a private prompt"})
        data = path.read_bytes()
        assert [part in data for part in (noise[:20], b"a private prompt", b"mailed")] == [name == "plain"] * 3
    assert b"someone" not in data
    [mark] = read(data, Access(identity=(keys.reader,))).marks
    assert (mark.reason, mark.data) == ("it mailed a customer", {"received": "a private prompt"})


def test_content_leaves_an_encrypted_cassette_in_the_clear_only_when_asked(tmp_path, keys):
    reader = Access(identity=(keys.reader,))
    parent = open_cassette(str(write(tmp_path / "a.tape", access=Access(recipients=(keys.reader_public,)))), reader)
    with pytest.raises(CassetteError, match=r"out\.har .* --plaintext"):
        check_plaintext(parent, False, "out.har")
    check_plaintext(parent, True, "out.har")

    def copy(name, access, plaintext=False):
        path = write(tmp_path / name, access=access_for_copy(parent, access, plaintext))
        return open_cassette(str(path), Access(identity=(keys.reader, keys.other_reader)))

    assert copy("same", reader).recipients == (keys.reader_public,)
    assert copy("other", Access(recipients=(keys.other_reader_public,))).recipients == (keys.other_reader_public,)
    check_plaintext(copy("clear", reader, plaintext=True), False, "out.har")


def test_a_wrong_key_is_named_and_a_private_one_is_never_quoted(tmp_path, keys):
    secret = Path(keys.reader).read_text().split()[-1]
    (tmp_path / "empty").touch()
    for recipient in (
        keys.reader_public[:-1],
        keys.reader,
        secret,
        str(tmp_path / "empty"),
        "ssh-ed25519 AAAA",
        "gone",
    ):
        with pytest.raises(InputError) as raised:
            write(tmp_path / "run.tape", access=Access(recipients=(recipient,)))
        assert secret[20:] not in str(raised.value) and not (tmp_path / "run.tape").exists()
    data = write(tmp_path / "run.tape", access=Access(recipients=(keys.reader_public,))).read_bytes()
    for identity in (f"{keys.reader}.pub", f"{keys.recorder}.pub", secret, str(tmp_path / "empty"), keys.guarded):
        with pytest.raises(InputError) as raised:
            read(data, Access(identity=(identity,)))
        assert secret[20:] not in str(raised.value)
