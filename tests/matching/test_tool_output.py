import json

import pytest

from retape.matching.report import Cause
from support.replays import Replay, post

URL = "https://api.openai.com/v1/chat/completions"
OLD, NEW = "3f9c2ab81d5e47f0a6b3c9d2e1f08a7b6c5d4e3f", "b71e04c9a2d83f56e0b1a4c7d9f2e5038a6b9c1d"

RESULTS = {
    "openai": lambda text: {"role": "tool", "content": text},
    "responses": lambda text: {"type": "function_call_output", "output": json.dumps({"output": text})},
    "anthropic": lambda text: {"role": "user", "content": [{"type": "tool_result", "content": [{"text": text}]}]},
    "gemini": lambda text: {"parts": [{"functionResponse": {"response": {"output": text}}}]},
    "bedrock": lambda text: {"role": "user", "content": [{"toolResult": {"content": [{"text": text}]}}]},
    "plain text": lambda text: {"role": "user", "content": f"<returncode>1</returncode>\n<output>{text}</output>"},
}
NOISE = [
    ("1 failed in {}s", "0.15", "12.07"),
    ("Ran 3 tests in {}s", "0.001", "0.020"),
    ("Wall time: {} seconds", "0.0512", "1.3"),
    ("ok  \texample.com/shop\t{}s", "0.003", "0.011"),
    ("real\t0m{}s", "0.003", "1.250"),
    ("started with pid {}", "48213", "7"),
    ("Process Group PGID: {}", "48213", "48290"),
    ("wrote /tmp/tmp{}/out.txt", "ab12_xyz", "0qq8w1ee"),
    ("<Cart object at 0x{}>", "7f3a2c1d9e50", "7fe01b44a210"),
    ("[main {}] Fix it", OLD[:7], "1234567"),
    ("commit {}\nAuthor: A", OLD, NEW),
    ("{} Fix it\n", OLD[:7], NEW[:7]),
]


def chat(*messages):
    return post({"model": "m", "messages": list(messages)}, URL)


@pytest.mark.parametrize("result", RESULTS.values(), ids=RESULTS)
def test_noise_in_a_tool_result_passes_and_a_change_beside_it_does_not(result):
    def output(side, passed=3):
        return chat(result("\n".join([f"{passed} passed", *(row[0].format(row[side]) for row in NOISE[:-1])])))

    replay = Replay(output(1))
    assert replay.ask(output(2)) == 1
    assert len(replay.tolerated) == len(NOISE) - 1
    assert Replay(output(1)).ask(output(2, passed=2)) is None
    assert Replay(output(1), format_=1).ask(output(2)) is None


@pytest.mark.parametrize(("text", "old", "new"), NOISE)
def test_the_same_text_counts_outside_a_tool_result(text, old, new):
    def said(role, value):
        return chat(RESULTS["openai"]("ok"), {"role": role, "content": text.format(value)})

    assert Replay(said("tool", old)).ask(said("tool", new)) == 1
    assert Replay(said("user", old)).ask(said("user", new)) is None


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("retry in {}s", "30", "60"),
        ("she won in {}s", "9.58", "9.69"),
        ('{{"pid": {}}}', "48213", "48214"),
        ("index {}..1a2b3c4 100644", OLD[:7], NEW[:7]),
        ("{}  data.csv", OLD, NEW),
        ("{} rows", "1000000", "2000000"),
    ],
)
def test_data_that_looks_like_noise_counts(text, old, new):
    result = RESULTS["openai"]
    assert Replay(chat(result(text.format(old)))).ask(chat(result(text.format(new)))) is None


@pytest.mark.parametrize("hashes", [("0658725", NEW[:7]), (OLD[:7], "0658725")])
def test_a_short_hash_that_is_all_digits_is_known_by_the_next_line_of_the_log(hashes):
    old, new = (chat(RESULTS["openai"](f"[main {each}] Fix\n{each} Fix\n1ee79d6 Start\n")) for each in hashes)
    assert Replay(old).ask(new) == 1
    old, new = (chat(RESULTS["openai"](f"{each} rows\n1000000 cells\n")) for each in ("2000000", "3000000"))
    assert Replay(old).ask(new) is None


