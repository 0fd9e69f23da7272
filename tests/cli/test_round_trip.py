"""The main job: a real agent recorded once, then replayed with no origin and no key."""

import json
import random
import stat

import jsonschema
import pytest

from support.command import ROOT
from support.origin import Reply, sse

KEY = "sk-test-7d41c09be2a85f36"
CALL = {"id": "call_1", "type": "function", "function": {"name": "refund", "arguments": '{"amount": 40}'}}
TOOL_USE = {"type": "tool_use", "id": "toolu_1", "name": "refund", "input": {"amount": 40}}


def chat_completions(asked):
    message = {"role": "assistant", **({"content": "Done."} if asked["messages"][1:] else {"tool_calls": [CALL]})}
    reply = {"id": "c", "created": 1, "model": "gpt-x", "object": "chat.completion"}
    if not asked.get("stream"):
        return reply | {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    return sse(*[reply | {"choices": [{"index": 0, "delta": {"content": word}}]} for word in ("Do", "ne.")], "[DONE]")


def messages(asked):
    content = [{"type": "text", "text": "Done."} if asked["messages"][1:] else TOOL_USE]
    usage = {"input_tokens": 1, "output_tokens": 1}
    reply = {"id": "m", "type": "message", "role": "assistant", "model": "claude-x", "usage": usage}
    if not asked.get("stream"):
        return reply | {"content": content}
    events = [
        {"type": "message_start", "message": reply | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}}
            for t in ("Do", "ne.")
        ),
        {"type": "message_stop"},
    ]
    return sse(*[(event["type"], event) for event in events])


def world(request):
    if request.path == "/refund":
        return {"refunded": request.json["amount"]}
    assert KEY in (request.headers.get("authorization") or request.headers["x-api-key"])
    return (messages if request.path == "/v1/messages" else chat_completions)(request.json)


