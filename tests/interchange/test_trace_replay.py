"""What counts when a request is matched against a trace, and what is rebuilt."""

import base64
import json

import pytest

from retape.errors import InputError
from support.interchange import chat_span, imported, otlp, said, span

CALL = {"type": "tool_call", "id": "call_1", "name": "refund", "arguments": {"amount": 40}}
RESULT = {"type": "tool_call_response", "id": "call_1", "response": {"ok": True}}
SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}}}
PICTURE = bytes(range(250, 256)) * 200
BLOB = {"type": "blob", "modality": "image", "content": base64.b64encode(PICTURE).decode()}
TRACED = chat_span(
    1,
    [said("system", "Be brief."), said("user", "Refund it.", BLOB), said("assistant", CALL), said("tool", RESULT)],
    said("assistant", "Refunded, Zoë."),
    {
        "gen_ai.request.temperature": 0.20000000298023224,
        "gen_ai.tool.definitions": [
            {"type": "function", "name": "refund", "description": "Pay.", "parameters": SCHEMA}
        ],
    },
)


def chat(system="Be brief.", question="Refund it.", picture=PICTURE, amount=40, ok=True, about="Pay.", **fields):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(picture).decode()}"}}
    call = {"id": "call_1", "function": {"name": "refund", "arguments": json.dumps({"amount": amount})}}
    messages = [
        {"role": "system", "content": system},
        {"role": "user", "content": [{"type": "text", "text": question}, image]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": json.dumps({"ok": ok})},
    ]
    tools = [{"type": "function", "function": {"name": "refund", "description": about, "parameters": SCHEMA}}]
    return {"model": "gpt-5", "messages": messages, "tools": tools, "temperature": 0.2, **fields}


def ask(*bodies, url="https://api.openai.com/v1/chat/completions"):
    return lambda proxy: [proxy.httpx().post(url, json=body) for body in bodies]


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"system": "Be long."}, "body.system_instructions"),
        ({"question": "Refund it. "}, "body.messages[0].parts[0].content"),
        ({"picture": PICTURE + b"!"}, "body.messages[0].parts[1].uri"),
        ({"amount": 400}, "body.messages[1].parts[0].arguments.amount"),
        ({"ok": False}, "body.messages[2].parts[0].response.ok"),
        ({"about": "Pay twice."}, "body.tools[0].description"),
        ({"model": "gpt-4o"}, "body.model"),
        ({"temperature": 1}, "body.temperature"),
    ],
)
def test_a_change_in_what_the_trace_kept_is_a_divergence_that_names_the_field(wire, tmp_path, change, path):
    imported(tmp_path, otlp(TRACED))

    (answer,) = wire.replay(ask(chat(**change)), diverges=True)

    (divergence,) = wire.report.to_json()["divergences"]
    assert answer.status_code == 400 and (divergence["reason"], divergence["source"]) == ("changed", "fixture")
    assert [difference["path"] for difference in divergence["differences"]] == [path]


