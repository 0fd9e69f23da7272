"""Real SDKs, traced by real instrumentations, imported, and replayed with no key and no provider."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.origin import Reply

pytestmark = pytest.mark.slow

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def both_ways(*apis):
    return [f"{api}{way}" for api in apis for way in ("", ":stream")]


@pytest.fixture
def trace(retape, keys, tracing_python):
    def run(family, *command, env):
        python = tracing_python(".venv-tracing-v2" if family == "openai-v2" else ".venv-tracing")
        arguments = [python, Path(__file__).with_name("traced.py"), family, "trace.jsonl", *command]
        done = subprocess.run(
            arguments, cwd=retape.folder, env=retape.environ | keys | env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("family", "env", "apis"),
    [
        ("official", {CAPTURE: "SPAN_ONLY"}, both_ways("chat", "responses", "anthropic", "gemini", "bedrock")),
        ("official", {CAPTURE: "EVENT_ONLY"}, ["chat", "anthropic:stream"]),
        ("openai-v2", {CAPTURE: "true"}, both_ways("chat")),
        ("openllmetry", {}, both_ways("chat", "responses", "anthropic")),
        ("openinference", {}, both_ways("chat", "responses")),
    ],
    ids=["spans", "log-records", "message-events", "openllmetry", "openinference"],
)
def test_a_traced_run_replays_the_agent_that_made_it(retape, trace, provider, weather_agent, family, env, apis):
    command = [weather_agent, provider.url, *apis]
    said = trace(family, *command, env=env)
    calls = len(provider.requests)

    retape("import", "trace.jsonl", "run.tape", expect=0)
    replayed = retape.replay([sys.executable, *command])

    assert replayed.stdout == said and "21 °C in Zürich" in said
    assert replayed.report["matched"] == calls == len(provider.requests) == 2 * len(apis)
    assert {event.source for event in retape.events()} == {"fixture"}


def test_a_trace_without_content_names_each_span_and_writes_nothing(retape, trace, provider, weather_agent):
    trace("official", weather_agent, provider.url, "chat", env={})
    lines = [json.loads(line) for line in (retape.folder / "trace.jsonl").read_text().splitlines()]
    ids = [line["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["spanId"] for line in lines if "resourceSpans" in line]

    refused = retape("import", "trace.jsonl", "run.tape", expect=125)

    assert len(ids) == 2 and CAPTURE in refused.stderr
    for id_ in ids:
        assert f"span {id_} (chat gpt-5) lacks gen_ai.input.messages and gen_ai.output.messages" in refused.stderr
    assert not list(retape.folder.glob("*.tape"))


def test_a_traced_error_is_raised_again(retape, trace, origin):
    origin.handler = lambda request: Reply({"error": {"message": "Slow down."}}, 429, [("retry-after-ms", "1")])
    agent = retape.agent(f"""
        import openai
        try:
            openai.OpenAI(base_url="{origin.url}/v1").chat.completions.create(
                model="gpt-5", messages=[{{"role": "user", "content": "Hi"}}]
            )
        except openai.RateLimitError as error:
            print(error.status_code, "Slow down." in error.message)
    """)
    said = trace("official", agent[1], env={CAPTURE: "SPAN_ONLY"})

    retape("import", "trace.jsonl", "run.tape", expect=0)

    assert retape.replay(agent).stdout == said == "429 True\n"
