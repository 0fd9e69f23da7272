"""The text and tool calls that Retape reads are those that each provider's own SDK parses from the same bytes."""

import json
from collections import defaultdict

import anthropic
import boto3
import cohere
import ollama
import openai
import pytest
from google import genai
from openai.lib.streaming.chat import ChatCompletionStreamState

from retape.dialects.reading import read_turn
from retape.store.events import media_type
from support import corpus, steps
from support.origin import Reply

NO_COMPLETIONS = ("/test_invalid_response", "/test_text_response")
HELLO = [{"role": "user", "content": "Hello"}]


def chat_reader(url):
    client = openai.OpenAI(base_url=url, api_key="none")

    def read(streamed):
        answer = client.chat.completions.create(model="m", messages=HELLO, stream=streamed)
        if streamed:
            state = ChatCompletionStreamState()
            for chunk in answer:
                for choice in chunk.choices:
                    # The accumulator trips over fields that other hosts add, so it gets OpenAI's own.
                    choice.delta.model_extra.clear()
                    choice.delta.content = text_of(choice.delta.content)
                state.handle_chunk(chunk.model_copy(update={"object": "chat.completion.chunk"}))
            answer = state.current_completion_snapshot
        message = answer.choices[0].message
        calls = [(call.id, call.function.name, loads(call.function.arguments)) for call in message.tool_calls or ()]
        return text_of(message.content) + (message.refusal or ""), calls

    return read


def text_of(content):
    """Mistral sends blocks where OpenAI sends a string."""
    return "".join(block.get("text", "") for block in content) if isinstance(content, list) else content or ""


def loads(arguments):
    return (json.loads(arguments or "{}") or {}) if isinstance(arguments, str | None) else arguments


def responses_reader(url):
    client = openai.OpenAI(base_url=url, api_key="none")

    def read(streamed):
        answer = client.responses.create(model="m", input="Hello", stream=streamed)
        if streamed:
            items = [event.item for event in answer if event.type == "response.output_item.done"]
        else:
            items = answer.output
        blocks = [block for item in items if item.type == "message" for block in item.content]
        own = [item for item in items if item.type == "function_call" or is_own_search(item)]
        calls = [(item.call_id, getattr(item, "name", "tool_search"), loads(item.arguments)) for item in own]
        return "".join(block.text if block.type == "output_text" else block.refusal for block in blocks), calls

    return read


def is_own_search(item):
    return item.type == "tool_search_call" and item.execution == "client"


def anthropic_reader(url):
    messages = anthropic.Anthropic(base_url=url, api_key="none").beta.messages

    def read(streamed):
        if streamed:
            with messages.stream(model="m", messages=HELLO, max_tokens=1) as stream:
                blocks = stream.get_final_message().content
        else:
            blocks = messages.create(model="m", messages=HELLO, max_tokens=1).content
        calls = [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"]
        return "".join(block.text for block in blocks if block.type == "text"), calls

    return read


def gemini_reader(url):
    client = genai.Client(api_key="none", vertexai=False, http_options={"base_url": url})

    def read(streamed):
        ask = {"model": "m", "contents": "Hello", "config": {"automatic_function_calling": {"disable": True}}}
        answers = client.models.generate_content_stream(**ask) if streamed else [client.models.generate_content(**ask)]
        answers = list(answers)
        calls = [(call.id or "", call.name, call.args or {}) for each in answers for call in each.function_calls or ()]
        return "".join(answer.text or "" for answer in answers), calls

    return read


def bedrock_reader(url):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)

    def read(streamed):
        if not streamed:
            blocks = client.converse(modelId="m")["output"]["message"]["content"]
            text = "".join(block.get("text", "") for block in blocks)
            uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        else:
            text, opened = "", defaultdict(lambda: {"input": ""})
            for event in client.converse_stream(modelId="m")["stream"]:
                block = event.get("contentBlockStart") or event.get("contentBlockDelta") or {}
                piece = block.get("start") or block.get("delta") or {}
                text += piece.get("text", "")
                if "toolUse" in piece:
                    use = opened[block["contentBlockIndex"]]
                    use |= piece["toolUse"] | {"input": use["input"] + piece["toolUse"].get("input", "")}
            uses = opened.values()
        own = [use for use in uses if use.get("type") != "server_tool_use"]
        return text, [(use["toolUseId"], use["name"], loads(use["input"])) for use in own]

    return read


def cohere_reader(url):
    client = cohere.ClientV2("none", base_url=url)

    def read(streamed):
        message = client.chat(model="m", messages=HELLO).message
        calls = [(call.id, call.function.name, loads(call.function.arguments)) for call in message.tool_calls or ()]
        return "".join(block.text for block in message.content or () if block.type == "text"), calls

    return read


