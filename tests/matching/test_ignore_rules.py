import json
import uuid

import pytest

from retape.errors import SettingsError
from retape.matching.rebinding import rebound, with_rpc_ids
from retape.matching.rules import BackgroundRule, IgnoreRule, KindRule
from retape.store.body import Body, Chunk
from retape.store.events import Request, Response
from support.replays import Replay, post

A, B, X, Y = (str(uuid.UUID(int=n * 0x1357_9BDF_2468_ACE0_1357_9BDF_2468_ACE)) for n in (1, 2, 3, 4))


@pytest.mark.parametrize(
    ("rule", "old", "new", "matches"),
    [
        ({"json": "id"}, {"id": A, "n": 1}, {"id": X, "n": 1}, True),
        ({"json": "id"}, {"id": A, "n": 1}, {"id": X, "n": 2}, False),
        ({"json": "id"}, {"id": A, "n": 1}, {"n": 1}, True),
        ({"json": "id"}, {"a": {"id": A}}, {"a": {"id": X}}, False),
        ({"json": "..id"}, {"a": [{"id": A}]}, {"a": [{"id": X}]}, True),
        ({"json": "$.a[*].id"}, {"a": [{"id": 1}, {"id": 2}]}, {"a": [{"id": 3}, {"id": 4}]}, True),
        ({"json": "a[0].id"}, {"a": [{"id": 1}, {"id": 2}]}, {"a": [{"id": 3}, {"id": 4}]}, False),
        ({"json": '["a.b"]'}, {"a.b": 1}, {"a.b": 2}, True),
        ({"json": "args.id"}, {"args": '{"id": 1, "n": 1}'}, {"args": '{"id": 2, "n": 1}'}, True),
        ({"json": "args.id"}, {"args": '{"id": 1, "n": 1}'}, {"args": '{"id": 2, "n": 2}'}, False),
        ({"pattern": r"took (\d+)"}, {"s": "took 5, paid 40"}, {"s": "took 71, paid 40"}, True),
        ({"pattern": r"took (\d+)"}, {"s": "took 5, paid 40"}, {"s": "took 71, paid 41"}, False),
        ({"pattern": r"took (\d+)", "json": "t"}, {"s": "took 5"}, {"s": "took 71"}, False),
        ({"pattern": r"^\d+$", "json": "n"}, {"n": 5}, {"n": 6}, True),
        ({"pattern": r"^\d+$", "json": "n"}, {"n": 5}, {"n": "6"}, False),
        ({"json": "id", "host": "*.test", "path": "/v1/*", "kind": "tool"}, {"id": 1}, {"id": 2}, True),
        ({"json": "id", "host": "other.test"}, {"id": 1}, {"id": 2}, False),
        ({"json": "id", "kind": "model"}, {"id": 1}, {"id": 2}, False),
        ({"json": "id", "method": "put"}, {"id": 1}, {"id": 2}, False),
        ({"host": "api.test"}, {"id": 1}, ["anything"], True),
        ({"json": "m[*].id"}, {"m": [{"id": 1, "s": "\ud800"}]}, {"m": [{"id": 2, "s": "\ud800"}]}, True),
        ({"json": "m[*].id"}, {"m": [{"id": 1, "s": 2**70}]}, {"m": [{"id": 2, "s": 2**70 + 1}]}, False),
    ],
)
def test_a_rule_covers_what_it_names_and_no_more(rule, old, new, matches):
    assert Replay(post(old)).ask(post(new)) is None
    assert (Replay(post(old), ignore=[rule]).ask(post(new)) == 1) == matches


def test_rules_reach_the_query_the_path_and_counted_headers():
    def request(path, nonce, beta, page=1):
        return Request.at("GET", f"https://api.test/jobs/{path}?nonce={nonce}&page={page}", [("openai-beta", beta)])

    rules = [{"query": "nonce"}, {"header": "OpenAI-Beta"}, {"pattern": "^/jobs/([0-9a-f-]{36})$"}]
    assert Replay(request(A, 1, "a"), ignore=rules).ask(request(X, 2, "b")) == 1
    assert Replay(request(A, 1, "a"), ignore=rules).ask(request(X, 2, "b", page=2)) is None


