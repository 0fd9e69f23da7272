"""A cassette that is forked, redacted, imported or promoted keeps its placeholders apart, and its secrets out."""

import json
import sys

import pytest

from retape.store.access import Access
from retape.store.body import Body
from retape.store.events import Response
from retape.store.reader import open_cassette
from retape.store.writer import write_cassette
from support.secrets import everything_in, reveals

pytestmark = pytest.mark.slow

ISSUED, GUESSED, FORKED = "q7Lw02Zk9Xv4Rr81TbN5cY3h", "Zp4Hx81Kd7Qw20Vb6Tn9Jm5s", "B8vK3nQ60Xz7Lw19Rd4Gt2Yc"
SECRETS = (ISSUED, GUESSED, FORKED, "cat-1984", "dog-2001")
AGENT = f"""
    import json, sys, urllib.request

    def call(path, body, **headers):
        request = urllib.request.Request(sys.argv[1] + path, json.dumps(body).encode(), headers)
        return json.load(urllib.request.urlopen(request))

    token = call("/login", {{"password": "cat-1984"}})["access_token"]
    note = {{"text": "DB_PASSWORD=dog-2001", "token": "{GUESSED}"}}
    print(call("/notes", note, authorization="Bearer " + token)["text"])
"""


@pytest.fixture
def agent(retape, origin):
    def answer(request):
        if request.path == "/login":
            return {"access_token": ISSUED}
        return {"text": request.json["text"], "page": "The door opens to Kestrel-Nine-42."}

    origin.handler = answer
    command = [sys.executable, str(retape.write("agent.py", AGENT)), origin.url]
    retape("record", "run.tape", "--", *command, expect=0)
    return command


def replayed(retape, agent, tape, expect=0):
    assert not reveals(everything_in(open_cassette(str(retape.folder / tape)).events()), *SECRETS)
    return retape("replay", tape, "--", *agent, expect=expect)


def test_a_fork_gives_the_agent_its_values_back_and_hides_a_new_token(retape, agent):
    retape("fork", "run.tape", "a.tape", "--at", 2, "--set", "page=Closed", "--reason", "closed", expect=0)
    assert replayed(retape, agent, "a.tape").stdout == "DB_PASSWORD=dog-2001\n"
    retape("fork", "run.tape", "b.tape", "--at", 1, "--set", f"access_token={FORKED}", "--reason", "other", expect=0)
    assert "headers.authorization" in replayed(retape, agent, "b.tape", expect=123).stderr


def test_redact_keeps_the_placeholders_and_names_an_answer_that_it_alters(retape, agent):
    assert "0 of 2 events changed" in retape("redact", "run.tape", "a.tape", expect=0).stderr
    done = replayed(retape, agent, "a.tape")
    assert done.stdout == "DB_PASSWORD=dog-2001\n" and "tolerated" not in done.stderr
    body = json.dumps({"text": "API_TOKEN=" + FORKED})
    events = list((cassette := open_cassette(str(retape.folder / "run.tape"))).events())
    events[1].response = Response(200, [], Body.of(body.encode()))
    write_cassette(str(retape.folder / "old.tape"), cassette.header, events, cassette.seal, Access())
    assert "altered the answer of step 2 (value of API_TOKEN)" in retape("redact", "old.tape", "b.tape").stderr
    replayed(retape, agent, "b.tape")


def test_an_export_that_is_imported_replays_alike(retape, agent):
    retape("export", "run.tape", "run.har", expect=0)
    retape("import", "run.har", "a.tape", expect=0)
    done = replayed(retape, agent, "a.tape")
    assert done.stdout == "DB_PASSWORD=dog-2001\n" and "tolerated" not in done.stderr


def test_a_promoted_case_holds_no_secret_and_passes(retape, agent):
    assert "fails" not in retape("promote", "run.tape", "case.toml", "--", *agent, expect=0).stderr
    assert not reveals((retape.folder / "case.toml").read_text(), *SECRETS)
    retape("test", "case.toml", expect=0)