def test_the_host_streaming_and_fields_that_the_trace_did_not_keep_do_not_count(wire, tmp_path):
    imported(tmp_path, otlp(TRACED))

    (answer,) = wire.replay(ask(chat(stream=True, user="u-7", top_p=0.5), url="http://gateway.test/chat/completions"))

    *chunks, done = [line.removeprefix("data: ") for line in answer.text.split("\n\n") if line]
    text = "".join(json.loads(chunk)["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    assert (answer.headers["content-type"], text, done) == ("text/event-stream", "Refunded, Zoë.", "[DONE]")


def test_a_traced_call_answers_once(wire, tmp_path):
    imported(tmp_path, otlp(TRACED))

    assert [answer.status_code for answer in wire.replay(ask(chat(), chat()), diverges=True)] == [200, 400]


def test_a_secret_in_a_traced_prompt_is_redacted_and_still_matches(wire, tmp_path):
    text = f"My key is sk-proj-{'Zq8Xw7Vt6Us5Rp4On3Lk2' * 3}"
    cassette, _ = imported(tmp_path, otlp(chat_span(1, [said("user", text)], said("assistant", f"You said: {text}"))))

    (answer,) = wire.replay(ask({"model": "gpt-5", "messages": [{"role": "user", "content": text}]}))

    [event] = cassette.events()
    assert "Zq8X" in answer.text and b"Zq8X" not in event.response.body.read() + event.request.body.read()


def test_ollama_and_bedrock_invoke_get_their_own_shapes(wire, tmp_path):
    asked, answer, model = [said("user", "Hi")], said("assistant", "Hello.", CALL), "anthropic.claude"
    imported(tmp_path, otlp(chat_span(1, asked, answer, {"gen_ai.request.model": model})))
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}

    (ollama,) = wire.replay(ask(body, url="http://ollama.test/api/chat"))
    (bedrock,) = wire.replay(ask(body | {"anthropic_version": "1"}, url=f"http://aws.test/model/{model}/invoke"))

    assert ollama.json()["message"]["tool_calls"] == [{"function": {"name": "refund", "arguments": {"amount": 40}}}]
    assert (bedrock.json()["stop_reason"], bedrock.json()["content"][0]["text"]) == ("tool_use", "Hello.")


def test_a_traced_tool_answers_for_a_boundary_of_its_name(retape):
    tool = {
        "gen_ai.tool.name": "refund",
        "gen_ai.tool.call.arguments": {"amount": 40},
        "gen_ai.tool.call.result": {"ok": 1},
    }
    asking = chat_span(1, [said("user", "Hi")], said("assistant", CALL))
    imported(retape.folder, otlp(asking, span(2, tool | {"gen_ai.operation.name": "execute_tool"})))
    agent = retape.agent("""
        import json, os, httpx, retape

        @retape.boundary("tool")
        def refund(amount):
            raise SystemExit("the tool ran")

        asked = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hi"}]}
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        reply = httpx.post("https://api.openai.com/v1/chat/completions", json=asked, headers=headers).json()
        print(refund(**json.loads(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])))
    """)

    assert retape.replay(agent).stdout == "{'ok': 1}\n"
    shown = retape("show", "run.tape", expect=0).stdout
    assert "gpt-5" in shown and "refund" in shown


def test_spans_of_one_call_at_several_layers_are_one_event(tmp_path):
    asked, answer = [said("user", "Hi")], said("assistant", "Hello.")
    layers = [chat_span(1, asked, answer), chat_span(2, asked, answer, parent=1), chat_span(3, None, None, parent=2)]

    assert len(imported(tmp_path, otlp(*layers))[0].entries) == 1


def test_one_trace_can_be_chosen_from_several(tmp_path):
    both = otlp(*[chat_span(n, [said("user", f"Question {n}")], said("assistant", "Yes."), trace=n) for n in (1, 2)])

    (event,) = imported(tmp_path, both, trace=f"{2:032x}")[0].events()

    assert b"Question 2" in event.request.body.read()
    with pytest.raises(InputError, match=f"has no trace 3. It has: {1:032x}, {2:032x}"):
        imported(tmp_path, both, trace="3")


def test_older_numbered_attributes_and_the_console_exporter_are_read_too(wire, tmp_path):
    attributes = {
        "llm.request.type": "chat",
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Hi",
        "gen_ai.completion.0.role": "assistant",
        "gen_ai.completion.0.tool_calls.0.id": "call_1",
        "gen_ai.completion.0.tool_calls.0.name": "refund",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"amount": 40}',
    }
    times = {"start_time": "2026-01-01T00:00:00.000000Z", "end_time": "2026-01-01T00:00:01.000000Z"}
    printed = [{"context": {"trace_id": "0x1", "span_id": f"0x{n}"}, "attributes": attributes, **times} for n in (1, 2)]
    imported(tmp_path, "\n".join(json.dumps(each, indent=4) for each in printed))

    answers = wire.replay(ask(*[{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}] * 2))

    call = {"id": "call_1", "type": "function", "function": {"name": "refund", "arguments": '{"amount":40}'}}
    assert [answer.json()["choices"][0]["message"]["tool_calls"] for answer in answers] == [[call]] * 2


@pytest.mark.parametrize(
    ("traced", "problem"),
    [
        (chat_span(1, [said("user", "Hi")], None), r"0001 \(chat\) lacks gen_ai.output.messages\n"),
        (chat_span(1, '[{"role": "user", "par', said("assistant", "Hi")), "all of gen_ai.input.messages, which is cut"),
        (chat_span(1, [said("user", {"type": "text"})], said("assistant", "Hi")), "the text in gen_ai.input.messages"),
        (span(1, {"gen_ai.operation.name": "embeddings"}), "lacks the vectors"),
        (span(1, {"http.request.method": "GET"}), "has 1 span, and none is a call of a model"),
    ],
)
def test_a_trace_that_could_not_be_replayed_is_refused(tmp_path, traced, problem):
    with pytest.raises(InputError, match=problem):
        imported(tmp_path, otlp(traced))

    assert not list(tmp_path.glob("*.tape"))