@pytest.mark.parametrize("padding", ["", "é" * 30_000], ids=["short", "long"])
def test_a_bound_id_must_stand_wherever_the_old_one_stood(padding):
    def run(first, second, later):
        recorded = [post({"id": A}), post({"id": B}), post({"note": f"{padding} undo {A}"}, f"https://api.test/{A}")]
        replay = Replay(*recorded, ignore=[{"json": "id"}])
        sent = [post({"id": first}), post({"id": second})]
        sent.append(post({"note": f"{padding} undo {later}"}, f"https://api.test/{later}"))
        return [replay.ask(request) for request in sent]

    assert run(X, Y, X) == [1, 2, 3]
    assert run(X, Y, Y) == [1, 2, None]
    assert run(X, Y, A) == [1, 2, None]
    assert run(X, X, X)[1] is None


def test_an_idempotency_key_that_was_reused_must_be_reused():
    recorded = [post({"key": A}), post({"key": A})]
    replay = Replay(*recorded, ignore=[{"json": "key"}])
    assert [replay.ask(post({"key": X})), replay.ask(post({"key": Y}))] == [1, None]
    replay = Replay(*recorded, ignore=[{"json": "key", "bind": False}])
    assert [replay.ask(post({"key": X})), replay.ask(post({"key": Y}))] == [1, 2]


@pytest.mark.parametrize(("old", "new"), [("approved", "rejected"), ("0.123456s", "0.654321s"), ("a1", "b2")])
def test_words_measurements_and_short_values_are_not_bound(old, new):
    replay = Replay(post({"x": old}), ignore=[{"json": "x"}])
    assert replay.ask(post({"x": new})) == 1
    assert not replay.matcher.bindings.renamed


def test_an_answer_carries_the_new_id_even_where_a_stream_splits_it_into_deltas():
    replay = Replay(post({"id": A}), ignore=[{"json": "id"}])
    replay.ask(post({"id": X}))
    deltas = [{"choices": [{"index": 0, "delta": {"content": text}}]} for text in (f"see {A[:9]}", A[9:20], A[20:])]
    chunks = [Chunk(f"data: {json.dumps(delta)}\n\n".encode()) for delta in deltas]
    recorded = Response(201, [("content-type", "text/event-stream"), ("location", f"/jobs/{A}")], Body(chunks))
    answer = rebound(recorded, replay.matcher.bindings, {})
    events = [json.loads(line[6:]) for line in answer.body.read().splitlines() if line]
    assert "".join(event["choices"][0]["delta"]["content"] for event in events) == f"see {X}"
    assert ("location", f"/jobs/{X}") in answer.headers


def test_json_rpc_ids_follow_their_calls_when_those_trade_numbers():
    def call(id_, city):
        return post({"jsonrpc": "2.0", "id": id_, "method": "tools/call", "params": {"arguments": {"id": city}}})

    replay = Replay(call(1, "Oslo"), call(2, "Lisbon"))
    assert replay.ask(call(1, "Lisbon")) == 2
    stream = b'data: {"jsonrpc":"2.0","id":2,"method":"ping"}\n\ndata: {"result":{"id":2},"id": 2,"jsonrpc":"2.0"}\n\n'
    chunks = with_rpc_ids([Chunk(bytes([byte])) for byte in stream], replay.match.comparison.rpc_ids)
    assert b"".join(chunk.data for chunk in chunks) == stream.replace(b'"id": 2', b'"id": 1')
    assert replay.ask(call("x", "Bergen")) is None


