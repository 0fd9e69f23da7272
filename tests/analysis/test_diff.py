from itertools import count
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retape.analysis.diff import Field, diff_stories
from retape.analysis.diff_text import headline
from retape.analysis.story import read_story
from retape.matching.rules import IgnoreRule
from support.steps import BEGAN, agent_run, chat, function, http, user, write_tape

ORDER = ("get_order", {"order": "A-1001"}, {"paid": 40})
REFUND = ("refund", {"amount": 40}, {"ok": True})
FRAUD = ("check_fraud", {}, {"risk": "low"})


@pytest.fixture(scope="module")
def diff(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("runs"), count()

    def compare(a, b, later=0, **options):
        runs = [write_tape(folder / f"{next(numbers)}.tape", run, time=BEGAN + at) for run, at in ((a, 0), (b, later))]
        return diff_stories(*map(read_story, runs), **options)

    return compare


def headlines(found):
    return [headline(pair) for pair in found.differences]


def gets(names):
    return [http("GET", f"https://shop.test/{name}") for name in names]


def test_other_wording_on_the_way_is_no_difference(diff):
    def run(question, remark, arguments, answer):
        return [chat([user(question)], remark, [("refund", arguments)]), chat([user(question), user("ok")], answer)]

    ours = run("Refund it", "One moment.", {"amount": 40, "order": 1}, "Refunded $40.")
    theirs = run("Please refund", "Let me do that!", {"order": 1, "amount": 40.0}, "**refunded** $40!")
    found = diff(ours, theirs)
    assert (found.same_decisions, found.warnings, found.notes) == (True, [], [])


def test_a_changed_argument_and_the_request_that_carries_it_are_one_difference(diff):
    (pair,) = diff(agent_run(ORDER, REFUND), agent_run(ORDER, ("refund", {"amount": 400}, {}))).differences
    assert (headline(pair), pair.fields) == ("step 3: tool call refund changed", [Field("arguments.amount", 40, 400)])
    assert [effect.fields for effect in pair.effects] == [[Field("body.amount", 40, 400)]]


@pytest.mark.parametrize(
    ("theirs", "said"),
    [
        ([ORDER, FRAUD, REFUND], "step 3 of B: tool call check_fraud is only in B"),
        ([REFUND], "step 1 of A: tool call get_order is only in A"),
        ([ORDER, FRAUD], "step 3: tool call refund became check_fraud"),
        ([REFUND, ORDER], "came in another order"),
    ],
)
def test_one_step_added_dropped_replaced_or_moved_is_one_difference(diff, theirs, said):
    (found,) = headlines(diff(agent_run(ORDER, REFUND), agent_run(*theirs)))
    assert said in found


@pytest.mark.parametrize(
    ("ours", "theirs", "absent"), [({"a": 1}, {"a": True}, None), ({"a": 1}, {"a": "1"}, None), ({"a": None}, {}, "b")]
)
def test_values_that_python_or_a_reader_might_confuse_differ(diff, ours, theirs, absent):
    (pair,) = diff(*([chat([user("Go")], calls=[("set", each)])] for each in (ours, theirs))).differences
    assert [(field.path, field.absent) for field in pair.fields] == [("arguments.a", absent)]


@pytest.mark.parametrize("answer", ["Refunded $400.", "Refunded $4.0.", "Refunded -$40.", "Not refunded $40."])
def test_an_answer_that_says_something_else_differs_unless_left_out(diff, answer):
    runs = agent_run(REFUND, answer="Refunded $40."), agent_run(REFUND, answer=answer)
    assert (headlines(diff(*runs)), diff(*runs).same_actions) == (["step 3: the final answer changed"], True)
    assert diff(*runs, answers=False).same_decisions


def test_what_was_retrieved_counts_but_its_scores_do_not(diff):
    def found(*hits):
        return [http("POST", "https://a.pinecone.io/query", {}, {"matches": [{"id": i, "score": s} for i, s in hits]})]

    assert diff(found(("d1", 0.9), ("d2", 0.8)), found(("d1", 0.91), ("d2", 0.7))).same_decisions
    (pair,) = diff(found(("d1", 0.9), ("d2", 0.8)), found(("d1", 0.9), ("d7", 0.8))).differences
    assert pair.fields == [Field("retrieved[1]", "d2", "d7")]


def test_calls_that_overlapped_have_no_order(diff):
    def at_once(names):
        return [step | {"start": at / 100, "end": 1.0} for at, step in enumerate(gets(names))]

    assert diff(at_once("abc"), at_once("cab")).same_decisions
    assert not diff(gets("abc"), gets("cab")).same_decisions


def test_the_time_of_the_run_a_loopback_port_and_ignored_values_are_no_difference(diff):
    def run(port, sent, id_, due="2026-03-01T00:00:00Z"):
        return [http("POST", f"http://127.0.0.1:{port}/refund", {"sent": sent, "id": id_, "due": due})]

    rules = [IgnoreRule.read({"json": "id"}, "a test")]
    ours, theirs = run(4001, "2026-01-01T00:00:00Z", "a"), run(4002, "2026-01-02T00:00:01Z", "b")
    assert diff(ours, theirs, later=86400, rules=rules).same_decisions
    assert [field.path for field in diff(ours, theirs, later=86400).differences[0].fields] == ["body.id"]


def test_another_revision_or_parameter_is_a_warning(diff):
    found = diff(agent_run(REFUND), agent_run(REFUND, revision="gpt-4o-2024-11-20", temperature=1))
    assert found.same_decisions
    assert found.warnings == [
        "the model revision differs: gpt-4o-2024-08-06 in A, gpt-4o-2024-11-20 in B",
        "the parameter temperature differs: unset in A, 1 in B",
    ]


def test_notes_say_what_the_model_was_told_differently(diff):
    unpaid = ("get_order", {"order": "A-1001"}, {"paid": 0})
    assert diff(agent_run(ORDER, REFUND), agent_run(unpaid, question="Refund?")).notes == [
        "the first request's text differs",
        "POST shop.test/get_order (step 2 of A) got another answer before the runs parted",
    ]


def test_an_sdk_s_own_idempotency_token_is_no_difference(diff):
    runs = ([http("POST", "https://queue.test/send", {"clientRequestToken": str(uuid4())})] for _ in "ab")
    assert diff(*runs).same_decisions


def test_the_clock_is_no_decision(diff):
    assert diff([function("now", {}, 1, "clock")], []).same_decisions


@settings(max_examples=40)
@given(st.lists(st.sampled_from("abc"), max_size=30), st.integers(0, 30), st.sampled_from("abz"))
def test_one_insertion_anywhere_among_repeats_is_one_difference(diff, names, at, name):
    found = diff(gets(names), gets([*names[:at], name, *names[at:]]))
    assert [pair.change for pair in found.differences] == ["added"]


@pytest.mark.slow
def test_changes_far_apart_in_a_long_poll_are_one_difference_each(diff):
    ours = ["poll", "wait"] * 1500
    theirs = ["start", *ours[:700], "other", *ours[701:2900], "extra", *ours[2900:], "stop"]
    assert [pair.change for pair in diff(gets(ours), gets(theirs)).differences] == [
        "added",
        "changed",
        "added",
        "added",
    ]
