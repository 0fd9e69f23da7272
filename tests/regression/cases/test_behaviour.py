import json

import pytest

from support.cases import MODEL, REFUNDER, player, refund_steps, run_suite, script, write_case
from support.steps import http, user, write_tape


@pytest.mark.slow
def test_rewording_breaks_an_exact_case_but_not_a_behaviour_only_one(retape):
    write_tape(retape.folder / "run.tape", refund_steps())
    agent, reworded = script(retape, REFUNDER), {"PROMPT": "Refunds are your job."}
    write_case(retape, "exact", agent, env=reworded)
    write_case(retape, "same", agent, match="behaviour")
    changes = {
        "reworded": {},
        "wrong-amount": {"TIMES": "100"},
        "tool-withdrawn": {"TOOLS": "get_order"},
        "now-streams": {"EXTRA": '{"stream": true}'},
        "other-host": {"MODEL_URL": "http://other.test/v1/chat/completions"},
    }
    for name, env in changes.items():
        write_case(retape, name, agent, {"called": "refund"}, match="behaviour", env=reworded | env)
    done = run_suite(retape, expect=1)
    first = {name: case["firstDivergence"] and case["firstDivergence"]["seq"] for name, case in done.cases.items()}
    assert first == {
        "exact": 1,
        "same": None,
        "reworded": None,
        "wrong-amount": 4,
        "tool-withdrawn": 3,
        "now-streams": 1,
        "other-host": 1,
    }
    assert done.cases["same"]["notes"] == [] and done.cases["reworded"]["passed"]
    assert done.cases["reworded"]["notes"] == ["the model's answers were to another prompt (step 1, 3, 5)"]
    assert "answers were to another prompt" in done.stdout


def asking(system, question):
    return {"model": "m", "messages": [{"role": "system", "content": system}, user(question)]}


def test_calls_made_side_by_side_get_the_answer_to_the_nearest_prompt(retape):
    steps = [http("POST", MODEL, asking("Old.", city), {"about": city}, start=0, end=1) for city in ("Oslo", "Rome")]
    write_tape(retape.folder / "run.tape", steps)
    command = player(retape, *[("POST", MODEL, asking("New.", city)) for city in ("Rome", "Oslo")])
    output = "\n".join(f"200 {json.dumps({'about': city})}" for city in ("Rome", "Oslo"))
    write_case(retape, "case", command, {"output": output}, match="behaviour")
    run_suite(retape, expect=0)


def test_a_reworded_prompt_cannot_skip_a_tool(retape):
    write_tape(
        retape.folder / "run.tape", [http("GET", "http://shop.test/a"), http("POST", MODEL, asking("Old.", "?"), {})]
    )
    write_case(retape, "case", player(retape, ("POST", MODEL, asking("New.", "?"))), match="behaviour")
    done = run_suite(retape, expect=1, env={"RETAPE_ORDER_WAIT": "0.1"})
    assert done.cases["case"]["firstDivergence"]["reason"] == "unconsumed"
