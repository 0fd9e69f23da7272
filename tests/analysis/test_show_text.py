"""What `show` prints, without starting the command."""

import io
import json

import pytest

from retape.analysis import show_text
from retape.analysis.diff import diff_stories
from retape.analysis.screen import Screen
from retape.analysis.story import read_story
from retape.store.body import Body
from retape.store.events import Origin, Request, Response
from support.steps import JSON, agent_run, assistant, chat, http, socket_run, step, user, write_tape

NOTICE = "Long texts are cut, or given by their size. In full: retape show TAPE SEQ"


@pytest.fixture
def story(tmp_path):
    return lambda steps, name="run": read_story(write_tape(tmp_path / f"{name}.tape", steps))


def lines(story, show=show_text.print_timeline, **options):
    show(story, Screen(out := io.StringIO()), **options)
    return [" ".join(line.split()) for line in out.getvalue().splitlines()]


@pytest.mark.parametrize(
    ("steps", "is_cut"),
    [
        (agent_run(("refund", {"amount": 40}, {"ok": True})), False),
        ([chat([user("word " * 100)], "Yes")], True),
        ([chat([user(f"Question {number}") for number in range(20)], "Yes")], True),
        ([http("GET", "https://shop.test/", answer="x" * 80_000)], True),
    ],
)
def test_a_notice_says_when_text_was_left_out(story, steps, is_cut):
    assert (NOTICE in lines(story(steps))) is is_cut


def test_messages_that_left_the_context_are_listed(story):
    opening = [user("Book Lisbon"), assistant("Which day?"), user("Monday")]
    summary = [user("In short: Lisbon, Monday"), assistant("Window seat?"), user("Yes")]
    run = story([chat(opening, "Window seat?"), chat(summary, "Booked")])
    assert "removed 3 earlier messages: user: Book Lisbon assistant: Which day? user: Monday" in lines(run)
    whole = lines(run, show_text.print_step, history=False)
    at = whole.index("removed 3 earlier messages:")
    assert whole[at + 1 : at + 4] == ["user: Book Lisbon", "assistant: Which day?", "user: Monday"]


def test_interleaved_chats_that_get_the_same_reply_lose_nothing(story):
    firsts = [chat([user(name)], "And?") for name in "ab"]
    seconds = [chat([user(name), assistant("And?"), user("More")], "Done") for name in "ab"]
    assert [step.removed for step in story(firsts + seconds).steps] == [[]] * 4


def test_a_change_far_into_the_system_prompt_is_in_sight(story):
    steps = [chat([{"role": "system", "content": "Be kind. " * 99 + day}, user("Hi")], "Hi") for day in ("Mon", "Tue")]
    assert [line for line in lines(story(steps)) if line.startswith("system")][1].endswith("Be kind. Tue")


def test_a_story_without_later_system_prompts_still_has_the_one_that_diff_compares(tmp_path):
    steps = [
        chat([{"role": "system", "content": f"Minute {at}"}, user("Hi")], said)
        for at, said in enumerate(["", "A", "B"])
    ]
    run = read_story(write_tape(tmp_path / "run.tape", steps), systems=False)
    assert [turn.prompt.system for turn in run.turns] == ["Minute 0", "Minute 1", ""]


def test_a_socket_whose_messages_name_a_model_is_told_and_compared_by_its_turns(story):
    run = story(socket_run())
    assert lines(run)[-8:] == [
        "1 model openai.responses gpt-5 101 750 ms 2 turns, calls shell",
        "turn 1 of 2",
        "system You fix tests.",
        "user Fix it",
        'call shell {"cmd": "ls"}',
        "turn 2 of 2",
        "result shell calc.py",
        "assistant Fixed.",
    ]
    (pair,) = diff_stories(run, story(socket_run("rm"), "other")).differences
    assert [(field.path, field.a, field.b) for field in pair.fields] == [("arguments.cmd", "ls", "rm")]


@pytest.mark.parametrize(
    ("scheme", "asked", "answer", "line"),
    [
        ("postgres", {"sql": "select $1", "parameters": [4]}, {"complete": "SELECT 1"}, "select $1 [4] → SELECT 1"),
        ("redis", {"arguments": ["key", "a b"]}, {"reply": "OK"}, "key 'a b' → OK"),
        ("smtp", {"to": ["a@b.test"], "headers": {"subject": "Hi"}}, {"reply": "250"}, "to a@b.test: Hi → 250"),
    ],
)
def test_statements_and_mails_are_given_in_their_own_words(story, scheme, asked, answer, line):
    request = Request("RUN", Origin(scheme, "db", 1), "/", JSON, Body.of(json.dumps(asked).encode()))
    assert lines(story([step(request, Response(200, JSON, Body.of(json.dumps(answer).encode())))]))[-1].endswith(line)
