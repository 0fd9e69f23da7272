import json

import pytest

from retape.regression.endpoints import ModelEndpoint
from retape.store.events import Request, Source
from retape.store.reader import open_cassette
from support.cases import ORDER, REFUNDER, USES, checked, player, refund_steps, script, write_case
from support.origin import sse
from support.steps import assistant, http, write_tape

KEY = "sk-proj-Zq8vK2mXw4Lp7Rt1Yb6Nc3Hd9Fg5Js0A"


def decide(request):
    """Follows the system prompt: `swap` calls the tools in the other order, `double` refunds too much."""
    asked = request.json
    messages, prompt = asked["messages"], asked["messages"][0]["content"]
    calls = [(name, arguments) for name, arguments, _ in (USES[::-1] if "swap" in prompt else USES)]
    if "double" in prompt:
        calls[1] = ("refund", {"order": "A-1", "amount": 80})
    calls = calls[sum(message["role"] == "tool" for message in messages) :][:1]
    message = assistant(None if calls else "Refunded 40.", calls, len(messages))
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    revision = "gpt-4o-2024-08-06" if asked["model"] == "gpt-4o" else "gpt-4o-mini-2024-07-18"
    return {"model": revision, "choices": [{"message": message}], "usage": usage}


@pytest.fixture
def model(start_origin):
    return start_origin(handler=decide)


@pytest.fixture
def agent(retape, model, origin):
    """`origin` is the shop."""
    retape.environ |= {"MODEL_URL": f"{model.url}/v1/chat/completions", "SHOP_URL": origin.url}
    write_tape(retape.folder / "run.tape", refund_steps(retape.environ["MODEL_URL"], origin.url))
    return script(retape, REFUNDER)


def trial(retape, command, *candidates, flags=(), source="run.tape", expect=0, **options):
    arguments = [source, "--out", "out", "--reason", "compare", "--report", "trial.json", *flags]
    arguments += [word for candidate in candidates for word in ("--candidate", candidate)]
    (retape.folder / "trial.json").unlink(missing_ok=True)
    done = retape("trial", *arguments, "--", *command, expect=expect, **options)
    if (retape.folder / "trial.json").exists():
        done.report = checked(retape.folder / "trial.json", "trial")
        done.candidates = {candidate["name"]: candidate for candidate in done.report["candidates"]}
    return done


@pytest.mark.slow
def test_the_model_is_live_and_the_tools_are_not(retape, agent, model, origin):
    candidates = [
        "same",
        "swap:PROMPT=swap, a=b: c",
        "double:PROMPT=double",
        "mini:MODEL=gpt-4o-mini",
        "mini:PROMPT=Hi",
    ]
    done = trial(retape, agent, *candidates, env={"MODEL_API_KEY": KEY})
    assert origin.connections == 0 and len(model.requests) == done.report["liveCalls"] == 12
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert done.stderr.splitlines()[1].strip() == f"POST {model.url}/v1/chat/completions"
    same, swap, double, mini = done.candidates.values()
    assert [each["sameDecisions"] for each in (same, swap, double, mini)] == [True, False, False, True]
    assert (same["inputTokens"], same["outputTokens"], same["cost"]) == (3000, 300, pytest.approx(0.0105))
    assert swap["runs"][0]["misses"] == [] and swap["variables"] == {"PROMPT": "swap, a=b: c"}
    assert double["runs"][0]["misses"][0]["differences"] == [{"path": "body.amount", "expected": 40, "received": 80}]
    assert "refund amount: 40 → 80" in done.stdout
    assert done.report["warnings"] == [
        "mini: the answering model was gpt-4o-mini-2024-07-18, but the recorded one was gpt-4o-2024-08-06."
    ]

    fork = open_cassette(str(retape.folder / "out/double.tape"))
    assert fork.header.parent.run_id == open_cassette(str(retape.folder / "run.tape")).header.run_id
    assert [entry.source for entry in fork.entries] == ["live", "cassette", "live", "fixture", "live"]
    assert (fork.marks[0].name, fork.marks[0].data["passed"]) == ("result", False)
    assert KEY not in repr([(event.request.headers, fork.header) for event in fork.events()])
    retape.replay(agent, tape="out/double.tape", env={"PROMPT": "double"})
    assert len(model.requests) == 12


@pytest.mark.slow
def test_only_the_model_s_path_on_its_host_is_live(retape, agent, model, start_origin):
    other, asked = start_origin(handler=decide), {"model": "gpt-4o", "messages": [{"role": "user", "content": "?"}]}
    chat = "/v1/chat/completions"
    command = player(
        retape,
        ("POST", f"{model.url}/v1/files", {}),
        ("DELETE", model.url + chat),
        ("POST", f"{model.url}/tools{chat}", asked),
        ("POST", model.url + chat, asked, 60, {"host": "shop.test"}),
        ("POST", other.url + chat, asked),
    )
    done = trial(retape, command, "a")
    assert (model.connections, other.connections, done.report["liveCalls"]) == (0, 0, 0)
    assert f"--live {other.url}{chat}" in done.stdout

    done = trial(retape, command, "b", flags=["--live", other.url + chat, "--live", f"{model.url}/v1/files"])
    assert done.report["liveEndpoints"] == [f"POST {model.url}{chat}", f"POST {other.url}{chat}"]
    assert "/v1/files is not a model's endpoint" in done.report["warnings"][0]
    assert (model.connections, len(other.requests)) == (0, 1)


