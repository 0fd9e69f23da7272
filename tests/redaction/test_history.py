"""The shortcut for a chat's history, against the slow way."""

import json
import random

import pytest

from retape.redaction.documents import Documents
from support.secrets import answered_json, redactor, sent

LINES = ["see https://a.test/x", 'token = lexer.next("key")', "DB_PASSWORD=hunter{}", "it was hunter{}", "lorem " * 80]


def chats(chance, turns):
    """Requests of conversations that interleave, with the time in the system prompt and a marker that moves."""
    tools = [{"name": f"tool{n}", "description": "takes an api_key: str. " * 20} for n in range(6)]
    histories = [[{"content": "the same opening " * 150}] for _ in range(3)]
    for turn in range(turns):
        history = chance.choice(histories)
        lines = (chance.choice(LINES).format(chance.randrange(100, 140)) for _ in range(4))
        history.append({"content": "\n".join(lines), "input": {"password": f"pw{turn}"} if turn % 7 == 0 else {}})
        if chance.random() < 0.1:
            del history[chance.randrange(len(history))]
        marked = [*history[:-1], *({**last, "cache_control": {"type": "ephemeral"}} for last in history[-1:])]
        yield {"system": f"It is {turn} o'clock", "messages": marked, "tools": tools}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_it_gives_what_a_search_of_the_whole_request_gives(seed, monkeypatch):
    requests = list(chats(random.Random(seed), 40))

    def redacted():
        redacting = redactor()
        return [
            (sent(redacting, each), answered_json(redacting, {"token": f"q7Lw02Zk9Xv{n}"}))
            for n, each in enumerate(requests)
        ]

    quick = redacted()
    monkeypatch.setattr("retape.store.history.LONG", 1 << 30)
    monkeypatch.setattr("retape.redaction.documents._REMEMBER_FROM", 1 << 30)
    assert quick == redacted()
    assert "DB_PASSWORD=hunter" not in json.dumps(quick)


def test_a_turn_is_searched_only_where_it_is_new(monkeypatch):
    sizes, search = [], Documents.edits

    def measured(self, data, *arguments, **options):
        sizes.append(len(data))
        return search(self, data, *arguments, **options)

    monkeypatch.setattr(Documents, "edits", measured)
    redacting, history = redactor(), []
    for turn in range(60):
        history.append({"content": f"{turn}: DB_PASSWORD=hunter22 at https://a.test/ " + "lorem " * 200})
        sent(redacting, {"system": f"It is {turn}", "messages": [*history[:-1], {**history[-1], "cache_control": 1}]})
    assert len(sizes) >= 60 and max(sizes[6:]) < 4 * len(json.dumps(history[-1]))
