"""Redaction must not change a run: the agent does the same in replay, and two different requests stay different."""

import gzip
import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from retape.analysis.diff import diff_stories
from retape.analysis.story import read_story
from retape.matching.secrets import RACED_LOGIN
from retape.matching.wording import summary
from retape.store.reader import open_cassette
from support.origin import Reply, sse
from support.secrets import everything_in, reveals

ONE, OTHER, THIRD = "q7Lw02Zk9Xv4Rr81TbN5cY3h", "Zp4Hx81Kd7Qw20Vb6Tn9Jm5s", "B8vK3nQ60Xz7Lw19Rd4Gt2Yc"
GZIP = {"content-type": "application/gzip"}


def posting(origin, *documents):
    return lambda proxy: [proxy.httpx().post(origin.url, json=document).text for document in documents]


def listed(wire):
    return [(each.seq, each.difference.path, each.rule) for each in wire.report.tolerated]


def test_words_under_the_name_of_a_secret_count(wire, origin):
    def agent(key, token):
        return lambda proxy: proxy.httpx().request("DELETE", origin.url, params={"key": key}, json={"token": token})

    wire.record(agent("staging_flags_v2", "usd-coin"))
    wire.replay(agent("staging_flags_v2", "usd-coin"))
    wire.replay(agent("production_flags", "usd-coin"), diverges=True)
    wire.replay(agent("staging_flags_v2", "shiba-inu"), diverges=True)


@pytest.mark.parametrize("place", ["body", "header"])
def test_a_secret_from_an_answer_is_compared_by_identity(wire, origin, place):
    origin.handler = lambda request: {"cards": [{"token": ONE}, {"token": OTHER}]} if request.method == "GET" else {}

    def charging(choose):
        def agent(proxy):
            token = choose([card["token"] for card in proxy.httpx().get(origin.url).json()["cards"]])
            sent = {"json": {"token": token}} if place == "body" else {"headers": {"authorization": f"Bearer {token}"}}
            proxy.httpx().post(origin.url, **sent)

        return agent

    wire.round_trip(charging(lambda tokens: tokens[0]))
    assert not reveals(everything_in(wire.events()), ONE, OTHER) and listed(wire) == [] == wire.warnings
    wire.replay(charging(lambda tokens: tokens[1]), diverges=True)
    wire.replay(charging(lambda tokens: THIRD), diverges=True)


@pytest.mark.parametrize(
    ("name", "old", "new"), [("token", ONE, OTHER), ("note", "PASSWORD=cat-1984", "PASSWORD=dog1")]
)
def test_a_change_in_a_guessed_secret_is_listed(wire, origin, name, old, new):
    wire.round_trip(posting(origin, {name: old}, {name: old, "n": 2}))
    assert listed(wire) == []
    answers = wire.replay(posting(origin, {name: new}, {name: new, "n": 2}))
    assert listed(wire) == [(1, f"body.{name}", "guessed secret")]
    assert f"step 1: tolerated a change in body.{name}" in summary(wire.report)
    assert json.loads(json.loads(answers[1])["body"])[name] == new
    wire.replay(posting(origin, {name: new}, {name: new, "n": 3}), diverges=True)


ADMIN = {"authorization": "Bearer the-agents-own"}


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("body.new_password", lambda value: {"json": {"new_password": value}}),
        ("body.api_key", lambda value: {"json": {"action": "revoke", "api_key": value}, "headers": ADMIN}),
        ("body.user.password", lambda value: {"json": {"user": {"password": value}}, "headers": ADMIN}),
        ("query.signature", lambda value: {"params": {"signature": value}}),
        ("headers.cookie", lambda value: {"headers": {"cookie": f"cart={value}"}}),
        ("headers.x-forwarded-user", lambda value: {"headers": {"x-forwarded-user": value}}),
        ("body.gzip", lambda value: {"content": gzip.compress(f"API_TOKEN={value}".encode()), "headers": GZIP}),
    ],
)
def test_a_change_in_a_secret_that_a_request_acts_on_is_listed(wire, origin, path, options):
    def agent(value):
        return lambda proxy: proxy.httpx().post(origin.url, **options(value)).status_code

    origin.handler = lambda request: {}
    wire.round_trip(agent(ONE))
    assert listed(wire) == []
    wire.replay(agent(OTHER))
    assert [each.difference.steps for each in wire.report.tolerated] == [tuple(path.split("."))]


