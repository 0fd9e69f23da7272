"""When a tool's output differs, a long chat's recorded requests are read only as they are needed."""

import base64
import json
import random

from retape.matching.keys import Keyer
from retape.matching.matcher import Matcher
from retape.matching.rules import IgnoreRule
from retape.store.events import Response
from retape.store.metadata import Header, Seal
from retape.store.reader import open_cassette
from retape.store.writer import write_cassette
from support.replays import post


def chat(seconds, turns=1, **rest):
    messages = [{"role": "tool", "content": f"3 passed in {seconds}s"}, *[{"content": "lorem " * 900}] * turns]
    return json.dumps({"messages": messages, **rest}).encode()


def matcher_for(tmp_path, bodies, ignore=()):
    keyer = Keyer([IgnoreRule.read(each, "test") for each in ignore])
    events = [keyer.event(seq, post(body), Response(200), seq, seq + 0.5) for seq, body in enumerate(bodies, 1)]
    write_cassette(tape := str(tmp_path / "chat.tape"), Header(normalisation=keyer.name), events, Seal())
    cassette = open_cassette(tape)
    assert all(entry.joined_size for entry in cassette.entries)
    return Matcher(cassette, keyer)


def ask(matcher, body):
    if match := matcher.find(matcher.read(post(body))):
        matcher.take(match)
    return match and match.entry.seq


def test_only_the_requests_with_as_many_messages_are_read_and_equal_ones_keep_their_order(tmp_path):
    matcher = matcher_for(tmp_path, [chat(0.11, turns) for turns in (1, 2, 3, 2, 4)])
    read, recorded = set(), matcher.recorded
    matcher.recorded = lambda entry: read.add(entry.seq) or recorded(entry)
    assert [ask(matcher, chat(0.52, 2)) for _ in range(3)] == [2, 4, None]
    assert read == {2, 4}
    assert ask(matcher, chat(0.52, 3).replace(b"3 passed", b"4 passed")) is None
    assert [ask(matcher, chat(0.52, turns)) for turns in (4, 3, 1)] == [5, 3, 1]


def test_a_list_that_a_rule_ignores_may_have_another_length(tmp_path):
    matcher = matcher_for(tmp_path, [chat(0.11, log={"lines": [{}] * 9})], [{"json": "log"}])
    assert ask(matcher, chat(0.52, 2)) is None
    assert ask(matcher, chat(0.52, log={"lines": [{}] * 7})) == 1


def test_invalid_json_is_still_found(tmp_path):
    invalid = chat(0.11, 2).replace(b'"tool"', b"tool")
    matcher = matcher_for(tmp_path, [chat(0.11), invalid])
    assert [ask(matcher, body) for body in (chat(0.52), invalid)] == [1, 2]


def test_what_looks_like_noise_counts_inside_an_image_and_not_beside_it(tmp_path):
    image = base64.b64encode(random.Random(0).randbytes(6000)).decode()

    def result(name, gap):
        return json.dumps({"messages": [{"role": "tool", "content": f"{image}{gap}/{name}/{image}"}]}).encode()

    matcher = matcher_for(tmp_path, [result("tmpabcd1234", gap) for gap in ("", " ")])
    assert [ask(matcher, result("tmpwxyz5678", gap)) for gap in ("", " ")] == [None, 2]
