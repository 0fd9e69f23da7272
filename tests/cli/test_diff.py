import json
import re
import subprocess

import jsonschema
import pytest

from support.command import ROOT
from support.steps import BEGAN, agent_run, chat, http, user, write_tape

ORDER = ("get_order", {"order": "A-1001"}, {"paid": 40})
SCHEMA = json.loads((ROOT / "docs/schemas/diff.schema.json").read_text())


def refund(amount, **options):
    return agent_run(ORDER, ("refund", {"amount": amount}, {"ok": True}), **options)


def write(retape, a, b):
    write_tape(retape.folder / "a.tape", a)
    write_tape(retape.folder / "b.tape", b)


@pytest.mark.slow
def test_the_same_decisions_exit_0_and_still_warn(retape):
    write(retape, refund(40), refund(40, temperature=1))
    said = retape("diff", "a.tape", "b.tape", expect=0).stdout
    assert said.startswith("same decisions") and "warning: the parameter temperature differs" in said
    jsonschema.validate(found := json.loads(retape("diff", "a.tape", "b.tape", "--json", expect=0).stdout), SCHEMA)
    assert (found["sameDecisions"], found["firstDifference"]) == (True, None)


def test_other_decisions_exit_1_and_lead_with_the_first(retape):
    write(retape, refund(40), refund(400, answer="Paid."))
    assert retape("diff", "a.tape", "b.tape", expect=1).stdout.splitlines()[:4] == [
        "decisions differ in 2 places",
        "",
        "first difference, step 3: tool call refund changed",
        "  arguments.amount   A 40   B 400",
    ]
    found = json.loads(retape("diff", "a.tape", "b.tape", "--json", "--html", "diff.html", expect=1).stdout)
    jsonschema.validate(found, SCHEMA)
    assert found["firstDifference"]["fields"] == [{"path": "arguments.amount", "a": 40, "b": 400, "absent": None}]
    assert "tool call refund changed" in (retape.folder / "diff.html").read_text()


def test_every_changed_place_of_a_long_text_is_shown_and_what_is_cut_is_said(retape):
    middle = "\nThe order was checked with care." * 200
    write(retape, refund(40, answer=f"Approved.{middle} Pay 40"), refund(40, answer=f"Denied.{middle} Pay\xa00\n"))
    said = retape("diff", "a.tape", "b.tape", expect=1).stdout
    assert re.findall(r"Approved|Denied|Pay.*", said) == ["Approved", "Denied", 'Pay 40"', r'Pay\xa00\n"']
    assert "--json and --html FILE have all of it" in said


@pytest.mark.slow
def test_an_ignore_rule_and_ignore_answer_narrow_what_counts(retape):
    write(retape, refund(40), refund(400, answer="Paid."))
    retape.write("retape.toml", '[[ignore]]\njson = "amount"\n')
    assert "in the final answer alone" in retape("diff", "a.tape", "b.tape", expect=1).stdout
    retape("diff", "a.tape", "b.tape", "--ignore-answer", expect=0)


def test_a_run_that_was_cut_short_is_named(retape):
    write_tape(retape.folder / "a.tape", refund(40))
    write_tape(retape.folder / "b.tape", refund(40)[:2], seal=None)
    assert "warning: B is unsealed" in retape("diff", "a.tape", "b.tape", expect=1).stdout


def test_a_missing_cassette_is_125_and_not_a_difference(retape):
    write(retape, [], [])
    assert "none.tape" in retape("diff", "a.tape", "none.tape", expect=125).stderr


def test_recorded_escape_codes_stay_text(retape):
    write(retape, *([chat([user("Hi")], calls=[(f"\x1b[{n}J", {"\x9b": f"\x07{n}"})], model=f"\x1b{n}")] for n in "12"))
    assert not re.search("[\x1b\x07\x9b]", retape("diff", "a.tape", "b.tape", expect=1).stdout)


@pytest.mark.slow
def test_the_documented_git_recipe_shows_only_what_the_run_changed(retape):
    def shell(script):
        env = retape.environ | {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["sh", "-ec", script], cwd=retape.folder, env=env, text=True)

    def record(amount, port):
        (retape.folder / "run.tape").unlink(missing_ok=True)
        steps = [http("GET", f"http://localhost:{port}/health", end=port / 1e4), *refund(amount)]
        write_tape(retape.folder / "run.tape", steps, time=BEGAN + port)

    (recipe,) = re.findall(r"```sh\n([^`]*textconv[^`]*)```", (ROOT / "docs/reading.md").read_text())
    record(40, 4001)
    shell(f"git init -q\n{recipe}\ngit add .")
    record(400, 4002)
    changed = re.findall(r"(?m)^([-+]) +(.*)", shell("git diff"))
    assert changed == [("-", '{"amount": 40}'), ("+", '{"amount": 400}')] * 2
    assert "text: unset" in shell("git check-attr text run.tape")