AGENTS = {
    "openai": """
        import asyncio, json, sys, httpx, openai
        ask = {"model": "gpt-x", "messages": [{"role": "user", "content": sys.argv[1]}]}
        message = openai.OpenAI().chat.completions.create(**ask).choices[0].message
        amount = json.loads(message.tool_calls[0].function.arguments)["amount"] * int(sys.argv[2])
        result = httpx.post("https://shop.test/refund", json={"amount": amount}).text
        ask["messages"] += [message.to_dict(), {"role": "tool", "tool_call_id": "call_1", "content": result}]
        print([chunk.choices[0].delta.content for chunk in openai.OpenAI().chat.completions.create(**ask, stream=True)])
        async def main():
            client = openai.AsyncOpenAI()
            print((await client.chat.completions.create(**ask)).choices[0].message.content)
            print([c.choices[0].delta.content async for c in await client.chat.completions.create(**ask, stream=True)])
        asyncio.run(main())
    """,
    "anthropic": """
        import asyncio, sys, httpx, anthropic
        ask = {"model": "claude-x", "max_tokens": 9, "messages": [{"role": "user", "content": sys.argv[1]}]}
        use = anthropic.Anthropic().messages.create(**ask).content[0]
        result = httpx.post("https://shop.test/refund", json={"amount": use.input["amount"] * int(sys.argv[2])}).text
        ask["messages"] += [
            {"role": "assistant", "content": [use.to_dict()]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": use.id, "content": result}]},
        ]
        with anthropic.Anthropic().messages.stream(**ask) as stream:
            print(list(stream.text_stream))
        async def main():
            client = anthropic.AsyncAnthropic()
            print((await client.messages.create(**ask)).content[0].text)
            async with client.messages.stream(**ask) as stream:
                print([text async for text in stream.text_stream])
        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("sdk", AGENTS)
@pytest.mark.slow
def test_an_agent_on_a_real_sdk_replays_and_a_change_is_named(retape, origin, sdk):
    origin.handler = world
    agent, prompt = (
        retape.agent(AGENTS[sdk]),
        "Please look at the order that came broken " * 20 + "and refund it today.",
    )
    replayed = retape.round_trip([*agent, prompt, "1"], origin, env=origin.as_proxy | {f"{sdk.upper()}_API_KEY": KEY})
    assert replayed.stdout == "['Do', 'ne.']\nDone.\n['Do', 'ne.']\n"
    assert [event.kind for event in retape.events()] == ["model", "tool", "model", "model", "model"]
    assert KEY not in repr([event.request.headers for event in retape.events()])
    connections = origin.connections

    changed = retape.replay([*agent, prompt, "10"], expect=123)
    assert "diverged at step 2 of 5: tool POST shop.test/refund (from cassette)" in changed.stderr
    assert "body.amount   expected 40   received 400" in changed.stderr
    assert changed.report["firstDivergence"] == {
        "seq": 2,
        "kind": "tool",
        "operation": "POST shop.test/refund",
        "source": "cassette",
        "reason": "changed",
        "differences": [{"path": "body.amount", "expected": 40, "received": 400}],
    }

    reworded = retape.replay([*agent, prompt.replace("today", "tomorrow"), "1"], expect=123)
    assert f"{sdk}.BadRequestError" in reworded.stderr and "Retape: replay diverged at step 1" in reworded.stderr
    assert reworded.report["blocked"] == 1  # so the SDK did not retry
    assert reworded.report["firstDivergence"]["differences"] == [
        {
            "path": "body.messages[0].content",
            "expected": "…and refund it today.",
            "received": "…and refund it tomorrow.",
        }
    ]
    assert origin.connections == connections
    schema = json.loads((ROOT / "docs/schemas/report.schema.json").read_text())
    for run in (replayed, changed, reworded):
        jsonschema.validate(run.report, schema)


def test_curl_round_trips_over_http_and_https(retape, origin, tls_origin):
    replayed = retape.round_trip(["curl", "-sS", f"{origin.url}/a", f"{tls_origin.url}/b"], origin, tls_origin)
    assert '"/a"' in replayed.stdout and '"/b"' in replayed.stdout
    assert (replayed.report["verdict"], replayed.report["matched"], replayed.report["liveCalls"]) == ("matched", 2, 0)
    assert stat.S_IMODE((retape.folder / "run.tape").stat().st_mode) == 0o600


def test_a_miss_is_the_contract_s_error_and_holds_no_prompt_text(retape, origin):
    retape.record(["curl", "-s", origin.url, "-d", "context length"])
    missed = retape.replay(["curl", "-si", origin.url, "-d", "rate limit"], expect=123)
    head, body = missed.stdout.split("\n\n")
    message = json.loads(body)["message"]
    assert head.startswith("HTTP/1.1 400 Retape") and "x-should-retry: false" in head
    assert "x-amzn-errortype: RetapeMiss" in head
    assert json.loads(body) == {
        "type": "error",
        "jsonrpc": "2.0",
        "id": None,
        "message": message,
        "error": {"type": "retape_miss", "code": -32000, "message": message, "status": "FAILED_PRECONDITION"},
    }
    assert "step 1" in message and "rate" not in message and "context" not in message


@pytest.mark.slow
def test_polling_gets_each_answer_in_turn_and_then_none(retape, origin):
    origin.handler = lambda request: f"{len(origin.requests)} "
    retape.record(["curl", "-s", *[origin.url] * 3])
    more = retape.replay(["curl", "-sf", *[origin.url] * 4], expect=123)
    assert (more.stdout, more.report["firstDivergence"]["reason"]) == ("1 2 3 ", "unexpected")
    fewer = retape.replay(["curl", "-s", *[origin.url] * 2], expect=123)
    assert [(each["seq"], each["reason"]) for each in fewer.report["divergences"]] == [(3, "unconsumed")]
    assert len(origin.requests) == 3


def test_a_recorded_crash_comes_back_as_that_crash(retape, origin):
    origin.handler = lambda request: Reply("no", 500)
    retape.record(["curl", "-sf", origin.url], expect=22)
    assert retape.replay(["curl", "-sf", origin.url], expect=22).report["verdict"] == "matched"


def test_replay_never_runs_the_command_that_the_cassette_stores(retape):
    retape.record(["touch", "ran"])
    (retape.folder / "ran").unlink()
    assert "CMD" in retape("replay", "run.tape", expect=2).stderr
    assert not (retape.folder / "ran").exists()


def test_a_report_that_cannot_be_written_stops_the_run_before_it_starts(retape):
    retape.record(["true"])
    for path, words in (("run.tape", "the cassette itself"), (".", "cannot write")):
        assert words in retape("replay", "run.tape", "--report", path, "--", "touch", "ran", expect=125).stderr
    assert not (retape.folder / "ran").exists()


@pytest.mark.slow
def test_the_demo_records_replays_and_diverges(retape):
    demo = retape("demo", expect=0)
    assert demo.stdout.count("agent: I have refunded $40.") == 2 and "1 real refund" in demo.stdout
    assert "body.amount   expected 40   received 4000" in demo.stderr


@pytest.mark.slow
def test_a_chat_that_repeats_its_history_takes_a_fortieth_of_its_bytes(retape, origin):
    chance, words = random.Random(1), (ROOT / "LICENSE").read_text().split()
    origin.handler = lambda request: {"role": "assistant", "content": " ".join(chance.choices(words, k=300))}
    chat = retape.agent(f"""
        import httpx
        messages = []
        with httpx.Client() as client:
            for turn in range(40):
                messages.append({{"role": "user", "content": f"Question {{turn}}"}})
                messages.append(client.post("{origin.url}/v1/chat", json={{"messages": messages}}).json())
    """)
    retape.round_trip(chat, origin)
    bodies = sum(event.request.body.size + event.response.body.size for event in retape.events())
    assert (retape.folder / "run.tape").stat().st_size <= bodies / 40
