"""Both exports come back as the cassette that they were made from."""

import gzip
import json
import stat
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mitmproxy.io import read_flows_from_paths

from retape.dialects.reading import read_turns
from retape.interchange.exporting import export
from retape.matching.matcher import Matcher
from retape.matching.misses import Misses
from retape.matching.traces.translator import Translator
from retape.settings.schema import Settings
from retape.store.body import Body, Chunk
from retape.store.reader import open_cassette
from support import steps, tapes
from support.corpus import http_runs
from support.interchange import imported
from support.origin import CUT, RESET, Reply, sse

FORMATS = pytest.mark.parametrize("format_", ["har", "otel"])
TOKEN = "Zq8Xw7Vt6Us5Rp4On3Lk2"


def exported(folder, cassette, format_):
    export(cassette, str(folder / "out"), format_)
    return (folder / "out").read_bytes()


def substance(cassette):
    """All of each event but what is derived from its request."""
    return [replace(event, keys=None, operation="", model=None) for event in cassette.events()]


def shop(request):
    return {
        "/stream": sse({"word": "café"}, "[DONE]"),
        "/binary": Reply(request.body[::-1], headers=[("content-type", "application/octet-stream")]),
        "/gzip": Reply(gzip.compress(b"packed"), headers=[("content-encoding", "gzip")]),
        "/reset": RESET,
        "/cut": Reply(iter([b"half", CUT])),
        "/busy": Reply({"error": "busy"}, 503),
    }.get(request.path) or {"customer": "ada@shop.test"}


@pytest.mark.slow
def test_both_exports_replay_the_agent_that_was_recorded(retape, start_origin, websocket_origin):
    origin = start_origin(tls=True, handler=shop)
    talker = websocket_origin(lambda socket: [socket.send(message[::-1]) for message in socket])
    retape.write("retape.toml", '[[redact]]\ndetect = "email"\naction = "marker"\n')
    agent = retape.agent(f"""
        import os, random, httpx, retape
        from websockets.sync.client import connect

        client = httpx.Client(base_url="{origin.url}", params={{"auth": os.environ["SHOP_TOKEN"]}})

        @retape.boundary("random")
        def roll(sides):
            client.get("/inside")
            return random.randrange(sides)

        @retape.boundary("tool")
        def broken():
            raise KeyError("sold out")

        print(roll(10**12))
        try:
            broken()
        except KeyError as error:
            print(repr(error))
        for path in ("/stream", "/binary", "/gzip", "/reset", "/cut", "/busy"):
            try:
                got = client.post(path, content=bytes(range(256)))
                print(got.status_code, got.content)
            except httpx.TransportError as error:
                print(type(error).__name__)
        client.post("/mail", json={{"to": client.get("/customer").json()["customer"], "cc": "bob@shop.test"}})
        with connect("{talker}") as socket:
            for message in ("grüße", b"\\xff\\0"):
                socket.send(message)
                print(socket.recv())
    """)
    said = retape.record(agent, "--label", "prompt=v7", env={"SHOP_TOKEN": TOKEN}).stdout
    recorded, connections = open_cassette(str(retape.folder / "run.tape")), origin.connections

    for format_ in ("har", "otel"):
        retape("export", "run.tape", "out", "--format", format_, expect=0)
        retape("import", "out", "back.tape", "--force", expect=0)

        back = open_cassette(str(retape.folder / "back.tape"))
        assert list(back.events()) == list(recorded.events())
        assert (back.seal, back.header.labels, back.header.rules) == (
            recorded.seal,
            {"prompt": "v7"},
            recorded.header.rules,
        )
        assert retape.replay(agent, tape="back.tape").stdout == said
        text = (retape.folder / "out").read_text()
        assert TOKEN not in text and "@shop.test" not in text
        assert stat.S_IMODE((retape.folder / "out").stat().st_mode) == 0o600
    assert origin.connections == connections


@FORMATS
def test_every_field_of_an_event_comes_back(tmp_path, format_):
    events = tapes.varied_events()
    for event in events:
        if event.response:
            event.response.headers = [("link", "<a>"), ("link", "<\xff>")]
    cassette = open_cassette(str(tapes.write(tmp_path / "old.tape", events)))

    assert substance(imported(tmp_path, exported(tmp_path, cassette, format_))[0]) == substance(cassette)


@FORMATS
@settings(max_examples=30)
@given(
    chunks=st.lists(st.binary(min_size=1) | st.text(min_size=1).map(str.encode)),
    asked=st.binary(),
    target=st.text(st.characters(codec="latin-1")),
)
@pytest.mark.slow
def test_any_bytes_come_back_in_the_same_chunks(tmp_path_factory, format_, chunks, asked, target):
    folder = tmp_path_factory.mktemp("bytes")
    event = tapes.event(1, asked, Body(Chunk(data, number / 64) for number, data in enumerate(chunks)))
    event.response.headers, event.request.target = [], f"/{target}"
    cassette = open_cassette(str(tapes.write(folder / "old.tape", [event])))

    assert substance(imported(folder, exported(folder, cassette, format_))[0]) == substance(cassette)


def test_mitmproxy_reads_the_har(tmp_path):
    run = [
        *steps.agent_run(("refund", {"amount": 40}, {"ok": True})),
        steps.http("GET", "https://shop.test/a.png", None, b"\x89PNG\0"),
    ]
    exported(tmp_path, steps.write_tape(tmp_path / "old.tape", run), "har")

    flows = read_flows_from_paths([str(tmp_path / "out")])

    assert [(flow.request.url, flow.request.content, flow.response.content) for flow in flows] == [
        (step["request"].url, step["request"].body.read(), step["response"].body.read()) for step in run
    ]