@pytest.mark.parametrize("outputs", [("[main {0:.7}] Fix", "commit {0}"), ("commit {0}", "[main {0:.7}] Fix")])
def test_a_commit_hash_is_bound_in_its_long_and_short_forms(outputs):
    def turns(hash_, shown):
        results = [RESULTS["openai"](each.format(hash_)) for each in outputs]
        return [chat(results[0]), chat(*results), post({"show": shown[:7], "deploy": shown})]

    replay = Replay(*turns(OLD, OLD))
    assert [replay.ask(each) for each in turns(NEW, NEW)] == [1, 2, 3]
    assert (replay.matcher.bindings.in_answers[OLD], replay.matcher.bindings.in_answers[OLD[:7]]) == (NEW, NEW[:7])
    replay = Replay(*turns(OLD, OLD))
    assert [replay.ask(each) for each in turns(NEW, OLD)] == [1, 2, None]


def test_a_process_id_is_bound_as_a_whole_number():
    def turns(pid):
        return chat(RESULTS["openai"](f"pid {pid}")), post({"kill": pid, "size": 1567890, "part": "0.5678"})

    replay = Replay(*turns(1234))
    assert [replay.ask(each) for each in turns(5678)] == [1, 2]


def test_other_numbers_in_a_tool_result_are_named_as_the_cause():
    result = RESULTS["openai"]
    assert Replay(chat(result("seed 12"))).miss(chat(result("seed 977"))).cause is Cause.TOOL_OUTPUT
    assert Replay(chat(result("passed"))).miss(chat(result("failed"))).cause is None


LISTING = """total 24
drwxr-xr-x 3 root root 4096 Dec 25 14:54 .
drwxrwxrwt 7 root root 4096 Dec 25 14:54 ..
-rw-r--r-- 1 root root   32 Dec 25 14:51 calc.py
lrwxrwxrwx 1 root root    7 2026-12-25 14:51 latest -> calc.py
"""
IN_CI = """total 8
drwxrwxr-x  1 runner docker 60 Feb  3  2027 .
drwxr-x--- 12 runner docker 80 Feb  3  2027 ..
-rw-rw-r--  1 runner docker 32 Feb  3  2027 calc.py
lrwxrwxrwx  1 runner docker  7 2027-02-03 09:00 latest -> calc.py
"""


@pytest.mark.parametrize("result", RESULTS.values(), ids=RESULTS)
def test_a_listing_of_another_checkout_passes_but_not_one_of_other_files(result):
    assert Replay(chat(result(LISTING))).ask(chat(result(IN_CI))) == 1
    for old, new in [(" 32 ", " 33 "), ("7 calc", "7 sum"), ("-rw-rw-r--", "-rwxrwxr-x"), ("-rw-rw-r--", "-rw-rw-rw-")]:
        assert Replay(chat(result(LISTING))).ask(chat(result(IN_CI.replace(old, new)))) is None


def test_a_change_beside_a_listing_is_reported_alone():
    recorded, today = (chat(RESULTS["openai"](text)) for text in (f"{LISTING}1 passed", f"{IN_CI}1 failed"))
    (difference,) = Replay(recorded).miss(today).differences
    assert difference.expected.replace("passed", "failed") == difference.received


def test_a_listing_counts_outside_a_tool_result():
    recorded, today = (chat(RESULTS["openai"]("ok"), {"role": "user", "content": text}) for text in (LISTING, IN_CI))
    assert Replay(recorded).ask(today) is None


def test_codex_s_own_ids_pass_and_its_task_counts():
    def turn(run, zone="Europe/Lisbon", task="Fix it", key=None):
        session, item = (f"01a2adb2-77f3-7823-a94c-cf24a09ad{run}{n}0" for n in (1, 2))
        context = f"<current_date>2026-01-05</current_date>\n  <timezone>{zone}</timezone>"
        message = {
            "id": f"msg_{item}",
            "content": [{"text": context}, {"text": task}],
            "internal_chat_message_metadata_passthrough": {"turn_id": session},
        }
        output = {"type": "function_call_output", "output": f"Original token count: 8{run}\nOutput:\nok"}
        body = {"input": [message, output], "prompt_cache_key": key or session, "client_metadata": {"id": session}}
        return post({"model": "m", **body}, "https://api.openai.com/v1/responses")

    assert Replay(turn(1)).ask(turn(2, zone="Etc/UTC")) == 1
    assert Replay(turn(1)).ask(turn(2, task="Break it")) is None
    assert Replay(turn(1, key="tenant-a")).ask(turn(2, key="tenant-b")) is None
    assert Replay(turn(1), format_=1).ask(turn(2)) is None