def test_the_signature_of_a_signed_url_may_differ_unremarked(wire, origin):
    def agent(signature):
        return lambda proxy: proxy.httpx().get(origin.url, params={"Expires": 1900000000, "Signature": signature})

    wire.record(agent(ONE))
    wire.replay(agent(OTHER))
    assert listed(wire) == []


def test_an_echoed_number_comes_back_as_a_number(wire, origin):
    origin.handler = lambda request: {"password": request.json["password"]}
    wire.round_trip(posting(origin, {"password": 48213977}))
    assert not reveals(everything_in(wire.events()), "48213977")
    [answer] = wire.replay(posting(origin, {"password": 1234567}))
    assert json.loads(answer) == {"password": 1234567}


@pytest.mark.parametrize(
    ("users", "at_once", "diverges"), [("aa", True, False), ("ab", True, True), ("aa", False, True)]
)
def test_only_equal_logins_made_at_once_may_swap_their_tokens(wire, origin, users, at_once, diverges):
    tokens, together = iter([ONE, OTHER]), threading.Barrier(2 if at_once else 1)

    def answer(request):
        if request.path != "/login":
            return {}
        together.wait(20)
        return {"access_token": next(tokens)}

    def agent(*, swapped):
        def run(proxy):
            def log_in(user):
                return proxy.httpx().post(f"{origin.url}/login", auth=(user, "cat-1984")).json()["access_token"]

            with ThreadPoolExecutor(together.parties) as pool:
                held = list(pool.map(log_in, users))
            if swapped is not None:  # by the recorded order, whichever caller won
                used = [dict(each.request.headers)["authorization"][7:] for each in wire.events()[2:]]
                held = used[::-1] if swapped else used
            for number, token in enumerate(held):
                proxy.httpx().get(f"{origin.url}/{number}", headers={"authorization": f"Bearer {token}"})

        return run

    origin.handler = answer
    wire.record(agent(swapped=None))
    wire.replay(agent(swapped=False))
    assert listed(wire) == []
    wire.replay(agent(swapped=True), diverges=diverges)
    assert [rule for *_, rule in listed(wire)] == ([] if diverges else [RACED_LOGIN] * 2)


def test_guessed_secrets_are_bound_one_to_one(wire, origin):
    def using(*tokens):
        return posting(origin, *({"token": token, "n": n} for n, token in enumerate(tokens)))

    wire.record(using(ONE, OTHER, ONE))
    wire.replay(using(THIRD, OTHER, THIRD))
    for tokens in ((ONE, OTHER, OTHER), (ONE, ONE, ONE), (THIRD, OTHER, OTHER)):
        wire.replay(using(*tokens), diverges=True)
        assert [each.path for each in wire.report.divergences[0].differences] == ["body.token"]


def test_requests_that_differ_only_in_a_guessed_secret_get_their_own_answers(wire, origin):
    origin.handler = lambda request: str(request.json["token"] == ONE)
    wire.record(posting(origin, {"token": ONE}, {"token": OTHER}))
    assert wire.replay(posting(origin, {"token": OTHER}, {"token": ONE}), order="any") == ["False", "True"]
    assert listed(wire) == []


