"""Every command, flag, setting, route, extra, Python name and JSON field of Retape 0.1.0 still exists."""

import contextlib
import json
from pathlib import Path

import httpx
import pytest

from retape.settings.loading import load_settings
from support.service import Service

pytestmark = pytest.mark.slow

SETTINGS = {
    "isolate": "off", "publish": [8000], "upstream_ca": "ca.pem", "forward_background": True, "pace": 1.5,
    "order": "any", "order_wait": 3, "match_headers": ["x-tenant"], "input_files": ["a.txt"],
    "input_variables": ["REGION"], "input_stdin": True, "secret_variables": ["PIN"], "plain_variables": ["MAP_KEY"],
    "scan_allow": ["test$"], "sign_key": "signer", "trust": ["signer.pub"], "recipients": ["reader.pub"],
    "identity": ["reader"], "keep": "30d",
}  # fmt: skip
TABLES = {
    "labels": '[labels]\nservice = "refunds"',
    "ignore": '[[ignore]]\njson = "metadata.request_id"',
    "redact": '[[redact]]\ndetect = "email"',
    "background": '[[background]]\nhost = "metrics.test"',
    "kinds": '[[kinds]]\nhost = "search.test"\nkind = "retrieval"',
}


def test_every_command_flag_extra_and_python_name_remains(old, new):
    script = Path(__file__).with_name("surface.py")
    before, after = (set(run("python", script).stdout.splitlines()) for run in (old, new))
    assert {"command prune", "flag replay --pace", "extra s3", "parameter boundary kind 0"} <= before
    assert sorted(before - after) == []


def test_every_setting_is_still_read_from_the_file_and_from_its_variable(old, tmp_path):
    program = "from retape.settings.loading import READERS, _RULES; print(*READERS, *_RULES)"
    assert set(old("python", "-c", program).stdout.split()) == {*SETTINGS, *TABLES}

    def load(text="", **environ):
        (tmp_path / "retape.toml").write_text(text)
        return load_settings(folder=tmp_path, environ=environ)

    default = load()
    for name, value in SETTINGS.items():
        assert load(f"{name} = {json.dumps(value)}") != default, name
        assert load(**{f"RETAPE_{name.upper()}": str(value[0] if isinstance(value, list) else value)}) != default, name
    assert [name for name, text in TABLES.items() if load(text) == default] == []


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("show fork.tape", 0),
        ("show run.tape 2", 0),
        ("diff run.tape other.tape", 1),
        ("ls .", 0),
        ("verify fork.tape locked.tape", 0),
        ("scan run.tape", 1),
        ("prune library", 0),
    ],
)
def test_every_json_field_is_still_printed(old, new, recorded, lost_fields, command, code):
    before, after = (json.loads(run("retape", *command.split(), "--json", expect=code).stdout) for run in (old, new))
    assert before and lost_fields(before, after) == []


def test_the_doctor_keeps_its_fields(old, new, lost_fields):
    # With only these programs on PATH, it has one runtime to try.
    before, after = (run("retape", "doctor", "--json", env={"PATH": str(old.programs)}) for run in (old, new))
    assert lost_fields(json.loads(before.stdout), json.loads(after.stdout)) == []


def test_a_trial_keeps_its_fields(old, new, recorded, lost_fields):
    for name, run in (("old", old), ("new", new)):
        flags = ["--out", f"trial-{name}", "--reason", "why", "--candidate", "same", "--report", f"trial-{name}.json"]
        run("retape", "trial", "run.tape", *flags, "--", *recorded.agent, "Lisbon", env={"SHOP_API_KEY": recorded.key})
    assert lost_fields(*(json.loads((old.folder / f"trial-{name}.json").read_text()) for name in ("old", "new"))) == []


def test_every_route_answers_with_the_same_status_and_fields(old, new, recorded, lost_fields, tmp_path):
    def answers(run):
        service = Service(run, tmp_path / "log", "replay", cassettes=".")
        with service.process, contextlib.closing(service.control) as control:
            try:
                found = {"POST /runs": control.post("/runs", json={"cassette": "run", "port": True})}
                begun = found["POST /runs"].json()
                for path in ("/healthz", "/ca.pem", "/openapi.json", "/metrics", "/runs"):
                    found[f"GET {path}"] = control.get(path)
                proxy = httpx.URL(begun["proxy"])
                found["GET /run"] = control.get("/run", auth=(proxy.username, proxy.password))
                variables = json.loads(run("retape", "env", "--proxy", proxy, "--format", "json").stdout)
                found["POST /runs/{runId}/finish"] = control.post(f"/runs/{begun['runId']}/finish", json={})
                return found, variables
            finally:
                service.process.terminate()

    (before, variables_before), (after, variables) = answers(old), answers(new)
    assert "SHOP_API_KEY" in variables_before and lost_fields(variables_before, variables) == []
    paths = before["GET /openapi.json"].json()["paths"]
    assert set(before) == {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    for route, answer in before.items():
        assert answer.is_success and after[route].status_code == answer.status_code, route
        if "json" in answer.headers["content-type"] and route != "GET /openapi.json":
            assert lost_fields(answer.json(), after[route].json()) == [], route
    metrics = [{line.split()[0] for line in each["GET /metrics"].text.splitlines()} for each in (before, after)]
    assert metrics[0] <= metrics[1]
