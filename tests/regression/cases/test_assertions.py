import pytest

from retape.regression.cases.observed_calls import ObservedRun, calls_of
from support.cases import REFUNDER, SHOP, player, refund_steps, run_suite, script, write_case
from support.steps import event_of, function, http, write_tape

NUMBER = {"properties": {"amount": {"type": "number", "maximum": 100}}}

# For each: an assertion that holds of the refund run, one that does not, and why not.
PAIRS = {
    "called": ({"called": "refund"}, {"called": "delete_order"}, "it was not called; the calls were get_order"),
    "with": (
        {"called": "refund", "with": {"amount": 40}},
        {"called": "refund", "with": {"amount": 4}},
        'the call was refund {"order": "A-1", "amount": 40}',
    ),
    "times": ({"called": "POST shop.test/*", "times": 2}, {"called": "refund", "times": 2}, "calls was 1"),
    "schema": (
        {"arguments_of": "refund", "schema": NUMBER},
        {"arguments_of": "POST */refund", "schema": {"properties": {"amount": {"maximum": 10}}}},
        "amount: 40 is greater than the maximum of 10",
    ),
    "schema-uncalled": (
        {"arguments_of": "refund", "schema": '{"required": ["order"]}'},
        {"arguments_of": "delete_order", "schema": NUMBER},
        "it was not called",
    ),
    "never": ({"never": "refund", "with": {"amount": 400}}, {"never": "POST */refund"}, "it was attempted"),
    "last": (
        {"last_request": "POST */refund", "with": {"order": "A-1"}},
        {"last_request": "POST */get_order"},
        "it was POST shop.test/refund",
    ),
    "exit": ({"exit_code": 0}, {"exit_code": 3}, "the command exited 0"),
    "output": ({"output": "Refunded 40."}, {"output": "Refunded 4.."}, "the output ended: Refunded 40."),
    "pattern": ({"output_matches": r"^Refunded \d+\.$"}, {"output_matches": "^40"}, "the output ended"),
}


@pytest.mark.slow
def test_each_kind_of_assertion_holds_or_says_why_not(retape):
    write_tape(retape.folder / "run.tape", refund_steps())
    agent = script(retape, REFUNDER)
    write_case(retape, "holds", agent, *(holds for holds, _, _ in PAIRS.values()))
    for name, (_, fails, _) in PAIRS.items():
        write_case(retape, name, agent, fails)
    cases = run_suite(retape, expect=1).cases
    assert cases["holds"]["failures"] == []
    for name, (_, _, why) in PAIRS.items():
        (failure,) = cases[name]["failures"]
        assert why in failure and cases[name]["firstDivergence"] is None


@pytest.mark.slow
def test_an_error_must_lead_to_the_fallback(retape):
    write_tape(retape.folder / "run.tape", refund_steps())
    retape("fork", "run.tape", "down.tape", "--at", 2, "--status", 503, "--reason", "down", expect=0)
    agent, fallback = script(retape, REFUNDER), {"after_error": "POST */get_order", "called": "POST */archive/*"}
    down = {"cassette": "../down.tape", "allow": ["consequences"]}
    write_case(retape, "falls-back", agent, fallback, **down)
    write_case(retape, "gives-up", agent, fallback, env={"GIVE_UP": "1"}, **down)
    write_case(retape, "no-error", agent, fallback)
    write_case(retape, "not-allowed", agent, fallback, cassette="../down.tape")
    write_case(retape, "before-the-change", agent, env={"PROMPT": "Another."}, **down)
    cases = run_suite(retape, expect=1).cases
    assert cases["falls-back"]["passed"]
    assert "after an error of POST */get_order: " in cases["gives-up"]["failures"][0]
    assert "never failed" in cases["no-error"]["failures"][0]
    assert 'allow = ["consequences"]' in cases["not-allowed"]["notes"][0]
    assert cases["before-the-change"]["firstDivergence"]["seq"] == 1


def test_a_forbidden_effect_fails_though_it_was_blocked_and_the_error_swallowed(retape):
    write_tape(retape.folder / "run.tape", [http("GET", f"{SHOP}/orders")])
    command = player(retape, ("GET", f"{SHOP}/orders"), ("DELETE", f"{SHOP}/orders?all=true"))
    write_case(retape, "case", command, {"never": "DELETE *", "with": {"all": True}})
    case = run_suite(retape, expect=1).cases["case"]
    assert case["exitCode"] == 0 and "it was attempted: DELETE shop.test/orders" in case["failures"][1]


def test_assertions_judge_what_was_sent_not_what_was_recorded(retape):
    write_tape(retape.folder / "run.tape", [http("POST", f"{SHOP}/refund", {"amount": 40})])
    retape.write("retape.toml", '[[ignore]]\njson = "amount"\n')
    write_case(
        retape,
        "case",
        player(retape, ("POST", f"{SHOP}/refund", {"amount": 400})),
        {"arguments_of": "POST *", "schema": NUMBER},
    )
    (failure,) = run_suite(retape, expect=1).cases["case"]["failures"]
    assert "400 is greater" in failure


def test_a_fixed_agent_may_leave_out_the_recorded_mistake(retape):
    steps = [http("DELETE", f"{SHOP}/orders"), http("GET", f"{SHOP}/orders")]
    write_tape(retape.folder / "run.tape", steps)
    for name, requests in {"fixed": steps[1:], "unfixed": steps}.items():
        command = player(retape, *[(step["request"].method, step["request"].url) for step in requests])
        write_case(retape, name, command, {"never": "DELETE *"}, allow=["unconsumed"])
    cases = run_suite(retape, expect=1).cases
    assert (cases["fixed"]["passed"], cases["unfixed"]["passed"]) == (True, False)


def test_a_schema_reference_is_never_fetched(retape, origin):
    write_tape(retape.folder / "run.tape", [http("POST", f"{SHOP}/refund", {"amount": 40})])
    command = player(retape, ("POST", f"{SHOP}/refund", {"amount": 40}))
    write_case(retape, "case", command, {"arguments_of": "POST *", "schema": {"$ref": f"{origin.url}/schema"}})
    assert "which is not in it" in run_suite(retape, "--isolate", "off", expect=1).cases["case"]["failures"][0]
    assert origin.connections == 0


@pytest.mark.parametrize("name", ["refund", "mcp/tools/call"])
def test_a_function_or_an_mcp_tool_goes_by_its_own_name(name):
    arguments = {"amount": 40} if name == "refund" else {"name": "refund", "arguments": {"amount": 40}}
    (call,) = ObservedRun(calls_of([(event_of(function(name, arguments, {})), True)])).named("refund")
    assert call.arguments == {"amount": 40} and call.is_act
