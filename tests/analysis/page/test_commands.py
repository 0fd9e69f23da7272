"""The pages that `retape replay` and `retape test` write, from real runs."""

import json
import os
import pty
import re

import pytest

from support.steps import http, write_tape

pytestmark = pytest.mark.slow

AGENT = """
import json, os, sys, urllib.error, urllib.request
for path, body in json.loads(os.environ["CALLS"]):
    request = urllib.request.Request("http://shop.test/" + path, json.dumps(body).encode())
    request.add_header("content-type", "application/json")
    try:
        urllib.request.urlopen(request)
    except urllib.error.HTTPError:
        pass
print("terminal:", os.isatty(2), file=sys.stderr)
raise KeyError(os.environ.get("SHOP_API_KEY"))
"""
KEY = "sk-live-4f9Qx7LmP2vR8tYw3ZkB"


def sheet_of(path):
    assert path.stat().st_mode & 0o777 == 0o600
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])["sheet"]


def test_a_replay_s_page_has_its_whole_changes_its_requests_and_its_redacted_stderr(retape):
    prompt, paragraph = "Be kind. " * 40, " ".join(f"rule{number}" for number in range(70))
    fields = {f"f{number}": 0 for number in range(70)}
    steps = [http("POST", "http://shop.test/ask", {"prompt": prompt}), http("POST", "http://shop.test/set", fields)]
    write_tape(retape.folder / "run.tape", steps)
    calls = [("ask", {"prompt": prompt + paragraph}), ("set", dict.fromkeys(fields, 1)), ("new/one", {"why": "late"})]
    (page := retape.folder / "page.html").write_text("an older page that all may read")
    env = {"CALLS": json.dumps(calls), "SHOP_API_KEY": KEY}
    done = retape.replay(retape.agent(AGENT), "--html", "page.html", env=env, expect=123)
    sheet, html = sheet_of(page), page.read_text()
    assert [len(finding["rows"]) for finding in sheet["findings"]] == [1, 70, 1]
    assert sheet["findings"][0]["rows"][0]["edits"] == [[len(prompt), 0, paragraph]]
    assert sheet["runs"][0]["steps"][-1]["decision"] == '{"why": "late"}'
    assert "KeyError" in sheet["leads"][1]["quote"] and KEY not in html
    assert "terminal: False" in done.stderr and done.stderr.index("KeyError") < done.stderr.index("diverged")


def test_a_command_keeps_its_terminal_while_its_stderr_is_kept(retape):
    write_tape(retape.folder / "run.tape", [])
    ours, theirs = pty.openpty()
    arguments = ["replay", "run.tape", "--html", "page.html", "--", *retape.agent(AGENT)]
    assert retape.start(*arguments, env={"CALLS": "[]"}, stderr=theirs).wait() == 1
    assert b"terminal: True\r\nTraceback" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    sheet = sheet_of(retape.folder / "page.html")
    assert sheet["verdict"] == ["Requests matched, but the command exited 1", "bad"]
    assert sheet["leads"][0]["quote"].endswith("KeyError: None")


def test_a_suite_s_page_has_each_case_s_error_and_timeline(retape):
    write_tape(retape.folder / "run.tape", [http("GET", "http://shop.test/")])
    retape.write("a.toml", f'cassette = "run.tape"\ncommand = {json.dumps(retape.agent("import no_such_module"))}\n')
    retape("test", "a.toml", "--html", "page.html", expect=1)
    sheet = sheet_of(retape.folder / "page.html")
    (case,) = sheet["cases"].values()
    assert "ModuleNotFoundError" in sheet["views"][0]["cards"][0]["title"]
    assert "ModuleNotFoundError" in case["leads"][1]["quote"]
    assert [step["flags"] for step in case["runs"][0]["steps"]] == [["never asked"]]
