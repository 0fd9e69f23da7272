"""A chat's messages are stored once, and its requests come back byte for byte."""

import json
import random

import pytest

from retape.errors import CassetteError
from retape.store.history import History
from retape.store.metadata import Header
from retape.store.reader import open_cassette
from retape.store.records import ending_fields, event_record
from retape.store.writer import CassetteWriter
from support.tapes import event, write

TEXTS = ['a "quote"', "a slash \\", '\\"', "}]", '{"in": ["a \\"string\\""]}', "é\n", "lorem " * 400]


def bodies(chance):
    messages = []
    for _ in range(30):
        messages.append({"content": [{"text": chance.choice(TEXTS)} for _ in range(3)], "n": [1, {}]})
        document = {"a": {}, "input": {"messages": messages, "ids": [1]}, "mixed": [{"a": 1}, 2], "tools": messages[:2]}
        style = chance.choice([{}, {"indent": 1}, {"separators": (",", ":"), "ensure_ascii": False}])
        body = json.dumps(document, **style).encode()
        yield body
        at = chance.randrange(len(body))
        yield body[:at] + chance.choice([b"", b'"', b"\\", b"]", b"\xff"]) + body[at + 1 :]
        yield body[:at]


@pytest.mark.parametrize("seed", range(3))
def test_requests_of_any_spelling_come_back_as_they_were(seed, tmp_path):
    sent = list(bodies(random.Random(seed)))
    path = write(tmp_path / "chat.tape", [event(seq, body) for seq, body in enumerate(sent, 1)])
    entries = open_cassette(str(path)).entries
    assert [entry.request().body.read() for entry in entries] == sent
    assert sum(entry.joined_size > 0 for entry in entries) > 25


@pytest.mark.parametrize("budget", [1 << 20, 20_000])
def test_nearly_equal_messages_come_back_as_they_were_in_memory_or_not(budget, tmp_path, monkeypatch):
    monkeypatch.setattr("retape.store.items._BUDGET", budget)
    history, sent = [], []
    for turn in range(20):
        history.append({"text": f"{turn % 7} " + "lorem " * 300, "id": turn})
        messages = [*history[:-1], history[-1] | {"cache_control": {}}]
        sent.append(json.dumps({"system": [{"text": "ipsum " * 700 + "1" * turn}], "messages": messages}).encode())
    path = write(tmp_path / "chat.tape", [event(seq, body) for seq, body in enumerate(sent, 1)])
    assert [entry.request().body.read() for entry in open_cassette(str(path)).entries] == sent


def test_a_valid_request_splits_into_its_outline_and_the_objects_of_its_lists():
    history = History()
    for body in [body for body in list(bodies(random.Random(0)))[::3] if len(body) > 5000]:
        whole, split = json.loads(body), history.split(body)
        assert json.loads(split.outline) == whole | {"input": {"messages": [], "ids": [1]}, "tools": []}
        lists = {each.steps: [json.loads(item.raw) for item in each.items] for each in split.lists}
        assert lists == {("input", "messages"): whole["input"]["messages"], ("tools",): whole["tools"]}


def test_a_large_message_is_soon_forgotten_unless_it_comes_back():
    history = History()

    def item(text):
        return history.split(json.dumps({"messages": [{"text": f"{text}{'.' * 200_000}"}]}).encode()).lists[0].items[0]

    spellings = []
    for turn in range(3):
        spellings.append(item("another conversation"))
        for step in range(15):
            item((turn, step))
    assert spellings[0] is not spellings[1] is spellings[2]


def test_format_1_keeps_each_request_whole_for_the_readers_that_know_no_items(tmp_path):
    body = json.dumps({"messages": [{"text": "lorem " * 1000}]}).encode()
    writer = CassetteWriter(str(tmp_path / "old.tape"), Header(format=1))
    writer.add(event(1, body))
    [entry] = open_cassette(writer.close()).entries
    assert (entry.joined_size, entry.request().body.read()) == (0, body)


@pytest.mark.parametrize(
    "pieces",
    [[b"[", [b",", bytes(4)], b"]!"], [b"[", [b",", b"\7\0\0\0"], b"]"], [b"[", [b",", bytes(4)]], [b"[", 7, b"]"], 7],
)
def test_pieces_that_do_not_spell_their_request_are_damage(pieces, tmp_path):
    writer, step = CassetteWriter(str(tmp_path / "bad.tape"), Header()), event(1, b"[{}]")
    writer._write({"type": "items", "items": [b"{}"]})
    writer._write(event_record(step, (), (), pieces) | ending_fields(step))
    with pytest.raises(CassetteError, match="event 1 is malformed"):
        open_cassette(writer.close()).entries[0].request()