def test_a_certain_credential_may_differ_unremarked_and_is_given_back(wire, origin):
    origin.handler = lambda request: Reply(
        {"seen": request.headers["x-api-key"]},
        headers=[("location", f"/?p={quote(request.json['password'], safe='')}")],
    )

    def agent(key, password):
        def call(proxy):
            answer = proxy.httpx().post(origin.url, json={"password": password}, headers={"x-api-key": key})
            return answer.json()["seen"], answer.headers["location"]

        return call

    wire.record(agent(ONE, "open/sesame+1"))
    assert wire.replay(agent("dummy", "other&one/2")) == ("dummy", "/?p=other%26one%2F2") and listed(wire) == []


def test_on_another_machine_a_password_is_listed_whatever_it_is_so_a_replay_confirms_no_guess(
    wire, origin, monkeypatch
):
    wire.record(posting(origin, {"text": "DB_PASSWORD=cat-1984", "token": ONE}))
    monkeypatch.setattr("retape.settings.schema.fingerprint_key", lambda: b"another machine's")
    for guess in ("cat-1984", "dog-1984"):
        [answer] = wire.replay(posting(origin, {"text": f"DB_PASSWORD={guess}", "token": ONE}))
        assert listed(wire) == [(1, "body.text", "guessed secret")] and guess in answer


FILES = {
    "settings.py": 'DB = "postgres://app:devpass123@localhost/app"\nPASSWORD = "p\\"w\\\\d&9"\nDEBUG = 1\n',
    ".env": f"URL=mysql://app:p%40ss-w0rd@db/app\nHF_TOKEN=hf_{ONE}{OTHER}\nPIN_PASSWORD=4821\nDEBUG = 1\n",
    "key.json": json.dumps({"private_key": f"-----BEGIN PRIVATE KEY-----\n{THIRD}\nAb==\n-----END PRIVATE KEY-----\n"}),
    "a.yml": f"jwt: eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{THIRD[::-1]}\npassword: sömmer-2024\nDEBUG = 1\n",
}