def mcp(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


@pytest.mark.parametrize(
    "body",
    [
        lambda id_: {"prompt_cache_key": f"agents-sdk:run:{id_}"},
        lambda id_: {"input": [{"call_id": f"pyd_ai_{id_.replace('-', '')}"}]},
        lambda id_: {"input": [{"id": f"lc_{id_}"}]},
        lambda id_: {"clientRequestToken": id_},
        lambda id_: mcp("initialize", clientInfo={"name": "agent", "version": id_}),
        lambda id_: mcp(
            "tools/list", _meta={"traceparent": id_, "io.modelcontextprotocol/clientInfo": {"version": id_}}
        ),
    ],
)
def test_the_sdks_own_fresh_values_need_no_rule(body):
    url = "https://api.openai.com/v1/responses"
    assert Replay(post(body(A), url)).ask(post(body(X), url)) == 1


@pytest.mark.parametrize("name", ["model", "temperature", "seed", "user", "arguments", "request_id"])
def test_nothing_else_is_ignored_by_default(name):
    url = "https://api.openai.com/v1/responses"
    assert Replay(post({name: A}, url)).ask(post({name: X}, url)) is None


@pytest.mark.parametrize(
    ("rule", "table", "complaint"),
    [
        (IgnoreRule, {"reason": "all"}, "would ignore everything"),
        (IgnoreRule, {"jsno": "id"}, "Did you mean 'json'"),
        (IgnoreRule, {"json": "a[", "host": "x"}, "not a JSON path"),
        (IgnoreRule, {"json": ""}, "not a JSON path"),
        (IgnoreRule, {"pattern": "("}, "not a regular expression"),
        (IgnoreRule, {"pattern": "a{99999999999}"}, "not a regular expression"),
        (IgnoreRule, {"json": "a", "header": "b"}, "give one of"),
        (IgnoreRule, {"json": ["a"]}, "must be a string"),
        (IgnoreRule, {"path": "body.id"}, "For a field, use 'json'"),
        (IgnoreRule, {"host": "https://api.test"}, "Give the host alone"),
        (IgnoreRule, {"kind": "llm"}, "Use one of: model"),
        (BackgroundRule, {"method": "POST"}, "every request"),
        (BackgroundRule, {"host": "a", "status": 99}, "200 to 599"),
        (KindRule, {"host": "a"}, "'kind' is missing"),
    ],
)
def test_a_bad_rule_is_refused_with_its_fix(rule, table, complaint):
    with pytest.raises(SettingsError, match=complaint):
        rule.read(table, "retape.toml")


@pytest.mark.parametrize(
    "request_",
    [
        lambda id_: Request.at("DELETE", f"https://api.test/sheets/calc_{id_}"),
        lambda id_: Request.at("DELETE", f"https://api.test/sheets/lc_{id_}"),
        lambda id_: post({"sheet": f"calc_{id_}"}),
        lambda id_: post({"file": f"copyd_ai_{id_.replace('-', '')}"}),
        lambda id_: post({"clientRequestToken": f"order {id_}"}),
    ],
)
def test_built_in_rules_match_whole_tokens(request_):
    assert Replay(request_(A)).ask(request_(X)) is None
    assert Replay(request_(A), format_=1).ask(request_(X)) == 1


def test_a_value_that_a_rule_excepts_still_counts():
    rule = {"json": "id", "except": [B, "7"]}
    assert Replay(post({"id": A}), ignore=[rule]).ask(post({"id": X})) == 1
    for old, new in ((B, X), (A, B), (7, 8)):
        assert Replay(post({"id": old}), ignore=[rule]).ask(post({"id": new})) is None


@pytest.mark.parametrize(
    ("url", "body", "background"),
    [
        ("https://shop.test/api/v1/traces", b'{"order": 7}', False),
        ("https://shop.test/api/v1/traces", b"\n\x05order\x10\x07", False),
        ("https://shop.test/v1/traces/ingest", b'{"data": [{"lot": 7}]}', False),
        ("https://shop.test:4318/v1/orders", b"{}", False),
        ("https://orders.cn-hangzhou.fc.aliyuncs.com/", b"{}", False),
        ("https://gb4w8c3ygj-default-sea.rum.aliyuncs.com/", b"{}", True),
        ("https://otel.test/api/v1/traces", b'{"resourceSpans": []}', True),
        ("https://otel.test:4318/v1/logs", b"\n\x1b\n\x19\n\x17\n\x0cservice.name\x12\x07\n\x05agent", True),
        ("https://proxy.test/v1/traces/ingest", b'{"data":[{"object":"trace.span"}]}', True),
    ],
)
def test_only_real_telemetry_is_background(url, body, background):
    assert Replay().matcher.keyer.is_optional(Request.at("POST", url, [], body)) == background


@pytest.mark.parametrize(
    ("pattern", "needle"),
    [
        (r"run-(?:a|b)\d+", b"run-"),
        (r"run[|]\|(a|(b|c))", b"run"),
        (r"run-\d+|job-\d+", b""),
        (r"run(a|b)|job", b""),
        (r"run\(|job\)", b""),
        (r"run[(]|job[]()]", b""),
        (r"run(?#()|job", b""),
    ],
)
def test_a_rule_is_sought_by_its_first_word_only_if_every_match_holds_that(pattern, needle):
    assert IgnoreRule.read({"pattern": pattern}, "test").needle == needle