def as_read(reply):
    return reply.text, [(call.id, call.name, call.arguments) for call in reply.calls if not call.remote]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("operation", "reader", "exchanges", "calls"),
    [
        ("openai.chat", chat_reader, 292, 123),
        ("openai.responses", responses_reader, 176, 58),
        ("anthropic.messages", anthropic_reader, 148, 61),
        ("gemini.generateContent", gemini_reader, 186, 86),
        ("bedrock.converse", bedrock_reader, 104, 40),
        ("cohere.chat", cohere_reader, 11, 5),
    ],
)
@pytest.mark.slow
def test_the_sdk_parses_the_same_text_and_calls(origin, operation, reader, exchanges, calls):
    read, compared, differing = reader(origin.url), [], []
    for name, exchange in corpus.http_exchanges():
        turn = read_turn(exchange.request(), exchange.response())
        # An SDK raises on an error within a stream, and on an answer that is no completion.
        if not turn or turn.operation != operation or turn.reply.error or name.endswith(NO_COMPLETIONS):
            continue
        headers = [("content-type", media_type(exchange.response_headers) if turn.streamed else "application/json")]
        origin.handler = lambda request, body=exchange.response_body, headers=headers: Reply(body, headers=headers)
        compared.append(read(turn.streamed))
        if compared[-1] != as_read(turn.reply):
            differing.append((name, compared[-1], as_read(turn.reply)))
    assert differing == []
    assert (len(compared), sum(len(found) for _, found in compared)) == (exchanges, calls)


def test_ollama_s_own_stream_reads_as_its_sdk_reads_it(origin):
    call = {"function": {"name": "refund", "arguments": {"amount": 40}}}
    deltas = [{"content": "One "}, {"content": "moment."}, {"content": "", "tool_calls": [call, call]}]
    lines = [{"model": "qwen3", "message": {"role": "assistant", **delta}, "done": False} for delta in deltas]
    lines.append(lines[-1] | {"message": {"role": "assistant"}, "done": True, "prompt_eval_count": 9, "eval_count": 4})
    body = "".join(json.dumps(line) + "\n" for line in lines)
    origin.handler = lambda request: Reply(body, headers=[("content-type", "application/x-ndjson")])

    parsed = list(ollama.Client(origin.url).chat("qwen3", HELLO, stream=True, options={"num_predict": 7}))
    sent = steps.http("POST", origin.url + origin.requests[0].target, origin.requests[0].json, body)
    turn = read_turn(sent["request"], sent["response"])

    functions = [call.function for each in parsed for call in each.message.tool_calls or ()]
    text = "".join(each.message.content or "" for each in parsed)
    assert as_read(turn.reply) == (text, [("", function.name, function.arguments) for function in functions])
    assert (turn.model, turn.prompt.parameters, turn.reply.usage.output) == ("qwen3", {"max_tokens": 7}, 4)


def test_cohere_s_stream_reads_as_its_sdk_reads_it(origin):
    def delta(type_, **message):
        return {"type": type_, "index": 0, "delta": {"message": message}}

    usage = {"billed_units": {"input_tokens": 9, "output_tokens": 4}}
    events = [
        delta("content-delta", content={"text": "One moment."}),
        delta("tool-call-start", tool_calls={"id": "c1", "type": "function", "function": {"name": "refund"}}),
        *(delta("tool-call-delta", tool_calls={"function": {"arguments": text}}) for text in ('{"amo', 'unt": 40}')),
        {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL", "usage": usage}},
    ]
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    origin.handler = lambda request: Reply(body, headers=[("content-type", "text/event-stream")])

    said, start, *pieces, end = cohere.ClientV2("none", base_url=origin.url).chat_stream(model="m", messages=HELLO)
    sent = steps.http("POST", origin.url + origin.requests[0].target, origin.requests[0].json, body)
    reply = read_turn(sent["request"], sent["response"]).reply

    call = start.delta.message.tool_calls
    arguments = json.loads("".join(piece.delta.message.tool_calls.function.arguments for piece in pieces))
    assert as_read(reply) == (said.delta.message.content.text, [(call.id, call.function.name, arguments)])
    assert (reply.finish_reason, reply.usage.input) == (end.delta.finish_reason, 9)


@pytest.mark.slow
def test_a_streamed_gemini_interaction_reads_as_its_sdk_reads_it(origin):
    def delta(index, **fields):
        return {"event_type": "step.delta", "index": index, "delta": fields}

    call = {"type": "function_call", "id": "c1", "name": "refund", "arguments": {}}
    events = [
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        delta(0, type="text", text="One moment."),
        {"event_type": "step.start", "index": 1, "step": call},
        *(delta(1, type="arguments_delta", arguments=text) for text in ('{"amo', 'unt": 40}')),
        {"event_type": "interaction.completed", "interaction": {"id": "i1", "status": "requires_action"}},
    ]
    body = "".join(f"event: {event['event_type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    origin.handler = lambda request: Reply(body, headers=[("content-type", "text/event-stream")])

    client = genai.Client(api_key="none", vertexai=False, http_options={"base_url": origin.url})
    _, said, start, *pieces, end = client.interactions.create(model="gemini-3", input="Hello", stream=True)
    sent = steps.http("POST", origin.url + origin.requests[0].target, origin.requests[0].json, body)
    turn = read_turn(sent["request"], sent["response"])

    arguments = json.loads("".join(piece.delta.arguments for piece in pieces))
    assert as_read(turn.reply) == (said.delta.text, [(start.step.id, start.step.name, arguments)])
    assert (turn.model, turn.prompt.messages[0].text) == ("gemini-3", "Hello")
    assert turn.reply.finish_reason == end.interaction.status