@pytest.mark.parametrize("size", [None, 1, 5])
def test_an_agent_that_reads_quotes_and_edits_files_writes_the_same_bytes(wire, origin, size):
    def model(request):
        old = request.json["messages"][-1]["content"]
        arguments = json.dumps({"old": old, "new": f'{old.replace("= 1", "= 0")}\ntest_password = "newpass456"'})
        if size is None:
            return {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": arguments}}]}}]}
        pieces = (arguments[at : at + size] for at in range(0, len(arguments), size))
        return sse(*({"choices": [{"delta": {"tool_calls": [{"function": {"arguments": each}}]}}]} for each in pieces))

    def agent(proxy):
        history, written = [], {}
        for name, text in FILES.items():
            history.append({"role": "tool", "content": text})
            answer = proxy.httpx().post(f"{origin.url}/v1/chat/completions", json={"model": "m", "messages": history})
            events = [json.loads(line.removeprefix("data: ")) for line in answer.text.splitlines() if line]
            arguments = "".join(
                each["choices"][0]["delta"]["tool_calls"][0]["function"]["arguments"] for each in events
            )
            history.append({"role": "assistant", "tool_calls": [{"function": {"arguments": arguments}}]})
            written[name] = text.replace(*json.loads(arguments).values())
        return written

    origin.handler = model
    written = wire.round_trip(agent)
    assert all("newpass456" in text for text in written.values()) and listed(wire) == [] == wire.warnings
    assert not reveals(everything_in(wire.events()), "devpass123", "ss-w0rd", ONE, THIRD, THIRD[::-1], "mmer-2024")


@pytest.mark.parametrize("cut", [20, 27, 30, 60, 75, 200])
def test_a_page_with_secrets_may_be_cut_anywhere(wire, origin, cut):
    origin.handler = lambda request: f"Use postgres://app:devpass123@localhost/app\nAPI_TOKEN={ONE}\nThat is all."

    def agent(proxy):
        page = proxy.httpx().get(origin.url).text
        proxy.httpx().post(origin.url, json={"page": page[:cut]})
        return len(page)

    wire.round_trip(agent)
    assert not reveals(everything_in(wire.events()), "devp", ONE[:5])


def test_a_short_cookie_is_data(wire, origin):
    origin.handler = lambda request: Reply(headers=[("set-cookie", "cart_id=48213")])
    assert (
        wire.round_trip(
            lambda proxy: (
                (cart := proxy.httpx()).get(f"{origin.url}/{cart.get(origin.url).cookies['cart_id']}").url.path
            )
        )
        == "/48213"
    )


def test_what_cannot_be_restored_is_named_when_recorded_and_when_it_diverges(wire, origin):
    origin.handler = lambda request: gzip.compress(f"API_TOKEN={ONE}\n".encode()) if request.method == "GET" else {}

    def agent(proxy):
        proxy.httpx().post(
            origin.url, json={"sha256": hashlib.sha256(proxy.httpx().get(origin.url).content).hexdigest()}
        )

    wire.record(agent)
    [warning] = wire.warnings
    assert "altered the answer of step 1 (value of API_TOKEN, compressed content)" in warning
    wire.replay(agent, diverges=True)
    assert "altered the answer of step 1" in summary(wire.report)


def test_a_kept_input_does_not_make_its_secrets_those_of_an_answer(wire, origin, tmp_path):
    (path := tmp_path / "app.env").write_text("DB_PASSWORD=cat-1984\n")
    agent = posting(origin, {"text": path.read_text()})
    assert wire.record(agent, input_files=(str(path),)) == wire.replay(agent) and wire.warnings == []


def test_a_websocket_gives_the_agent_its_secret_back(wire, websocket_origin):
    from websockets.sync.client import connect

    url = websocket_origin(lambda socket: socket.send(socket.recv()))

    def saying(token):
        def agent(proxy):
            with connect(url, proxy=proxy.url, ssl=proxy.context()) as socket:
                socket.send(json.dumps({"token": token}))
                return json.loads(socket.recv())["token"]

        return agent

    assert wire.round_trip(saying(ONE)) == ONE and listed(wire) == []
    assert wire.replay(saying(OTHER)) == OTHER and listed(wire) == [(1, "messages[0].token", "guessed secret")]


def test_diff_tells_words_and_issued_secrets_apart_and_warns_of_a_guessed_one(wire, origin):
    origin.handler = lambda request: [{"token": ONE}, {"token": OTHER}] if request.method == "GET" else {}

    def story(token):
        wire.record(
            lambda proxy: (proxy.httpx().get(origin.url), proxy.httpx().post(origin.url, json={"token": token}))
        )
        return read_story(open_cassette(wire.tape))

    assert not diff_stories(story("usd-coin"), story("shiba-inu")).same_decisions
    assert not diff_stories(story(ONE), story(OTHER)).same_decisions
    guessed = diff_stories(story(THIRD), story(THIRD[::-1]))
    assert guessed.same_decisions and ["redacted as a secret" in each for each in guessed.warnings] == [True]


def test_a_recording_warns_of_a_secret_that_it_had_kept_before_text_named_it(wire, origin):
    wire.record(posting(origin, {"output": f"DB_PASSWORD={OTHER}"}, {"output": f"connected with {OTHER}"}))
    assert not wire.warnings
    wire.record(posting(origin, {"output": f"connected with {ONE}"}, {"output": f"DB_PASSWORD={ONE}"}))
    assert "(value of DB_PASSWORD) had already been sent as plain text" in "".join(wire.warnings)


def test_a_request_that_comes_in_many_pieces_is_not_taken_for_an_earlier_one_that_held_its_secret(wire, origin):
    wire.round_trip(posting(origin, {"note": f"it is {ONE}", "filler": "lorem " * 50_000, "password": ONE}))
    assert ONE.encode() not in wire.events()[0].request.body.read()


def test_a_recording_warns_of_a_secret_that_it_had_kept_before_a_field_named_it(wire, origin):
    wire.record(posting(origin, {"output": f"cat printed {ONE}"}, {"password": ONE}))
    assert "(field password) had already been sent as plain text" in "".join(wire.warnings)
