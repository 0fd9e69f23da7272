import base64
import json
import os
import pty
import re
import subprocess
import termios

import jsonschema
import pytest
from pyrage import x25519
from rich.cells import cell_len

from retape.store.access import Access
from retape.store.events import Ending, Message, MessageType, Sender, Source
from retape.store.marks import add_mark
from retape.store.metadata import Header, Parent, Seal
from retape.store.writer import write_cassette
from support import corpus
from support.command import ROOT
from support.steps import agent_run, chat, event_of, http, step, user, write_tape

ORDER = ("get_order", {"order": "A-1001"}, {"item": "teapot", "paid": 40})
REFUND = ("refund", {"amount": 40}, {"ok": True})
SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "docs/schemas/show.schema.json").read_text()))


@pytest.fixture
def show(retape):
    """Writes run.tape, and gives what `retape show run.tape ...` prints."""

    def write(steps, **more):
        write_tape(retape.folder / "run.tape", steps, **more)
        return lambda *arguments, **options: retape("show", "run.tape", *arguments, expect=0, **options).stdout

    return write


def on_terminal(retape, columns, *arguments, **env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    env = {"TERM": "xterm", "NO_COLOR": "", "FORCE_COLOR": "", "COLUMNS": ""} | env
    with retape.start("show", "run.tape", *arguments, stdout=theirs, env=env):
        os.close(theirs)
        pieces = []
        try:
            while data := os.read(ours, 65536):
                pieces.append(data)
        except OSError:  # Linux ends a terminal with EIO
            pass
    os.close(ours)
    return b"".join(pieces).decode().replace("\r\n", "\n")


def test_the_timeline_has_a_line_for_each_step_and_tells_each_message_once(show):
    shown = show(agent_run(ORDER, REFUND), commit="3f2a9c1", labels={"prompt": "v7"})
    lines = [" ".join(line.split()) for line in shown().splitlines()]
    assert {"models gpt-4o (gpt-4o-2024-08-06)", "commit 3f2a9c1", "labels prompt=v7"} < set(lines)
    assert lines[-7:] == [
        "3 model openai.chat gpt-4o 200 750 ms 1,000→100 $0.0035 calls refund",
        'result get_order {"item": "teapot", "paid": 40}',
        'call refund {"amount": 40}',
        '4 tool POST shop.test/refund 200 750 ms {"amount": 40} → {"ok": true}',
        "5 model openai.chat gpt-4o 200 750 ms 1,000→100 $0.0035 answers",
        'result refund {"ok": true}',
        "assistant Refunded.",
    ]
    assert lines.count("user Please refund order A-1001.") == 1
    assert [line[0] for line in shown("--brief").splitlines()[-6:]] == list("#12345")


def test_one_step_is_in_full_and_all_adds_its_history(show):
    shown = show(agent_run(ORDER, REFUND, temperature=0.2))
    alone, whole = shown(3), shown(3, "--all")
    assert "POST https://api.openai.com/v1/chat/completions" in alone and "temperature=0.2" in alone
    assert "the system prompt, 2 earlier messages" in alone and "Please refund" not in alone
    assert "You handle refunds." in whole and "Please refund" in whole and "left out" not in whole


@pytest.mark.slow
def test_a_terminal_gets_colour_and_lines_that_fit_but_a_pipe_or_no_color_gets_none(retape, show):
    piped = show([*agent_run(REFUND), chat([user("返金" * 200)], "ok")])(env={"FORCE_COLOR": ""})
    plain = on_terminal(retape, 80, NO_COLOR="1")
    assert "\x1b" not in piped + plain
    assert re.sub("\x1b\\[\\d+m", "", coloured := on_terminal(retape, 80)) == plain != coloured
    assert max(map(cell_len, plain.split("\n\n")[1].splitlines())) == 80
    assert re.search(r'request +\{"amount": 40\}\n +response +\{"ok": true\}', plain)


def test_a_narrow_terminal_drops_the_host_before_the_path(retape, show):
    show([http("POST", f"https://{'payments.' * 6}test/refund")])
    assert "POST …/refund" in on_terminal(retape, 80)


@pytest.mark.slow
def test_recorded_text_cannot_drive_the_terminal_or_pass_for_a_step(retape, show):
    text = "[red]x\x1b]0;title\x07\x9b2J\r\u202e\ud800\n9  forged"
    sent = [Message(Sender.SERVER, MessageType.TEXT, b"\x1b[2J\n9  forged")]
    steps = [chat([user(text)], text, [(text, {text: text})], model=text), http("PUT", "https://a.test/", "\x1b[2J")]
    steps.append(http("GET", "https://a.test/", status=101, messages=sent, ending=Ending.RESET, detail=text))
    steps[1]["request"].headers.append(("x-note", "\x1b[2J"))
    shown = show(steps, seal=Seal([text], 0), labels={text: text}, parent=Parent(text, text, text))
    outputs = [shown(*flags) for flags in [(), (1,), (2,), (3,), ("--stable",), ("--json",)]]
    for output in [*outputs, on_terminal(retape, 200, "2", "--body", "request")]:
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|^9  forged", output, re.MULTILINE)
    assert r"[red]x\x1b]0;title\x07" in outputs[1]


def test_a_reader_that_leaves_early_causes_no_complaint(retape, show):
    show([http("GET", f"https://shop.test/{'x' * 200}")] * 2000)
    with retape.start("show", "run.tape") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == ""


def test_an_ascii_locale_loses_no_step(show):
    assert r"\xe9" in show([chat([user("café")], "ok")])(env={"PYTHONIOENCODING": "ascii"})


def test_a_fork_shows_its_parent_its_changed_step_and_its_marks(retape, show):
    changed = http("POST", "https://shop.test/refund", status=503, source=Source.FIXTURE, delay=2.0)
    shown = show([changed], parent=Parent("0a1b", "sha256:00", "the shop is down"))
    add_mark(str(retape.folder / "run.tape"), "hold", "audit 12", by="ops")
    text, run = shown(), json.loads(shown("--json"))
    assert re.search(r"fork of +0a1b: the shop is down", text) and re.search(r"hold by ops, \S+: audit 12", text)
    assert re.search(r"503 .*\[fixture\] \[delayed 2.0 s\]", text)
    assert run["parent"] == {"runId": "0a1b", "reason": "the shop is down", "digest": "sha256:00"}
    assert [(mark["name"], mark["reason"]) for mark in run["marks"]] == [("hold", "audit 12")]
    SCHEMA.validate(run)


def test_a_run_whose_recorder_was_killed_says_so(show):
    shown = show([http("GET", "https://down.test/", status=None, ending=Ending.REFUSED)], seal=None)
    assert "unsealed" in shown() and "the connection was refused" in shown()
    SCHEMA.validate(run := json.loads(shown("--json")))
    assert (run["sealed"], run["events"][0]["response"]) == (False, None)


def test_json_and_body_lose_no_byte_or_digit(retape, show):
    exact = b'{"amount": 0.10000000000000000001}'
    shown = show([http("POST", "https://a.test/", exact, b"\xff\x00"), http("POST", "https://a.test/", {"id": 10**30})])
    first, second = json.loads(shown("--json"))["events"]
    assert (first["request"]["body"].encode(), base64.b64decode(first["response"]["body"])) == (exact, b"\xff\x00")
    assert second["request"]["body"] == {"id": 10**30}
    assert json.loads(shown(2, "--json"))["events"] == [second]
    with retape.start("show", "run.tape", 1, "--body", "response", text=False, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.read() == b"\xff\x00"


@pytest.mark.slow
def test_all_the_real_traffic_shows_and_fits_the_schema(show):
    shown = show([step(each.request(), each.response()) for _, each in corpus.http_exchanges()])
    run = json.loads(shown("--json"))
    assert [event["seq"] for event in run["events"]] == list(range(1, 1058))
    SCHEMA.validate(run | {"events": run["events"][::5]})
    assert len(re.findall(r"(?m)^ {0,3}\d+  (?:model|tool|retrieval) ", shown())) == 1057


@pytest.mark.slow
def test_a_page_is_private_and_never_replaces_an_input(retape, show):
    show(agent_run(REFUND))("--html", "out/run.html")
    assert (retape.folder / "out/run.html").stat().st_mode & 0o777 == 0o600
    before = (retape.folder / "run.tape").read_bytes()
    (retape.folder / "link").symlink_to("run.tape")
    for target in ("run.tape", "link", "out"):
        assert target in retape("show", "run.tape", "--html", target, expect=125).stderr
    assert (retape.folder / "run.tape").read_bytes() == before


@pytest.mark.slow
def test_an_encrypted_run_needs_its_key_and_its_page_needs_plaintext(retape):
    key = x25519.Identity.generate()
    retape.write("key.txt", str(key))
    events = [event_of(chat([user("A secret")], "Kept"))]
    write_cassette(str(retape.folder / "e.tape"), Header(), events, Seal(), Access(recipients=(str(key.to_public()),)))
    assert "--identity" in retape("show", "e.tape", expect=125).stderr
    assert "A secret" in retape("show", "e.tape", "--identity", "key.txt", expect=0).stdout
    for command in (["show", "e.tape"], ["diff", "e.tape", "e.tape"]):
        page = [*command, "--identity", "key.txt", "--html", f"{command[0]}.html"]
        assert "--plaintext" in retape(*page, expect=125).stderr
        assert not (retape.folder / page[-1]).exists()
        retape(*page, "--plaintext", expect=0)
        assert "A secret" in (retape.folder / page[-1]).read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("run.tape 9", 125, "Its steps run from 1 to 3"),
        ("none.tape", 125, "does not exist"),
        ("run.tape --html p.html --report notes.txt", 125, "not a replay's report"),
        ("run.tape --json --stable", 2, "do not go together"),
        ("run.tape --body request", 2, "Give its number"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_named(retape, show, arguments, code, said):
    show(agent_run(REFUND))
    retape.write("notes.txt", "[1]")
    assert said in retape("show", *arguments.split(), expect=code).stderr
