"""Whatever the bytes are, nothing that reads them raises."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retape.analysis.costs import cost_of
from retape.dialects.effects import remote_tools
from retape.dialects.identify import identify
from retape.dialects.plain import arguments_of, result_of
from retape.dialects.reading import read_turn, read_turns
from retape.dialects.retrieval import retrieved
from retape.dialects.streams import ends_stream
from retape.jsontext.framing import AWS_EVENT_STREAM, SSE, split_stream
from retape.store.events import Message, MessageType, Sender
from support import corpus, steps

ODD_VALUES = [None, True, -1, 0, 1e308, 10**30, "", "x", "\ud800", [], [None], [[1]], ["x"], [{}], {}, {"type": []}]
ODD_BODIES = [
    b"", b"null", b"[]", b"[[]]", b'"text"', b"{", b"\xff\xfe", b"\0" * 20, b"[" * 5000 + b"]" * 5000, b"9" * 5000,
    b'{"input":' * 2000 + b"1" + b"}" * 2000, b'{"usage": {"prompt_tokens": NaN, "cost": 1e999}}', b"data: [\n\n",
    b"<html>502 Bad Gateway</html>", b'{"jsonrpc": "2.0", "method": "tools/call", "params": [1]}',
]  # fmt: skip
URLS = [
    "https://api.openai.com/v1/chat/completions",
    "https://api.openai.com/v1/responses",
    "https://api.openai.com/v1/embeddings",
    "https://api.anthropic.com/v1/messages",
    "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent",
    "https://bedrock-runtime.us-east-1.amazonaws.com/model/a.b/converse",
    "https://bedrock-runtime.us-east-1.amazonaws.com/model/a.b/invoke",
    "https://generativelanguage.googleapis.com/v1beta/interactions",
    "https://api.cohere.com/v1/chat",
    "https://api.cohere.com/v2/chat",
    "https://ollama.com/api/chat",
    "https://api.tavily.com/search",
    "https://shop.test/mcp?%ff=%",
    "retape://boundary/mcp/tools/call",
]


def read_all(step):
    event = steps.event_of(step)
    turns = read_turns(event)
    for turn in turns:
        assert isinstance(turn.reply.text, str) and isinstance(turn.prompt.system, str)
        assert all(isinstance(call.name, str) and isinstance(call.id, str) for call in turn.reply.calls)
        assert (cost_of(turn, steps.BEGAN) or 0) >= 0
    if not turns:
        json.dumps([arguments_of(event, 1 << 20), retrieved(result_of(event, 1 << 20))], allow_nan=False)
    assert all(isinstance(name, str) for name in remote_tools(event.request))
    return turns


def twist(value, chance):
    """`value` with some of its parts swapped for values of other types."""
    if chance.random() < 0.08:
        return chance.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {key: twist(inner, chance) for key, inner in value.items()}
    return [twist(inner, chance) for inner in value] if isinstance(value, list) else value


def twist_body(data, chance):
    def line(text):
        head = b"data: " if text.startswith(b"data: ") else b""
        try:
            return head + json.dumps(twist(json.loads(text.removeprefix(head)), chance)).encode()
        except ValueError:
            return text

    return b"\n".join(map(line, data.split(b"\n"))) if b"data: " in data[:200] else line(data)


@pytest.mark.parametrize("url", URLS)
def test_bodies_that_are_no_document_read_as_empty(url):
    for body in ODD_BODIES:
        for status in (200, 500):
            assert not any(turn.reply.calls for turn in read_all(steps.http("POST", url, body, body, status)))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_real_exchanges_with_values_of_the_wrong_type_still_read(seed):
    chance = random.Random(seed)
    for _, each in corpus.http_exchanges():
        asked, answered = twist_body(each.request_body, chance), twist_body(each.response_body, chance)
        each = each._replace(request_body=asked, response_body=answered)
        read_all(steps.step(each.request(), each.response()))


def test_real_conversations_with_values_of_the_wrong_type_still_read():
    chance = random.Random(0)
    live = "generativelanguage.googleapis.com/ws/google.ai.generativelanguage.v1beta.Service.BidiGenerateContent"
    for run in corpus.websocket_runs() * 3:
        sent = [Message(Sender(who), MessageType.TEXT, twist_body(text.encode(), chance)) for who, text in run.messages]
        for place in (live, "api.openai.com/v1/realtime", "api.openai.com/v1/responses"):
            read_all(steps.http("GET", f"wss://{place}", status=101, messages=sent))


def test_a_stream_cut_anywhere_yields_the_start_of_its_text():
    chance, partial = random.Random(0), 0
    for name, each in corpus.http_exchanges():
        whole = read_turn(each.request(), each.response())
        for _ in range(4 if whole and whole.streamed else 1):
            cut = each._replace(response_body=each.response_body[: chance.randrange(len(each.response_body) + 1)])
            for turn in read_all(steps.step(cut.request(), cut.response())):
                assert whole.reply.text.startswith(turn.reply.text), name
                partial += turn.reply.text not in ("", whole.reply.text)
    assert partial > 50


@given(
    st.lists(st.sampled_from([b"data: ", b"\n", b"\r", b"\0", b"\0\0\0\x10", b"{", b"}", b":message-type", b"\xff"]))
)
def test_any_bytes_split_into_pieces_that_join_again(pieces):
    data = b"".join(pieces)
    assert b"".join(split_stream(data, SSE)) == b"".join(split_stream(data, AWS_EVENT_STREAM)) == data
    assert ends_stream(data) is False


@given(st.text(), st.sampled_from(["/chat/completions", "/messages", ":predict", "/converse", "/_search", ""]))
def test_any_path_has_an_identity(text, ending):
    request = steps.http("POST", "https://api.openai.com/")["request"]
    request.target = f"/{text}{ending}"
    assert identify(request).operation
