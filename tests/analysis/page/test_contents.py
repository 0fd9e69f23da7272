"""What a page stores, without a browser."""

import base64
import gzip
import json
import random
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from retape.analysis.page import contents, pages
from retape.analysis.page.rendering import MARKDOWN, rendered
from retape.analysis.text_changes import stretches
from support.steps import assistant, chat, http, socket_chat, user

TEXTS = st.text("ab \n.🙂", max_size=30)


def data_of(html):
    return json.loads(re.search(rb'type="application/json">(.*?)</script>', html)[1])


def unpacked(value):
    return json.loads(gzip.decompress(base64.b64decode(value))) if isinstance(value, str) else value


def text_in(tree):
    return tree if isinstance(tree, str) else "".join(map(text_in, tree[1:]))


@settings(derandomize=True, deadline=None)
@given(TEXTS, TEXTS)
def test_the_stretches_of_two_texts_join_up_to_both(old, new):
    found = stretches(old, new)
    assert "".join(each.same + each.old for each in found) == old
    assert "".join(each.same + each.new for each in found) == new


def test_history_is_stored_once_even_if_the_system_prompt_changes_and_old_messages_drop_out(story):
    said, steps = [], []
    for turn in range(60):
        said.append(user(f"Question {turn}. " + "Why so? " * 60))
        prompt = {"role": "system", "content": "Be kind. " * 400 + f"It is minute {turn}."}
        steps.append(chat([prompt, *said[-81:]], f"Answer {turn}."))
        said.append(assistant(f"Answer {turn}."))
    html = pages.run_page(story(steps))
    assert json.dumps(data_of(html)["contents"]["passages"]).count("Be kind.") == 400
    assert html.count(b"Question 7.") == 2  # to read, and as it was sent
    assert len(html) < sum(each["request"].body.size for each in steps) / 2


def test_interleaved_chats_whose_prompts_hold_the_time_store_each_text_once(story):
    chance, chats, steps = random.Random(1), [[], [], []], []
    prompt = chance.randbytes(30_000).hex()  # longer than gzip's window
    for turn in range(45):
        (said := chats[turn % 3]).append(user(chance.randbytes(500).hex()))
        marked = said[-1] | {"cache_control": {"type": "ephemeral"}}
        steps.append(chat([{"role": "system", "content": f"{prompt}\nMinute {turn}"}, *said[:-1], marked], f"A{turn}"))
        said.append(assistant(f"A{turn}"))
    data = data_of(pages.run_page(story(steps)))
    pieces = json.dumps(unpacked(data["contents"]["raw"]["pieces"]))
    assert pieces.count(prompt) == 1
    assert pieces.count(chats[1][5 * 2]["content"]) == 1
    since = [step["turns"][0]["since"] for step in data["sheet"]["runs"][0]["steps"]]
    assert since[3:] == [str(seq) for seq in range(1, 43)]


def test_a_socket_s_turns_are_timed_from_their_requests_and_a_warm_up_is_no_agent(story):
    opening = [{"role": "developer", "content": "You fix tests."}, user("Fix it")]
    (run,) = data_of(pages.run_page(story([socket_chat(([], []), (opening, [assistant("Done")]))])))["sheet"]["runs"]
    assert [(row["key"], row["start"], row["end"]) for row in run["steps"]] == [("1", 0, 0.2), ("1.2", 0.3, 0.5)]
    assert run["agents"] == ["You fix tests."]


def test_a_text_past_the_limit_says_how_much_is_missing(story):
    html = pages.run_page(story([http("GET", "https://a.test/", answer="x" * (contents.LONGEST_TEXT + 5))]))
    assert [each["cut"] for each in unpacked(data_of(html)["contents"]["passages"])] == [5]


def test_history_that_the_provider_holds_is_rebuilt(story):
    def turn(text, id_, **more):
        output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": f"re {text}"}]}]
        asked = {"model": "gpt-4o", "input": text, **more}
        return http("POST", "https://api.openai.com/v1/responses", asked, {"id": id_, "output": output})

    steps = [turn("a", "r1"), turn("b", "r2", previous_response_id="r1"), turn("c", "r3", previous_response_id="r0")]
    data = data_of(pages.run_page(story(steps)))
    assert [step["turns"][0]["held"] for step in data["sheet"]["runs"][0]["steps"]] == [None, "rebuilt", "missing"]
    assert data["contents"]["contexts"][1] == [0, [[0, 1], 1, 2]]


def test_markdown_hides_no_words():
    text = "**a** <!-- one --> [two](http://three 'four')\n\n[five]: http://six\n\n7. eight\n9. ten &amp;\n"
    text += "\n| a |\n| - |\n| eleven | twelve |\n\n```thirteen fourteen\nfifteen\n```"
    for part in [*text.split("\n\n"), text, "> " * 40 + "deep"]:
        shown = text_in(rendered(part, MARKDOWN) or part)
        assert [word for word in re.findall(r"\w+", part) if word not in shown] == []
