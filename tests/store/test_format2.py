"""The cassettes in format2/ are samples of format 2. Every later release must open and replay them."""

import json
from pathlib import Path

import pytest

from retape.store.access import Access
from retape.store.reader import open_cassette

FOLDER = Path(__file__).with_name("format2")
IDENTITY = str(FOLDER.with_name("format1") / "identity.txt")
URL, ORDER = "http://shop.test/orders/7", '{"order": 7, "total": 40}'


@pytest.mark.parametrize("name", ["plain", "encrypted"])
def test_they_open_and_replay(retape, name):
    cassette = open_cassette(str(FOLDER / f"{name}.tape"), Access(identity=(IDENTITY,)))
    [event] = cassette.events()
    assert (cassette.format, cassette.header.labels, cassette.encrypted) == (2, {"sample": name}, name == "encrypted")
    assert (event.request.url, event.response.body.read()) == (URL, ORDER.encode())
    assert retape.replay(["curl", "-s", URL], "--identity", IDENTITY, tape=FOLDER / f"{name}.tape").stdout == ORDER


def test_the_placeholders_of_a_login_still_replay(retape):
    login = "t=$(curl -s http://shop.test/login -d password=another-1 | cut -d'\"' -f4)"
    agent = ["sh", "-c", f'{login}; echo "$t"; curl -s -H "Authorization: Bearer $t" {URL}']
    assert retape.replay(agent, tape=FOLDER / "secrets.tape").stdout == f"at_RetapeSecretA00013xxxxxx\n{ORDER}"


def test_a_chat_whose_messages_are_stored_once_still_replays(retape, tmp_path):
    messages = [{"role": "user", "content": f"{turn}: " + "lorem " * 700} for turn in range(3)]
    for count in (1, 2, 3):
        (tmp_path / f"{count}.json").write_text(json.dumps({"model": "m", "messages": messages[:count]}))
    post = "curl -s http://model.test/chat -H content-type:application/json -d @$each"
    agent = ["sh", "-c", f"for each in {tmp_path}/?.json; do {post}; done"]
    assert all(entry.joined_size for entry in open_cassette(str(FOLDER / "chat.tape")).entries)
    assert retape.replay(agent, tape=FOLDER / "chat.tape").stdout == "answer 1\nanswer 2\nanswer 3\n"
