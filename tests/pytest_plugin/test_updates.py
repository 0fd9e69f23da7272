import shlex
import sys
import textwrap

import pytest

from support.steps import assistant

pytestmark = pytest.mark.slow

SUITE = """
    import json, os, httpx, pytest

    @pytest.fixture(scope="module")
    def prompt():
        return os.environ.get("PROMPT", "You write mail.")

    @pytest.fixture
    def client():
        with httpx.Client(base_url=os.environ["URL"]) as client:
            yield client
            client.post("/logout")

    @pytest.mark.retape(**json.loads(os.environ.get("MARKER", "{}")))
    @pytest.mark.parametrize("number", range(int(os.environ.get("TESTS", 1))))
    def test_mail(number, prompt, client):
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": f"Mail customer {number}."}]

        def ask():
            answer = client.post("/v1/chat/completions", json={"model": "gpt-4o", "messages": messages})
            messages.append(answer.raise_for_status().json()["choices"][0]["message"])

        ask()
        for path in os.environ.get("TOOLS", "/mail").split():
            client.post(path, json=json.loads(messages[2]["tool_calls"][0]["function"]["arguments"]))
        messages.append({"role": "tool", "content": "ok"})
        ask()
        assert messages[-1]["content"] == "Sent."
"""
EDITED = {"PROMPT": "You write short mail."}


def serve(request):
    if "chat" not in request.path:
        return {}
    messages = request.json["messages"]
    said = assistant("Sent.") if len(messages) > 2 else assistant(calls=[("mail", {"text": messages[1]["content"]})])
    return {"choices": [{"message": said}]}


@pytest.fixture(autouse=True)
def suite(project):
    project.origin.handler = serve
    project.write("test_mail.py", SUITE)


def sent(project):
    """The paths that have reached the origin since this was last asked."""
    paths = [request.path for request in project.origin.requests]
    project.origin.requests.clear()
    return paths


def test_one_command_mends_thirty_tests_and_sends_no_mail(project):
    env = {"TESTS": "30"}
    project.record(env=env, passed=30)
    assert sent(project).count("/mail") == 30

    output = project.replay(env=env | EDITED, failed=30)
    summary = output.partition("= retape =")[2].partition("short test summary")[0]
    assert "30 tests diverged: changed: model openai.chat, at body.messages[0].content" in summary
    assert output.count("The test's own failure") == 1 and summary.count("short mail") == 1
    command = summary.partition("If these changes are intended: ")[2].splitlines()[0]

    assert "updated 30 cassettes" in project.run(*shlex.split(command)[1:], env=env | EDITED, passed=30)
    assert sent(project) == ["/v1/chat/completions"] * 60
    project.replay(env=env | EDITED, passed=30)
    assert "30 up to date" in project.replay("--retape", "update", env=env | EDITED, passed=30)


def test_accept_is_offline_and_the_summary_says_what_the_model_never_saw(project):
    project.record(passed=1)
    assert "never saw" in project.replay(env=EDITED | {"MARKER": '{"match": "behaviour"}'}, passed=1)
    project.replay("--retape", "accept", env=EDITED | {"TOOLS": "/sms"}, failed=1)
    assert "accepted 2 prompts in 1 cassette" in project.replay("--retape", "accept", env=EDITED, passed=1)
    assert "never saw" in project.replay(env=EDITED, passed=1)
    project.replay(env=EDITED | {"TOOLS": "", "MARKER": '{"allow": ["unconsumed"]}'}, passed=1)


def test_missing_records_only_new_tests_and_a_new_call_needs_leave(project):
    project.record(passed=1)
    sent(project)
    project.run("--retape", "missing", env={"TESTS": "2"}, passed=2)
    assert sent(project).count("/mail") == 1

    env = {"TOOLS": "/mail /sms"}
    assert "--retape-allow 'POST 127.0.0.1:" in project.replay("--retape", "update", env=env, failed=1)
    project.run("--retape", "update", env=env | {"MARKER": '{"allow": ["POST 127.0.0.1/sms"]}'}, passed=1)
    assert sent(project) == ["/sms"]
    project.replay(env=env, passed=1)


FORWARDS_MISSES = """
    import os, socket, sys

    if "live_worker" in sys.orig_argv:
        from retape.session.handlers import Unanswered

        refuse = Unanswered.refuse

        async def dial_first(self, exchange):
            try:
                socket.create_connection(exchange.address, 5).close()
                outcome = "connected"
            except OSError:
                outcome = "blocked"
            with open(os.environ["NOTES"], "a") as notes:
                print(outcome, file=notes)
            await refuse(self, exchange)

        Unanswered.refuse = dial_first
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has network namespaces")
def test_under_missing_a_bug_in_a_replay_cannot_dial_even_after_a_recording(project, tmp_path):
    project.record(env={"TESTS": "2"}, passed=2)
    next(tmp_path.rglob("test_mail-0-*.tape")).unlink()
    sent(project)
    (hook := tmp_path / "hook").mkdir()
    (hook / "sitecustomize.py").write_text(textwrap.dedent(FORWARDS_MISSES))
    env = {"TESTS": "2", "TOOLS": "/sms", "PYTHONPATH": str(hook), "NOTES": str(tmp_path / "notes")}
    project.run("--retape", "missing", env=env, passed=1, failed=1)
    assert sent(project).count("/sms") == 1 and (tmp_path / "notes").read_text() == "blocked\n"
