"""`TurnReader` gives what `read_turns` gives, and parses only what is new."""

import json
import random

import pytest

from retape.dialects import shared_items
from retape.dialects.reading import TurnReader, read_turns
from retape.store import history
from support import steps

ANTHROPIC, CHAT, RESPONSES = "/v1/messages", "/v1/chat/completions", "/v1/responses"
GEMINI, BEDROCK, OLLAMA = "/v1beta/models/g:generateContent", "/model/a.b/converse", "/api/chat"


def message(path, chance):
    text, role = chance.randbytes(300).hex(), chance.choice(["user", "assistant", "assistant", "system"])
    call = {"type": "function_call", "call_id": text[:4], "name": "f", "arguments": "{}"}
    others = {
        ANTHROPIC: [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": text}]}],
        CHAT: [{"role": "tool", "tool_call_id": "t", "content": text}],
        RESPONSES: [call, {"type": "function_call_output", "output": text}, {"type": "additional_tools"}],
    }
    plain = {GEMINI: {"parts": [{"text": text}]}, BEDROCK: {"content": [{"text": text}]}}.get(path, {"content": text})
    return chance.choice([{"role": role} | plain, *others.get(path, [])])


def events(path, seed):
    """Two chats that take turns at random, with a moving marker and the time, and that sometimes lose a message."""
    chance, chats = random.Random(seed), [[], []]
    name = {RESPONSES: "input", GEMINI: "contents"}.get(path, "messages")
    for turn in range(30):
        said = chance.choice(chats)
        said += [message(path, chance) for _ in range(3)]
        if chance.random() < 0.2:
            del said[chance.randrange(len(said))]
        sent = [*said[:-1], said[-1] | {"cache_control": {"type": "ephemeral"}}]
        body = {"model": "m", "max_tokens": 9, "system": f"Minute {turn}. " + "Be kind. " * 500, name: sent}
        yield steps.event_of(steps.http("POST", f"https://gateway.test{path}", body, {}))


@pytest.mark.parametrize("path", [ANTHROPIC, CHAT, RESPONSES, GEMINI, BEDROCK, OLLAMA])
def test_a_chat_reads_as_it_does_whole_and_no_message_is_parsed_twice(path, monkeypatch):
    parsed, parse = [], shared_items.parse
    monkeypatch.setattr(shared_items, "parse", lambda data: parsed.append(data) or parse(data))
    reader = TurnReader()
    read = [(event, reader.read(event, reader.split(event))) for event in events(path, 1)]
    assert all(turns and turns == read_turns(event) for event, turns in read)
    assert len(set(parsed)) == len(parsed) > 90


@pytest.mark.parametrize("end", ['{"role": oops}]}', '{"role": "user"}], "messages": "none"}', '{"role": "user"}]} x'])
def test_a_request_that_only_looks_like_a_chat_reads_as_it_does_whole(end):
    body = f'{{"model": "m", "messages": [{json.dumps(steps.user("x" * history.LONG))}, {end}'
    event, reader = steps.event_of(steps.http("POST", f"https://api.openai.com{CHAT}", body)), TurnReader()
    assert reader.read(event, reader.split(event)) == read_turns(event)
