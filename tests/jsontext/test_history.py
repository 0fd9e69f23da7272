"""Remembering a chat's history never changes what a request is taken to be."""

import json
import random

import pytest

from retape.dialects.shared_items import parse_shared
from retape.jsontext.values import parse
from retape.matching.keys import Keyer
from retape.store.history import History
from support.replays import post


def alone(request, monkeypatch):
    """The reading of a request that is never split."""
    with monkeypatch.context() as patch:
        patch.setattr("retape.store.history.LONG", 1 << 30)
        return facts(Keyer().read(request))


def facts(reading):
    return reading.form, reading.slots, reading.keys, reading.text


def chat(chance, turns):
    messages = []
    for _ in range(turns):
        messages.append({"role": "user", "content": "word " * chance.randrange(1500), "n": chance.random()})
        yield {"model": "m", "messages": messages, "temperature": 0.5}


@pytest.mark.parametrize("seed", range(5))
def test_turns_and_their_mutations_are_read_as_they_would_be_alone(seed, monkeypatch):
    chance, history, keyer = random.Random(seed), History(), Keyer()
    for turn in chat(chance, 8):
        text = json.dumps(turn, separators=chance.choice([(",", ":")] * 5 + [(", ", ": ")]))
        signs = [at for at, letter in enumerate(text) if letter in '{}[],:"']
        for at in [len(text), *chance.choices(signs, k=10), *signs[-12:]]:
            new = chance.choice(["", ",", "]", "}", " ", "\f", "1", ',"model":1', '],"messages":['])
            changed = (text[:at] + new + text[at + 1 :]).encode()
            split = history.split(changed)
            assert (split and parse_shared(split)) in (None, parse(changed))
            assert facts(keyer.read(post(changed))) == alone(post(changed), monkeypatch)


@pytest.mark.parametrize("depth", range(192, 202))
def test_the_depth_limit_is_the_same(depth, monkeypatch):
    request = post(b'{"messages":[{"long":"%b","deep":%b}]}' % (b"x" * 20_000, b"[" * depth + b"]" * depth))
    assert facts(Keyer().read(request)) == alone(request, monkeypatch)


def test_noise_is_found_wherever_it_falls_in_a_long_request():
    for padding in range(16_350, 16_390):
        assert Keyer().read(post({"text": " " * padding + "pyd_ai_" + "a" * 32})).keys.binds
