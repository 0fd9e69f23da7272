"""Real servers under many users at once."""

import os
import shutil
import subprocess
from functools import partial

import pytest

from support.servers import (
    FOLDER,
    KEY,
    USER,
    ask,
    chat,
    everything_in,
    example,
    free_port,
    stand_ins,
    start_on_a_full_disk,
)

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def installed():
    if not (shutil.which("node") and (FOLDER / "node_modules").exists() and (FOLDER / ".venv").exists()):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs scripts/install-servers")


@pytest.mark.parametrize(
    ("name", "tracing", "isolate"), [("fastapi", "", "auto"), ("fastapi", "otel", "auto"), ("express", "", "off")]
)
def test_each_user_gets_a_cassette_of_their_own_that_replays_alone(retape, record, port, name, tracing, isolate):
    command, flags = example(name, port), ("--label-header", "X-User", "--isolate", isolate)
    with stand_ins() as variables:
        variables["TRACING"] = tracing
        recording = record(command, *flags, env=variables | {"OPENAI_API_KEY": KEY})
        responses = chat(recording.port, users=12, each=3)
        assert ask(recording.port, "/chat", {"text": "broken"}).status == 500
        *healthy, failed = recording.stop()

    assert all(each.status == 200 and set(USER.findall(each.text)) == {user} for user, each in responses.items())
    by_user = {each.header.labels["x-user"]: each for each in healthy}
    assert by_user.keys() == responses.keys()
    for user, cassette in by_user.items():
        assert set(USER.findall(text := everything_in(cassette))) == {user} and KEY not in text
        assert "incomplete" not in cassette.header.labels
        assert [each.kind for each in cassette.entries] == ["tool", "input", "model", "tool", "model", "output"]
    assert failed.header.labels["failure"] == "5xx"

    streamed, whole = by_user["user-0-0"].name, by_user["user-1-0"].name
    for tape in (streamed, failed.name):
        assert retape.replay(command, tape=tape, env=variables).report["verdict"] == "matched"
    changed = retape.replay(command, tape=whole, env=variables | {"SIGNATURE": "A robot"}, expect=123)
    [divergence] = changed.report["divergences"]
    assert (divergence["seq"], divergence["operation"]) == (6, "response")
    assert divergence["differences"] == [
        {"path": "body.arguments.json.from", "expected": "The shop", "received": "A robot"}
    ]


def test_with_the_disk_full_no_request_fails(retape, record, port):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs user namespaces")
    with stand_ins() as variables:
        recording = record(example("express", port), env=variables, start=partial(start_on_a_full_disk, retape))
        responses = chat(recording.port, users=8, each=3)
        recording.stop()
    assert [each.status for each in responses.values()] == [200] * 24
    dropped = recording.lines("cassette_dropped")
    assert len(dropped) == 24 and all("No space left" in line["message"] for line in dropped)


def test_in_a_namespace_the_server_and_retape_share_a_port(retape, start_recording):
    port = free_port()
    with stand_ins() as variables:
        flags = ("--per-request", "--publish", port, "--isolate", "on")
        recording = start_recording("record", "tapes", *flags, "--", *example("express", port), env=variables)
        recording.wait_for_the_server()
        assert "user-0-0" in chat(port, users=1, each=1)["user-0-0"].text
        [cassette] = recording.stop()
    replayed = retape.replay(example("express", port), "--isolate", "off", tape=cassette.name, env=variables)
    assert replayed.report["matched"] == 5