def test_a_body_that_was_edited_in_the_har_is_the_one_that_is_imported(tmp_path):
    cassette = steps.write_tape(
        tmp_path / "old.tape", [steps.http("GET", f"https://shop.test/{n}", None, "old") for n in "ab"]
    )
    document = json.loads(exported(tmp_path, cassette, "har"))
    del document["log"]["entries"][0]
    document["log"]["entries"][0]["response"]["content"]["text"] = "a new answer"

    (event,) = imported(tmp_path, document)[0].events()

    assert (event.seq, event.request.path, event.response.body.read()) == (1, "/b", b"a new answer")


def test_the_trace_has_the_gen_ai_names_and_is_valid_otlp(tmp_path, tracing_python):
    cassette = steps.write_tape(
        tmp_path / "old.tape", steps.agent_run(("refund", {"amount": 40}, {"ok": True}), temperature=0)
    )
    root, *spans = json.loads(exported(tmp_path, cassette, "otel"))["resourceSpans"][0]["scopeSpans"][0]["spans"]
    first, tool, last = (
        {pair["key"]: next(iter(pair["value"].values())) for pair in span["attributes"]} for span in spans
    )

    assert [span["name"] for span in spans] == ["chat gpt-4o", "execute_tool POST shop.test/refund", "chat gpt-4o"]
    assert {span["parentSpanId"] for span in spans} == {root["spanId"]}
    assert (first["gen_ai.provider.name"], first["gen_ai.usage.input_tokens"]) == ("openai", "1000")
    assert first["gen_ai.request.temperature"] == 0
    assert json.loads(first["gen_ai.system_instructions"]) == [{"type": "text", "content": "You handle refunds."}]
    call = {"type": "tool_call", "id": "call_2_0", "name": "refund", "arguments": {"amount": 40}}
    assert json.loads(first["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [call], "finish_reason": "tool_call"}
    ]
    assert json.loads(tool["gen_ai.tool.call.result"]) == {"ok": True}
    assert [message["role"] for message in json.loads(last["gen_ai.input.messages"])] == ["user", "assistant", "tool"]
    parse = (
        "import sys; from google.protobuf.json_format import Parse;"
        "from opentelemetry.proto.trace.v1.trace_pb2 import *;"
        "print(len(Parse(open(sys.argv[1]).read(), TracesData()).resource_spans[0].scope_spans[0].spans))"
    )
    assert subprocess.check_output([tracing_python(), "-c", parse, tmp_path / "out"], text=True) == "4\n"


@pytest.mark.slow
def test_real_traffic_survives_both_exports_and_matches_by_its_gen_ai_names_alone(tmp_path):
    exchanges = [exchange for run in http_runs()[::6] for exchange in run.exchanges]
    run = [steps.step(exchange.request(), exchange.response()) for exchange in exchanges]
    cassette, _ = imported(tmp_path, exported(tmp_path, steps.write_tape(tmp_path / "old.tape", run), "har"))
    before = substance(cassette)
    document = json.loads(exported(tmp_path, cassette, "otel"))
    assert substance(imported(tmp_path, document)[0]) == before and len(before) == len(exchanges)

    chats = ("openai.chat", "openai.responses", "anthropic.messages", "gemini.generateContent", "bedrock.converse")
    spans = document["resourceSpans"][0]["scopeSpans"][0]["spans"]
    turns = {event.seq: turn for event in before for turn in read_turns(event)}
    kept = [seq for seq, turn in turns.items() if turn.operation in chats and turn.reply.parts and turn.prompt.messages]
    # The GenAI attributes name an inline file, and do not hold it.
    kept = [seq for seq in kept if "characters inline" not in json.dumps(spans[seq]["attributes"])]
    spans[:] = [spans[seq] for seq in kept]
    for span in spans:
        span["attributes"] = [pair for pair in span["attributes"] if pair["key"] != "retape.event"]
    traced, _ = imported(tmp_path, document)
    redactor = Settings().redactor({})
    translator = Translator(matcher := Matcher(traced, Settings().keyer(redactor)), redactor)

    assert len(kept) > 100
    for seq in kept:
        request = before[seq - 1].request
        asked = redactor.request(translator.as_traced(request))
        match = matcher.find(reading := matcher.read(asked))
        assert match, Misses(matcher).miss(asked, reading)
        matcher.take(match)
        (turn,) = read_turns(
            replace(before[seq - 1], response=translator.as_asked(request, match.entry, match.entry.response()))
        )
        assert turn.reply.text == turns[seq].reply.text
        assert turn.reply.calls == [call for call in turns[seq].reply.calls if not call.remote]


def test_an_encrypted_cassette_is_exported_only_when_told_to_be_in_the_clear(retape):
    identity = pytest.importorskip("pyrage").x25519.Identity.generate()
    retape.write("key.txt", f"{identity}\n")
    exported(retape.folder, steps.write_tape(retape.folder / "old.tape", steps.agent_run()), "har")
    retape("import", "out", "run.tape", "--recipient", identity.to_public(), "--keep", "1d", expect=0)

    refused = retape("export", "run.tape", "run.har", "--identity", "key.txt", expect=125)

    assert "--plaintext" in refused.stderr and not (retape.folder / "run.har").exists()
    assert (
        "Refunded."
        in retape("export", "run.tape", "-", "--format", "har", "--identity", "key.txt", "--plaintext").stdout
    )


def test_exporting_does_not_lift_an_invalidation(retape):
    steps.write_tape(retape.folder / "run.tape", steps.agent_run())
    retape("invalidate", "run.tape", "--reason", "wrong prices", expect=0)
    retape("export", "run.tape", "run.har.gz", expect=0)

    back, _ = imported(retape.folder, (retape.folder / "run.har.gz").read_bytes())

    assert back.invalidated.reason == "wrong prices"
