"""Remembering a chat's history never changes what a request is taken to be."""

import json
import random

import pytest

from retape.jsontext.canonical import History
from retape.jsontext.values import parse_exact
from retape.matching.keys import Keyer
from support.replays import post


def outcome(parser, text):
    try:
        return parser(text)
    except ValueError:
        return ValueError


def chat(chance, turns):
    messages = []
    for _ in range(turns):
        messages.append({"role": "user", "content": "word " * chance.randrange(1500), "n": chance.random()})
        yield {"model": "m", "messages": messages, "temperature": 0.5}


@pytest.mark.parametrize("seed", range(5))
def test_turns_and_their_mutations_parse_as_they_would_alone(seed):
    chance, history = random.Random(seed), History()
    for turn in chat(chance, 20):
        text = json.dumps(turn, separators=chance.choice([(",", ":")] * 5 + [(", ", ": ")]))
        assert history.parse(text) == parse_exact(text)
        signs = [at for at, letter in enumerate(text) if letter in '{}[],:"']
        for at in [*chance.choices(signs, k=10), *signs[-12:], len(text)]:
            changed = text[:at] + chance.choice(["", ",", "]", "}", " ", "\f", "1", ',"model":1']) + text[at + 1 :]
            assert outcome(history.parse, changed) == outcome(parse_exact, changed)


@pytest.mark.parametrize("depth", range(195, 202))
def test_the_depth_limit_is_the_same(depth):
    text = '{"messages":[{"long":"%s","deep":%s}]}' % ("x" * 20_000, "[" * depth + "]" * depth)  # noqa: UP031
    assert outcome(History().parse, text) == outcome(parse_exact, text)


def test_a_long_chat_gets_the_keys_that_each_turn_gets_alone():
    chance, keyer = random.Random(1), Keyer()
    for turn in chat(chance, 30):
        turn["messages"][-1]["content"] += chance.choice(["", "2026-12-25T10:00:00Z", "pyd_ai_" + "0" * 32])
        assert keyer.read(post(turn)) == Keyer().read(post(turn))


def test_noise_is_found_wherever_it_falls_in_a_long_request():
    for padding in range(16_350, 16_390):
        assert Keyer().read(post({"text": " " * padding + "pyd_ai_" + "a" * 32})).keys.binds
