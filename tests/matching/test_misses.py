"""What a user is told about a request that has no answer."""

import json

import pytest

from retape.matching.differences import differences
from retape.matching.report import ABSENT, Cause, Divergence, Reason, Report
from retape.matching.wording import counts, describe, summary
from support.replays import Replay, post


def found(old, new):
    return [(each.path, each.expected, each.received) for each in differences({"body": old}, {"body": new})]


def test_an_inserted_message_is_one_difference():
    assert found(["a", "b", "c"], ["a", "new", "b", "c"]) == [("body[1]", ABSENT, "new")]


def test_a_field_inside_tool_arguments_is_named():
    old, new = ({"arguments": json.dumps({"order": 7, "amount": amount})} for amount in (40, 400))
    assert found(old, new) == [("body.arguments.amount", 40, 400)]


def test_a_long_prompt_shows_only_the_words_that_differ():
    words = [f"word{number}" for number in range(10_000)]
    new = [*words[:5000], "other", *words[5001:]]
    around = "…word4997 word4998 word4999 {} word5001 word5002 word5003…"
    assert found(" ".join(words), " ".join(new)) == [("body", around.format("word5000"), around.format("other"))]


def test_a_miss_is_set_beside_the_nearest_event_and_later_steps_still_match(retape, origin):
    def calls(*bodies):
        return ["sh", "-c", "; ".join(f"curl -s {origin.url}/pay --json '{body}'" for body in bodies)]

    retape.record(calls('{"to": "a", "sum": 1}', '{"to": "b", "sum": 2}', '{"done": true}'))
    wrong = '{"to": "b", "sum": 20}'
    report = retape.replay(calls('{"to": "a", "sum": 1}', wrong, wrong, '{"done": true}'), expect=123).report
    assert (report["matched"], report["blocked"], len(report["divergences"])) == (2, 2, 1)
    assert report["firstDivergence"]["seq"] == 2
    assert report["firstDivergence"]["differences"] == [{"path": "body.sum", "expected": 2, "received": 20}]


def test_text_from_a_request_stays_text_in_the_terminal(retape, origin):
    retape.record(["curl", "-s", origin.url, "--json", r'{"a\u001b[2J": "\u001b]0;title\u0007"}'])
    told = retape.replay(["curl", "-s", origin.url, "--json", r'{"a\u001b[2J": "\u009b1m"}'], expect=123).stderr
    assert "title" in told and not set(told) & set("\x1b\x07\x9b")


@pytest.mark.parametrize(("prompts", "cause"), [("aaa", Cause.RACE), ("abc", Cause.REORDERED)])
def test_answers_that_trade_places_are_put_down_to_a_race_if_their_requests_were_equal(prompts, cause):
    calls = [post({"prompt": each}) for each in prompts]
    replay = Replay(*calls, post({"pick": "1. red\n2. green\n3. blue"}), at_once=True)
    assert [replay.ask(each) for each in calls] == [1, 2, 3]
    assert replay.miss(post({"pick": "1. green\n2. blue\n3. red"})).cause is cause


def test_each_cause_has_advice():
    for cause in Cause:
        report = Report("run", 1, divergences=[Divergence(1, "tool", "GET a", "cassette", Reason.CHANGED, [], cause)])
        assert len(summary(report, "a.tape -- agent")) > len(describe(report.divergences[0], 1) + counts(report)) + 50


def test_a_time_and_a_poll_are_named_as_causes():
    assert Replay(post({"at": "2020-01-01 10:00"})).miss(post({"at": "2020-01-01 11:00"})).cause is Cause.CLOCK
    replay = Replay(post("poll"))
    replay.ask(post("poll"))
    assert replay.miss(post("poll")).cause is Cause.REPEATED


def test_a_request_that_was_taken_for_a_changed_step_is_unexpected_once_that_step_comes():
    ticket = post({"title": "broken"}, "https://api.test/tickets")
    replay = Replay(ticket)
    assert replay.miss(post({"who": "ada"}, "https://api.test/audit")).reason == "changed"
    assert replay.ask(ticket) == 1
    [divergence] = replay.matcher.report.divergences
    assert (divergence.reason, divergence.operation) == ("unexpected", "POST api.test/audit")


def test_a_tolerated_value_is_put_back_at_its_own_place_and_not_where_it_first_occurs():
    replay = Replay(post({"text": "7 files, try 3, old"}), ignore=[{"pattern": r"try (\d)", "bind": False}])
    [difference] = replay.miss(post({"text": "7 files, try 7, new"})).differences
    assert (difference.expected, difference.received) == ("7 files, try 3, old", "7 files, try 3, new")


@pytest.mark.parametrize("role", ["user", "tool"])
def test_a_text_that_only_gained_a_newline_is_not_put_down_to_order_or_noise(role):
    def chat(text):
        return post({"messages": [{"role": role, "content": text}]})

    replay = Replay(chat("Refund 40 EUR.\n"))
    assert replay.miss(chat("Refund 40 EUR.\n\n")).cause is None
