import json
from urllib.parse import quote

import pytest

from retape.matching.rebinding import rebound
from retape.matching.report import Cause
from retape.store.body import Body
from retape.store.events import Request, Response
from support.replays import Replay, post

OLD = {"working folder": "/home/ada/shop", "HOME": "/home/ada", "user name": "lovelace", "host name": "ada-laptop"}
NEW = {"working folder": "/ci/work", "HOME": "/root", "user name": "root", "host name": "runner-7"}
WINDOWS = {"working folder": r"C:\Users\ada\shop"}, {"working folder": r"D:\a\my shop"}


def answer(replay, text):
    response = Response(200, [("content-type", "application/json")], Body.of(json.dumps(text).encode()))
    replay.matcher.notice_answer(response)
    return json.loads(rebound(response, replay.matcher.bindings, {}).body.read())


@pytest.mark.parametrize("places", [(OLD, NEW), WINDOWS], ids=["posix", "windows"])
@pytest.mark.parametrize(
    "send",
    [
        lambda path: post({"text": f"file_path: {path}\n"}),
        lambda path: post({"arguments": json.dumps({"files": f"a\n{path}"})}),
        lambda path: post({"files": {path: "text"}}),
        lambda path: post({"uri": "file://" + quote(path.replace("\\", "/"), safe="/:")}),
        lambda path: Request.at("GET", f"https://api.test/read?path={quote(path, safe='')}"),
    ],
)
def test_the_working_folder_is_bound_in_each_spelling_and_the_file_in_it_counts(send, places):
    old, new = (side["working folder"] for side in places)
    replay = Replay(send(f"{old}/a.py"), places=places)
    assert replay.ask(send(f"{new}/a.py")) == 1
    assert [each["rule"] for each in replay.tolerated] == ["working folder"]
    for other in (f"{new}/b.py", f"{new}2/a.py", "/root/a.py"):
        assert Replay(send(f"{old}/a.py"), places=places).ask(send(other)) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [(".claude/projects/-home-ada-shop", ".claude/projects/-ci-work"), (".gemini/tmp/shop", ".gemini/tmp/work")],
)
def test_a_folder_named_after_the_project_is_bound_and_the_bare_name_is_not(old, new):
    recorded = post(f"Notes are in /home/ada/{old}/memory. Test shop/cart.py")
    replay = Replay(recorded, places=(OLD, NEW))
    assert replay.ask(post(f"Notes are in /root/{new}/memory. Test shop/cart.py")) == 1
    assert answer(replay, f"cat /home/ada/{old}/memory shop/cart.py") == f"cat /root/{new}/memory shop/cart.py"
    assert Replay(recorded, places=(OLD, NEW)).ask(post(f"Notes are in /root/{new}/memory. Test work/cart.py")) is None


def test_the_relative_path_to_an_agent_s_folder_in_home_is_bound_and_other_relative_paths_count():
    recorded = post("Context from: ../.qwen/QWEN.md and ../notes.md")
    replay = Replay(recorded, places=(OLD, NEW))
    assert replay.ask(post("Context from: ../../root/.qwen/QWEN.md and ../notes.md")) == 1
    assert answer(replay, "cat ../.qwen/QWEN.md ../notes.md") == "cat ../../root/.qwen/QWEN.md ../notes.md"
    for changed in ("../../root/.qwen/other.md and ../notes.md", "../../root/.qwen/QWEN.md and ../../root/notes.md"):
        assert Replay(recorded, places=(OLD, NEW)).ask(post(f"Context from: {changed}")) is None


def test_a_name_that_is_also_a_word_is_bound_only_where_it_changed():
    prompt = "{user name}@{host name} in {working folder}: find the root cause in {HOME}/.log"
    replay = Replay(post(prompt.format_map(OLD)), places=(OLD, NEW))
    assert replay.ask(post(prompt.format_map(NEW))) == 1
    assert answer(replay, "Hello lovelace, see /home/ada/shop/a.py, /home/adam and lovelaces") == (
        "Hello root, see /ci/work/a.py, /home/adam and lovelaces"
    )
    back = Replay(post(prompt.format_map(NEW)), places=(NEW, OLD))
    assert back.ask(post(prompt.format_map(OLD))) == 1
    assert answer(back, "the root cause") == "the root cause"


def test_a_folder_that_an_answer_names_first_is_bound_and_a_name_is_not():
    replay = Replay(post("/home/ada/shop/a.py"), places=(OLD, NEW))
    assert answer(replay, "lovelace: /home/ada/shop/a.py") == "lovelace: /ci/work/a.py"
    assert replay.ask(post("/ci/work/a.py")) == 1


def test_pytests_tmp_path_is_bound_and_another_tests_is_not():
    old, new = "/tmp/pytest-of-ada/pytest-1/test_a0/x", "/tmp/pytest-of-ci/pytest-12/popen-gw3/test_a0/x"
    replay = Replay(post(old), post(f"again {old}"))
    assert [replay.ask(post(new)), replay.ask(post(f"again {new}"))] == [1, 2]
    assert answer(replay, old) == new
    assert Replay(post(old)).ask(post(new.replace("test_a", "test_b"))) is None


def test_a_folder_that_is_not_bound_is_named_as_the_cause():
    assert Replay(post({"a": "/srv/one/a.py"})).miss(post({"a": "/mnt/two/x/a.py"})).cause is Cause.FOLDER
    assert Replay(post({"a": "/srv/one/a.py"})).miss(post({"a": "/srv/one/b.py"})).cause is None


@pytest.mark.slow
def test_an_agent_replays_in_another_checkout_and_opens_the_file_that_the_answer_names(retape, origin):
    agent = retape.agent(f"""
        import json, os, urllib.request
        answer = json.load(urllib.request.urlopen("{origin.url}/echo", os.path.abspath("note.txt").encode()))
        print(open(answer["body"]).read())
    """)
    first, second = (retape.write(f"{name}/note.txt", name).parent for name in ("first", "second"))
    tape = retape.folder / "run.tape"
    retape.record(agent, tape=tape, cwd=first)
    replayed = retape.replay(agent, tape=tape, cwd=second)
    assert replayed.stdout == "second\n"
    retape.record(agent, tape=retape.folder / "again.tape", cwd=second)
    retape("diff", tape, "again.tape", expect=0)
