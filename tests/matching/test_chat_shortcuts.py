"""A chat gets the same cassette, verdict and report whether its requests are split into items or read whole."""

import json
import random
import time
import uuid
from datetime import UTC, datetime

import pytest

from retape.matching.clock import Now
from retape.matching.keys import Keyer
from retape.matching.matcher import Matcher
from retape.matching.misses import Misses
from retape.matching.near_verbatim import NearVerbatim
from retape.matching.rules import IgnoreRule
from retape.redaction.policy import RedactRule
from retape.redaction.redactor import Redactor
from retape.store.events import Response
from retape.store.metadata import Header, Seal
from retape.store.reader import open_cassette
from retape.store.writer import write_cassette
from support.replays import post

THEN, NOW = 1_780_000_003, 1_783_456_789
TURNS = 14
PLAIN = ["see https://a.test/x?y=1", 'lexer.next("key") \\ é', "2024-03-04T09:30:00Z GET /", "lorem ipsum\n" * 40]
CLOCK = ["The time is {iso}.", "Today is {day}", "at {epoch}", '{{"at": "{iso}"}}']
IDS = ["lc_{uuid}", "pid {pid} exited", "1 passed in 0.{pid}s", "run-{uuid}"]
SECRETS = ["DB_PASSWORD=hunter{n}", "it was hunter{n}", "mail ada{n}@example.com", "arn /secrets/x"]
RULES = [
    {"json": "messages[*].content[*].text", "pattern": r"run-([\w-]{36})"},
    {"json": "messages[2].at", "bind": False},
]
REDACT = [{"json": "messages[*].content[*].owner"}, {"json": "messages[3].note", "action": "remove"}]


def requests(seed, lines, moment):
    """Conversations that interleave, drop old messages, move a marker, and have the time in their system prompt."""
    chance, ids = random.Random(seed), random.Random(moment)
    tools = [{"name": f"tool{n}", "description": "takes a path. " * 40, "required": ["b", "a"]} for n in range(8)]
    histories = [[{"role": "user", "content": "the same opening " * 30}] for _ in range(2)]
    stamp = datetime.fromtimestamp(moment, UTC)
    for turn in range(TURNS):
        noise = {"iso": stamp.isoformat(), "day": stamp.strftime("%B %d, %Y"), "epoch": moment}
        noise |= {"uuid": uuid.UUID(int=ids.getrandbits(128)), "pid": ids.randrange(1000, 9999), "n": 100 + turn % 4}
        text = "\n".join(chance.choice(lines).format(**noise) for _ in range(4))
        history = chance.choice(histories)
        content = [{"type": "text", "text": text, "owner": f"owner-{turn}"}]
        history.append({"role": "tool", "content": content, "at": moment, "note": turn, "done": True})
        history += [{"role": "user", "content": "go on"}] * chance.randrange(2)
        if chance.random() < 0.15:
            del history[chance.randrange(len(history) - 1)]
        messages = [*history[:-1], history[-1] | {"cache_control": {"type": "ephemeral"}}]
        yield json.dumps({"system": f"Now: {noise['iso']}", "messages": messages, "config": {"tools": tools}}).encode()


def mutated(chance, body):
    old, new = chance.choice(
        [(b"lorem", b"lorum"), (b"2024-03", b"2024-04"), (b"true", b"1"), (b"go on", b"stop"), (b"2026-", b"2027-"),
         (b'"at": 17', b'"at": 18'), (b"hunter1", b"hunter2"), (b'"b", "a"', b'"b"'), (b'"role"', b'"rule"')]
    )  # fmt: skip
    places = [at for at in range(len(body)) if body.startswith(old, at)]
    at = chance.choice(places) if places else None
    return body if at is None else body[:at] + new + body[at + len(old) :]


def run(tape, seed, lines, ignore, redact, changes):
    """Record, and replay with so many changed turns. Returns what came of it, and the near-verbatim turns."""

    def machinery():
        redactor = Redactor([RedactRule.read(each, "test") for each in redact], {}, key=lambda: b"key")
        return Keyer([IgnoreRule.read(each, "test") for each in ignore]), redactor

    keyer, redactor = machinery()
    events = [
        keyer.event(seq, redactor.request(post(body)), Response(200), seq / 100, seq / 100 + 0.005)
        for seq, body in enumerate(requests(seed, lines, THEN), 1)
    ]
    write_cassette(str(tape), Header(time=THEN, utc_offset=0, normalisation=keyer.name), events, Seal([], 0, 1.0))
    cassette = open_cassette(str(tape))
    stored = [(entry.keys, entry.request().body.read()) for entry in cassette.entries]
    assert stored == [(event.keys, event.request.body.read()) for event in events]

    keyer, redactor = machinery()
    matcher = Matcher(cassette, keyer, lambda: Now(NOW, NOW + 1, time.gmtime().tm_gmtoff))
    misses, near, shortcuts = Misses(matcher), NearVerbatim(matcher), 0
    chance = random.Random(seed)
    changed = chance.sample(range(TURNS), changes)
    for turn, body in enumerate(requests(seed, lines, NOW)):
        request = post(mutated(chance, body) if turn in changed else body)
        if match := near.find(request):
            shortcuts += 1
        elif not (match := matcher.find(reading := matcher.read(request := redactor.request(request)))):
            misses.miss(request, reading)
            continue
        matcher.take(match)
    report = matcher.report
    tolerated = {
        (each.rule, repr(each.difference.expected), repr(each.difference.received)) for each in report.tolerated
    }
    return (stored, matcher.asked, [each.to_json() for each in report.divergences], tolerated), shortcuts


KINDS = {
    "clock": (PLAIN + CLOCK, [], []),
    "ids": (PLAIN + CLOCK + IDS, RULES, []),
    "secrets": (PLAIN + CLOCK + SECRETS, [], [{"detect": "email"}]),
    "paths": (PLAIN + SECRETS, [], REDACT),
}


@pytest.mark.parametrize("changes", [0, 6])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
@pytest.mark.parametrize("kind", KINDS)
def test_the_shortcuts_change_nothing(kind, seed, changes, tmp_path, monkeypatch):
    quick, shortcuts = run(tmp_path / "quick.tape", seed, *KINDS[kind], changes)
    monkeypatch.setattr("retape.store.history.LONG", 1 << 30)
    monkeypatch.setattr("retape.redaction.documents._REMEMBER_FROM", 1 << 30)
    assert (quick, 0) == run(tmp_path / "slow.tape", seed, *KINDS[kind], changes)
    _, asked, divergences, _ = quick
    assert bool(divergences) == bool(changes) == (len(asked) < TURNS)
    assert kind != "clock" or shortcuts == len(asked)


def test_what_is_forgotten_for_want_of_memory_is_only_read_again(tmp_path, monkeypatch):
    roomy = run(tmp_path / "roomy.tape", 0, *KINDS["ids"], 3)
    monkeypatch.setattr("retape.store.history._SLACK", 1000)
    monkeypatch.setattr("retape.store.history._MEMORY", 8000)
    assert run(tmp_path / "tight.tape", 0, *KINDS["ids"], 3) == roomy
