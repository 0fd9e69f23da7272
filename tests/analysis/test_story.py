import pytest

from retape.analysis.story import read_story
from retape.store.events import Ending
from support import corpus
from support.steps import agent_run, assistant, chat, function, http, step, user, write_tape


@pytest.fixture
def story(tmp_path):
    return lambda steps: read_story(write_tape(tmp_path / "run.tape", steps))


def new_texts(step):
    return [message.text for message in step.turns[0].prompt.messages]


def test_a_chat_turn_holds_only_what_is_new(story):
    first = [user("One")]
    second = [*first, assistant("Uno"), user("Two")]
    trimmed = [assistant("Dos"), user("Three")]
    steps = story([chat(first, "Uno"), chat(second, "Dos"), chat(trimmed, "Tres")]).steps
    assert [(step.earlier, new_texts(step)) for step in steps] == [(0, ["One"]), (2, ["Two"]), (1, ["Three"])]


def test_a_summary_that_replaces_old_messages_is_new(story):
    call = assistant(calls=[("look", {})], turn=1)
    result = {"role": "tool", "tool_call_id": "call_1_0", "content": "found"}
    steps = story([chat([user("One")], calls=[("look", {})]), chat([user("In short: 1"), call, result], "Done")]).steps
    assert (steps[1].earlier, new_texts(steps[1])) == (1, ["In short: 1", ""])


def test_two_chats_that_interleave_are_told_apart(story):
    ann, bob = [user("I am Ann")], [user("I am Bob")]
    later = [[*ann, assistant("Hi Ann"), user("Bye")], [*bob, assistant("Hi Bob"), user("Ciao")]]
    steps = story([chat(ann, "Hi Ann"), chat(bob, "Hi Bob"), *(chat(said, "Bye") for said in later)]).steps
    assert [new_texts(step) for step in steps] == [["I am Ann"], ["I am Bob"], ["Bye"], ["Ciao"]]


def test_a_retry_is_told_by_what_it_asks(story):
    asked = chat([user("One")], "Uno")
    refused = http("POST", asked["request"].url, asked["request"].body.read(), {"error": {"message": "Slow"}}, 429)
    first, second = story([refused, asked]).steps
    assert (first.failed, first.turns[0].reply.error, new_texts(second)) == (True, "Slow", ["One"])


def test_a_tool_that_runs_inside_the_agent_is_a_use_with_its_result(story):
    told = story([each for each in agent_run(("add", {"a": 1}, {"sum": 3})) if "openai" in each["request"].url])
    (use,) = told.uses
    assert (use.seq, use.call.name, use.result.content) == (1, "add", '{"sum": 3}')
    assert told.answer == (2, "Refunded.")


def test_a_run_that_ends_on_a_tool_call_has_no_answer(story):
    assert story([chat([user("Hi")], "Let me see.", [("look", {})])]).answer is None


def test_cost_is_the_listed_price_of_the_revision_and_an_unknown_model_has_none(story):
    told = story([chat([user("Hi")], "Hello"), chat([user("Ho")], "Hello", revision="ours-1", model="ours")])
    # gpt-4o lists at $2.50 a million tokens in, and $10 out.
    assert [step.cost for step in told.steps] == [pytest.approx(1000 * 2.5e-6 + 100 * 10e-6), None]
    assert (told.unpriced, told.usage.input) == (1, 2000)
    assert told.models == {"gpt-4o": ["gpt-4o-2024-08-06"], "ours": ["ours-1"]}


def test_what_is_no_model_call_is_told_without_its_envelope(story):
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "add", "arguments": {"a": 1}}}
    streamed = 'data: {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "3"}]}}\n\n'
    steps = story(
        [
            http("GET", "https://shop.test/find?q=tea&tag=a&tag=b", answer=b"\x89PNG\0"),
            http("POST", "https://tools.test/mcp", rpc, streamed),
            function("lookup", {"id": 7}, "teapot"),
            http("POST", "https://a.pinecone.io/query", {"topK": 2}, {"matches": [{"id": "d2"}, {"id": "d1"}]}),
            http("GET", "https://down.test/", status=None, ending=Ending.REFUSED),
        ]
    ).steps
    assert [(step.arguments, step.result) for step in steps[:3]] == [
        ({"query": {"q": "tea", "tag": ["a", "b"]}}, "5 bytes of data"),
        ({"arguments": {"a": 1}}, "3"),
        ({"arguments": {"id": 7}}, "teapot"),
    ]
    assert (steps[3].retrieved, steps[4].failed) == (["d2", "d1"], True)


@pytest.mark.slow
def test_in_real_runs_no_reply_is_told_again_as_new(tmp_path):
    later = 0
    for at, run in enumerate(run for run in corpus.http_runs() if len(run.exchanges) > 1):
        steps = [step(each.request(), each.response()) for each in run.exchanges]
        made = set()
        for turn in read_story(write_tape(tmp_path / f"{at}.tape", steps)).turns:
            said = [part for message in turn.prompt.messages if message.role == "assistant" for part in message.parts]
            assert not made & {getattr(part, "id", "") for part in said}, run.name
            later += bool(made)
            made |= {call.id for call in turn.reply.calls if call.id}
    assert later > 150
