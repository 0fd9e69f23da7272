import tomllib

import pytest

from retape.store.reader import open_cassette
from support.cases import REFUNDER, SHOP, player, refund_steps, run_suite, script
from support.steps import http, write_tape


@pytest.fixture
def agent(retape):
    write_tape(retape.folder / "run.tape", refund_steps())
    return script(retape, REFUNDER)


def promote(retape, command, *flags, tape="run.tape", expect=0, **options):
    done = retape("promote", tape, "cases/case.toml", *flags, "--", *command, expect=expect, **options)
    done.case = tomllib.loads((retape.folder / "cases/case.toml").read_text()) if expect == 0 else None
    return done


@pytest.mark.slow
def test_a_case_is_drawn_from_the_run_and_passes_from_any_folder(retape, agent):
    case = promote(retape, [*agent[:-1], "agent.py"], "--tag", "refunds", "--never", "DELETE *").case
    assert (case["cassette"], case["tags"], case["match"]) == ("../run.tape", ["incident", "refunds"], "exact")
    refund = {"order": "A-1", "amount": 40}
    types = {"order": {"type": "string"}, "amount": {"type": "number"}}
    assert case["assert"] == [
        {"called": "get_order", "with": {"order": "A-1"}},
        {"called": "refund", "with": refund},
        {"arguments_of": "refund", "schema": {"type": "object", "required": ["order", "amount"], "properties": types}},
        {"never": "delete_order"},
        {"last_request": "POST shop.test/refund", "with": refund},
        {"exit_code": 0},
        {"output": "Refunded 40.", "trial": False},
        {"never": "DELETE *"},
    ]
    assert "no healthy baseline" in retape("test", ".", cwd=retape.folder / "cases", expect=0).stdout
    assert "output Refunded 40." in run_suite(retape, expect=1, env={"SAY": "Done."}).cases["case"]["failures"][0]
    assert "already exists" in promote(retape, agent, expect=125).stderr
    promote(retape, agent, "--baseline", "--force")
    assert run_suite(retape, expect=0).report["warnings"] == []


@pytest.mark.slow
def test_a_fork_s_error_becomes_an_assertion_on_the_fallback(retape, agent):
    retape("fork", "run.tape", "down.tape", "--at", 2, "--status", 503, "--reason", "down", expect=0)
    case = promote(retape, agent, tape="down.tape").case
    assert case["allow"] == ["consequences"]
    assert {"called": "POST shop.test/archive/get_order", "after_error": "POST shop.test/get_order"} in case["assert"]
    run_suite(retape, expect=0)
    run_suite(retape, expect=1, env={"GIVE_UP": "1"})


def test_a_command_that_diverges_gets_the_recording_s_assertions_and_a_warning(retape, agent):
    done = promote(retape, agent, "--env", "TIMES=100")
    assert "fails as things stand: diverged at step 4" in done.stderr
    assert {"last_request": "POST shop.test/refund", "with": {"order": "A-1", "amount": 40}} in done.case["assert"]


def test_what_changes_from_run_to_run_is_not_asserted(retape):
    write_tape(retape.folder / "run.tape", [http("POST", f"{SHOP}/refund", {"amount": 40, "key": "a1b2c3d4e5"})])
    retape.write("retape.toml", '[[ignore]]\njson = "key"\n')
    source = f"send('POST', '{SHOP}/refund', dict(amount=40, key=os.urandom(5).hex())); print(os.urandom(8).hex())"
    drawn = promote(retape, script(retape, source)).case["assert"]
    assert drawn[0] == {"called": "POST shop.test/refund", "with": {"amount": 40}}
    assert not any("output" in each for each in drawn)


@pytest.mark.slow
def test_odd_text_survives_and_secrets_stay_out(retape):
    body, secret = {'a "b".c': "é\\\x7f", "none": None, "ü": "😀 '"}, "c0ffee-a-long-private-value"
    write_tape(retape.folder / "run.tape", [http("POST", f"{SHOP}/a[0]", body)])
    command = [*player(retape, ("POST", f"{SHOP}/a[0]", body)), "\x1b\n", f"--token={secret}"]
    case = promote(retape, command, "--env", f"SHOP_TOKEN={secret}").case
    assert secret not in repr(case) and case["command"][-2] == "\x1b\n"
    assert case["assert"][0]["with"] == {"ü": "😀 '"}
    run_suite(retape, expect=0)


@pytest.mark.slow
def test_stripping_keeps_only_what_the_case_needs(retape, agent):
    case = promote(retape, agent, "--strip").case
    assert (case["cassette"], case["match"]) == ("case.tape", "behaviour")
    kept = b"".join(
        event.request.body.read() + event.response.body.read() for event in retape.events("cases/case.tape")
    )
    assert b"Harbour Lane" not in kept and b"You handle refunds" not in kept
    assert b"delivered" in kept
    assert open_cassette(str(retape.folder / "cases/case.tape")).header.parent is not None
    (retape.folder / "run.tape").unlink()
    run_suite(retape, expect=0)
    run_suite(retape, expect=1, env={"TIMES": "100"})


def test_no_run_starts_nothing(retape, agent):
    case = promote(retape, ["touch", "ran"], "--no-run").case
    assert not (retape.folder / "ran").exists() and {"exit_code": 0} in case["assert"]
