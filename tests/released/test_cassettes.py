"""Cassettes and cases that Retape 0.1.0 wrote give the same results today, and 0.1.0 misreads none of today's."""

import json
from dataclasses import replace

import pytest

from retape.store.cassette import Header, Seal
from retape.store.events import Origin
from retape.store.reader import open_cassette
from retape.store.records import ending_fields, event_record, plain_record
from retape.store.writer import CassetteWriter
from support.tapes import event, write

pytestmark = pytest.mark.slow


def outcome(report):
    counts = [report[name] for name in ("runId", "verdict", "events", "matched", "blocked", "liveCalls")]
    return counts, [(each["seq"], each["kind"], each["reason"]) for each in report["divergences"]]


@pytest.mark.parametrize(
    ("arguments", "city", "code", "printed"),
    [
        (["run.tape"], "Lisbon", 0, "\n200\n"),
        (["run.tape"], "Porto", 123, "\n400\n"),
        (["locked.tape", "--identity", "reader", "--trust", "signer.pub"], "Lisbon", 0, "\n200\n"),
        (["fork.tape"], "Lisbon", 0, "\n503\n"),
    ],
    ids=["unchanged", "changed", "signed and encrypted", "fork"],
)
def test_a_replay_has_the_same_verdict_output_and_fields(
    old, new, recorded, lost_fields, arguments, city, code, printed
):
    def replay(run):
        (report := run.folder / "report.json").unlink(missing_ok=True)
        done = run("retape", "replay", *arguments, "--report", report, "--", *recorded.agent, city, expect=code)
        return done.stdout, json.loads(report.read_text())

    connections = recorded.origin.connections
    (output_before, before), (output, report) = replay(old), replay(new)
    assert output == output_before and printed in output
    assert outcome(report) == outcome(before) and before["tolerated"]
    assert lost_fields(before, report) == []
    assert recorded.origin.connections == connections


def test_its_cases_pass_and_their_reports_keep_their_fields(old, new, recorded, lost_fields):
    promote = ["run.tape", "cases/trip.toml", "--baseline", "--behaviour", "--never", "cancel"]
    old("retape", "promote", *promote, "--", *recorded.agent, "Lisbon")
    for name, run in (("old", old), ("new", new)):
        run("retape", "test", "cases", "--report", f"{name}.json")
    new("retape", "merge", "old.json", "--report", "merged.json")
    before, *reports = (json.loads((old.folder / f"{name}.json").read_text()) for name in ("old", "new", "merged"))
    assert len(before["cases"]) == 1
    assert [lost_fields(before, report) for report in reports] == [[], []]


def test_the_plugin_finds_and_replays_its_cassettes_under_its_old_module_name(old, new, recorded):
    (old.folder / "test_shop.py").write_text(f"""
import httpx, pytest

@pytest.fixture(scope="module")
def flights():
    return httpx.get("{recorded.origin.url}/flights").json()["flights"]

@pytest.mark.retape(order="any")
@pytest.mark.parametrize("user", ["ada", "a b/é"])
def test_login(flights, user):
    assert flights == ["RT202"]
    assert "access_token" in httpx.post("{recorded.origin.url}/login", json={{"user": user}}).json()
""")
    old("pytest", "--retape", "record", "test_shop.py")
    connections, alone = recorded.origin.connections, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "2 passed" in new("pytest", "-p", "retape.suite.pytest_plugin", "test_shop.py", env=alone).stdout
    assert recorded.origin.connections == connections


def test_todays_copies_of_its_cassettes_stay_in_format_1_and_replay_there(old, new, recorded):
    new("retape", "redact", "run.tape", "copy.tape")
    new("retape", "fork", "copy.tape", "copy-fork.tape", "--at", 3, "--status", 502, "--reason", "down")
    assert open_cassette(str(old.folder / "copy-fork.tape")).format == 1
    assert "\n502\n" in old("retape", "replay", "copy-fork.tape", "--", *recorded.agent, "Lisbon").stdout


def test_it_refuses_format_2_and_its_export(old, new):
    write(old.folder / "two.tape", [event(1)], format=2)
    assert "format 2, newer" in old("retape", "replay", "two.tape", "--", "true", expect=125).stderr
    new("retape", "export", "two.tape", "two.har")
    assert "newer Retape" in old("retape", "import", "two.har", "back.tape", expect=125).stderr


def test_it_ignores_unknown_fields_records_and_schemes_and_refuses_an_unknown_kind(old, monkeypatch):
    monkeypatch.setattr("retape.store.writer.plain_record", lambda value: plain_record(value) | {"later": [1]})
    step = event(1)
    step.request = replace(step.request, origin=Origin("redis", "cache.test", 6379))
    for name, change in (("fields.tape", {"later": [1]}), ("kind.tape", {"kind": "later"})):
        writer = CassetteWriter(str(old.folder / name), Header(format=1))
        writer._write({"type": "later"})
        writer._write(event_record(step, (), ()) | ending_fields(step) | change)
        writer.seal(Seal())
    assert "redis://cache.test:6379" in old("retape", "show", "fields.tape", 1).stdout
    assert "is damaged" in old("retape", "show", "kind.tape", expect=125).stderr