def test_an_item_id_that_codex_derives_from_its_session_passes_and_the_item_s_text_counts():
    def turn(run, text="Be brief"):
        item = {"id": f"msg_eb690631-7e4a-5353-a957-834f103c93c{run}", "content": [{"text": text}]}
        return post({"model": "m", "input": [item]}, "https://api.openai.com/v1/responses")

    assert Replay(turn(1)).ask(turn(2)) == 1
    assert Replay(turn(1)).ask(turn(2, text="Be thorough")) is None


def test_opencode_s_session_id_passes_and_its_task_counts():
    def turn(key, task="Fix it"):
        return post({"model": "m", "input": task, "prompt_cache_key": key}, "https://api.openai.com/v1/responses")

    recorded, today = "ses_d367b9229ffe0U6ciw862W8SYY", "ses_d367b9248ffeDQ4P3qtcRlfjI7"
    assert Replay(turn(recorded)).ask(turn(today)) == 1
    assert Replay(turn(recorded)).ask(turn(today, task="Break it")) is None
    assert Replay(turn("ses_tenant_a")).ask(turn("ses_tenant_b")) is None


FOUND = [
    ["./src/b.py\n", "./Makefile\n", "./a.py\n"],
    ["b.py:1:import a\nb.py:7:a.add()\n", "a.py:3:def add():\n"],
    ["/srv/b.py:\n  Line 1: import a\n\n  Line 7: a.add()\n\n\n", "/srv/a.py:\n  Line 3: def add():\n\n\n"],
]


def searching(result):
    return post({"messages": [{"role": "assistant", "content": "grep -rl add ."}, result]}, URL)


@pytest.mark.parametrize("files", FOUND)
@pytest.mark.parametrize("result", RESULTS.values(), ids=RESULTS)
def test_files_may_be_found_in_another_order_but_they_must_be_the_same_files(result, files):
    recorded, today = "".join(files), "".join(reversed(files))
    replay = Replay(searching(result(recorded)))
    assert replay.ask(searching(result(today))) == 1
    assert len(replay.tolerated) == 1
    for changed in (today.replace("b.py", "c.py"), "".join(files[1:]), today + files[0]):
        assert Replay(searching(result(recorded))).ask(searching(result(changed))) is None
    assert Replay(chat(result(recorded))).ask(chat(result(today))) is None  # with no search, it may be a ranking
    assert Replay(searching(result(recorded)), format_=1).ask(searching(result(today))) is None


@pytest.mark.parametrize(
    "lines",
    [
        ["Lisbon", "Porto"],
        ["1.2.3", "1.10.0"],
        ["2026/01/05", "2025/12/31"],
        ["a.py:1:import b", "a.py:7:b.add()"],
        ["a.md: the best passage", "b.md: the next"],
        ["https://a.test/x", "https://b.test/y"],
    ],
)
def test_the_order_of_other_lines_counts(lines):
    recorded, today = (searching(RESULTS["openai"]("\n".join(each))) for each in (lines, reversed(lines)))
    assert Replay(recorded).ask(today) is None


def test_a_change_beside_reordered_files_is_reported_alone():
    texts = "b.py\na.py\n1 passed in 0.1s", "a.py\nb.py\n1 failed in 0.25s"
    recorded, today = (searching(RESULTS["openai"](text)) for text in texts)
    (difference,) = Replay(recorded).miss(today).differences
    assert difference.expected.replace("passed", "failed") == difference.received


def test_temporary_names_are_bound_to_their_own_files_in_a_reordered_list():
    texts = "/tmp/tmpaaaa1111/b.py\n/tmp/tmpbbbb2222/a.py", "/tmp/tmpzzzz9999/a.py\n/tmp/tmpyyyy8888/b.py"
    recorded, today = (searching(RESULTS["openai"](text)) for text in texts)
    replay = Replay(recorded)
    assert replay.ask(today) == 1
    assert replay.matcher.bindings.renamed == {"tmpaaaa1111": "tmpyyyy8888", "tmpbbbb2222": "tmpzzzz9999"}
