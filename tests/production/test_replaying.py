"""The commands that run a server under a per-request cassette."""

import json
import signal
import sys

import pytest

from support.command import wait_for
from support.origin import echo
from support.servers import ask

pytestmark = pytest.mark.slow


def model_or_echo(request):
    if "chat" not in request.path:
        return echo(request)
    message = {"role": "assistant", "content": f"As told: {request.json['messages'][0]['content']}"}
    return {"model": "gpt-4o-mini", "choices": [{"message": message, "finish_reason": "stop"}]}


@pytest.fixture
def tape_of(record, server, origin):
    origin.handler = model_or_echo

    def make(target):
        recording = record(server)
        assert ask(recording.port, target).status == 200
        [cassette] = recording.stop()
        return cassette.name

    return make


def mails(origin):
    return sum(each.path == "/call/mail" for each in origin.requests)


def test_learn_excuses_a_new_id_in_the_response_and_nothing_beside_it(retape, server, tape_of):
    tape = tape_of("/noisy")
    retape("learn", tape, "--", *server, expect=0)
    assert [each["path"] for each in retape.replay(server, tape=tape).report["tolerated"]] == ["body.arguments.json.id"]
    retape.replay(server, tape=tape, env={"REPLY": "goodbye"}, expect=123)


def test_a_promoted_request_is_a_test(retape, server, tape_of):
    retape("promote", tape := tape_of("/model/ann"), "cases/ann.toml", "--", *server, expect=0)
    retape("promote", tape, "stripped/ann.toml", "--strip", "--", *server, expect=0)
    retape("test", "cases", "stripped", expect=0)
    assert "diverged at step 3" in retape("test", "cases", env={"PROMPT": "Be rude."}, expect=1).stdout


def test_a_trial_asks_the_live_model_and_its_fork_replays(retape, server, origin, tape_of):
    flags = ("--out", "trials", "--reason", "kinder", "--candidate", "kind:PROMPT=Be kind.", "--report", "trial.json")
    retape("trial", tape_of("/model/ann"), *flags, "--", *server, expect=0)
    response = retape.events("trials/kind.tape")[-1]
    assert json.loads(response.request.body.read())["arguments"]["json"] == {"reply": "As told: Be kind."}
    retape.replay(server, tape="trials/kind.tape", env={"PROMPT": "Be kind."})
    assert mails(origin) == 1


def test_update_keeps_the_new_response_and_sends_no_mail_again(retape, server, origin, tape_of):
    tape = tape_of("/model/ann")

    def status(**variables):
        retape("update", tape, "--report", "update.json", "--", *server, env=variables, expect=0)
        return json.loads((retape.folder / "update.json").read_text())["status"]

    assert (status(), status(PROMPT="Be kind.")) == ("unchanged", "updated")
    retape.replay(server, tape=tape, env={"PROMPT": "Be kind."})
    assert b"As told: Be kind." in retape.events(tape)[-1].request.body.read() and mails(origin) == 1


def test_update_keeps_a_response_that_alone_has_changed_but_not_a_new_failure(retape, server, tape_of):
    tape = tape_of("/reply")
    refused = retape("update", tape, "--", *server, env={"STATUS": "500 Oops"})
    assert refused.returncode != 0 and "had the status 500" in refused.stderr
    retape("update", tape, "--", *server, env={"REPLY": "goodbye"}, expect=0)
    retape.replay(server, tape=tape, env={"REPLY": "goodbye"})


def test_a_server_that_never_listens_diverges_and_is_told_why(retape, tape_of):
    replayed = retape.replay([sys.executable, "-c", "pass"], tape=tape_of("/call/ann"), expect=123)
    assert "without listening on port" in replayed.stderr


@pytest.mark.parametrize(("path", "code"), [("same", 128 + signal.SIGTERM), ("changed", 123)])
def test_a_run_that_had_diverged_before_a_signal_exits_123(retape, origin, path, code):
    agent = retape.agent(f"""
        import http.client, os, time
        for path in (os.environ.get("FIRST", "same"), "second"):
            client = http.client.HTTPConnection(os.environ["RETAPE_URL"].removeprefix("http://"))
            client.request("GET", "{origin.url}/" + path)
            client.getresponse().read()
            if "FIRST" in os.environ:
                open("waiting", "w").close()
                time.sleep(200)
    """)
    retape.record(agent)
    with retape.start("replay", "run.tape", "--", *agent, env={"FIRST": path}) as replaying:
        wait_for((retape.folder / "waiting").exists)
        replaying.terminate()
        assert replaying.wait(60) == code