@pytest.mark.parametrize(
    ("recorded", "asked", "covered"),
    [
        ("/v1beta/models/a:generateContent", "/v1beta/models/b:generateContent", True),
        ("/v1beta/models/a:generateContent", "/v1beta/models/a/b:generateContent", False),
        ("/model/x.a/converse", "/model/..%2F..%2Ftool/converse", False),
        ("/openai/deployments/a/chat/completions?v=1", "/openai/deployments/b/chat/completions?v=2", True),
    ],
)
def test_a_path_that_names_the_model_may_name_another(recorded, asked, covered):
    endpoint = ModelEndpoint.of(Request.at("POST", f"https://model.test{recorded}"))
    assert endpoint.covers(Request.at("POST", f"https://model.test{asked}")) is covered


@pytest.mark.slow
def test_remote_tools_are_refused_unless_allowed(retape, agent, model):
    candidate = 'web:EXTRA={"web_search_options": {}}'
    done = trial(retape, agent, candidate)
    assert model.connections == 0 and not done.candidates["web"]["passed"]
    assert "--allow-remote-tools" in done.stdout
    assert trial(retape, agent, candidate, flags=["--allow-remote-tools", "--force"]).candidates["web"]["passed"]


@pytest.mark.slow
def test_the_cap_stops_the_trial(retape, agent, model):
    done = trial(retape, agent, "a", "b", "c", flags=["--max-live-calls", "4"], expect=125)
    assert len(model.requests) == 4 and not done.report["complete"]
    assert [each["passRate"] for each in done.candidates.values()] == [1, 0, None]


@pytest.mark.slow
def test_a_folder_of_cases_gives_a_pass_rate_by_their_assertions(retape, agent, model):
    def fickle(request):
        if len(model.requests) > 6:
            request.body = request.body.replace(b"You handle", b"double")
        return decide(request)

    model.handler = fickle
    right = {"called": "refund", "with": {"amount": 40}}
    write_case(retape, "refund", agent, right, {"output": "Other words.", "trial": False})
    done = trial(retape, [], "a", source="cases", flags=["--repeat", "4"])
    assert done.candidates["a"]["passRate"] == 0.5 and "2/4" in done.stdout
    assert sorted(path.name for path in (retape.folder / "out/refund").iterdir()) == [
        f"a.{n}.tape" for n in (1, 2, 3, 4)
    ]


def test_a_recorded_embedding_is_not_asked_for_again(retape, model):
    url, model.handler = f"{model.url}/v1/embeddings", lambda request: {"data": []}
    write_tape(retape.folder / "run.tape", [http("POST", url, {"model": "e", "input": "old"}, {"data": []})])
    trial(retape, player(retape, *[("POST", url, {"model": "e", "input": text}) for text in ("old", "new")]), "a")
    assert [request.json["input"] for request in model.requests] == ["new"]


@pytest.mark.slow
def test_an_sdk_streams_from_the_live_model_over_tls(retape, start_origin):
    def chunks(request):
        words = ["Order", " ", request.json["messages"][0]["content"]]
        return sse(*[{"model": "m", "choices": [{"index": 0, "delta": {"content": word}}]} for word in words], "[DONE]")

    model, shop = start_origin(tls=True, handler=chunks), start_origin(tls=True, handler=lambda request: ORDER)
    agent = retape.agent(f"""
        import os, httpx, openai
        httpx.get("{shop.url}/order", params={{"api_key": os.environ["SHOP_API_KEY"]}}).raise_for_status()
        messages = [{{"role": "user", "content": os.environ.get("PROMPT", "one")}}]
        client = openai.OpenAI(base_url="{model.url}/v1")
        stream = client.chat.completions.create(model="m", messages=messages, stream=True)
        print("".join(chunk.choices[0].delta.content for chunk in stream))
    """)
    retape.record(agent, env={"OPENAI_API_KEY": KEY, "SHOP_API_KEY": "c0ffee-a-long-private-value"})
    (run,) = trial(retape, agent, "two:PROMPT=two", env={"OPENAI_API_KEY": KEY}).candidates["two"]["runs"]
    assert (run["stdout"], run["decisions"], run["passed"]) == ("Order two\n", "same actions, another answer", True)
    assert len(shop.requests) == 1 and KEY not in json.dumps(run)
    assert [event.source for event in retape.events("out/two.tape")] == [Source.CASSETTE, Source.LIVE]


@pytest.mark.slow
def test_a_mistake_is_found_before_any_live_call(retape, agent, model):
    retape.write("out/b.tape", "in the way")
    assert "already exists" in trial(retape, agent, "a", "b", expect=125).stderr
    assert "NAME:VAR=value" in trial(retape, agent, "../a:B=c", expect=2).stderr
    assert "add -- CMD" in trial(retape, [], "a", expect=2).stderr
    assert "command not found" in trial(retape, ["no-such-program"], "a", expect=127).stderr
    write_tape(retape.folder / "tools.tape", [http("GET", "http://shop.test/")])
    assert "nothing would be live" in trial(retape, agent, "a", source="tools.tape", expect=125).stderr
    assert model.connections == 0 and not (retape.folder / "out/a.tape").exists()


@pytest.mark.slow
def test_a_trial_from_a_step_pays_for_none_before_it(retape, agent, model, origin):
    done = trial(retape, agent, "double:PROMPT=double", flags=["--from", "3", "--repeat", "2"])
    assert [len(request.json["messages"]) for request in model.requests] == [4, 6, 4, 6] and origin.connections == 0
    assert "2× refund amount: 40 → 80" in done.stdout
    events = retape.events("out/double.1.tape")
    assert [event.source for event in events[:3]] == ["fixture", "cassette", "live"] and events[0].accepted


@pytest.mark.slow
def test_a_stored_conversation_is_never_written_to(retape, agent, model):
    done = trial(retape, agent, 'a:EXTRA={"conversation": "conv_7"}', flags=["--allow-remote-tools"])
    assert model.connections == 0 and "conversation conv_7" in done.stdout
