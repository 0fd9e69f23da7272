import json
import re
import shlex
import subprocess

import httpx
import jsonschema
import pytest

from retape.client import Client, Diverged, Report, ServiceError
from support.command import ROOT

AGENT = """
    import os, sys, urllib.request
    request = urllib.request.Request(sys.argv[1], b'{"amount": %s}' % sys.argv[2].encode())
    request.add_header("content-type", "application/json")
    print(urllib.request.urlopen(request).status, os.environ.get("SHOP_API_KEY"))
"""


@pytest.mark.slow
def test_the_python_client_runs_an_agent_and_raises_on_a_divergence(serve, refund, retape, monkeypatch, tmp_path):
    monkeypatch.setenv("RETAPE_HOME", str(tmp_path / "another-home"))
    agent = [*retape.agent(AGENT), refund]
    with Client(serve("replay", "--token", "t0ken").url, "t0ken") as service:
        assert service.mode() == "replay"
        with service.run("refund", port=True) as run:
            assert [each.run_id for each in service.runs()] == [run.run_id]
            subprocess.run([*agent, "40"], env=retape.environ | run.environment(), check=True)
        assert run.report["matched"] == 1 and run.report.keys() >= Report.__required_keys__
        with pytest.raises(Diverged, match="amount   expected 40   received 41"), service.run("refund") as run:
            subprocess.run([*agent, "41"], env=retape.environ | run.environment(), capture_output=True, check=True)
        with pytest.raises(ServiceError, match="no cassette") as refused:
            service.start("missing")
        assert (refused.value.status, refused.value.code) == (404, "no_cassette")


def test_the_python_client_says_when_no_retape_is_there(serve):
    stopped = serve("replay")
    stopped.stop()
    with Client(stopped.url) as service, pytest.raises(ServiceError, match="cannot reach"):
        service.mode()


@pytest.mark.slow
def test_env_gives_a_shell_all_that_an_agent_needs(serve, retape, tls_origin, tmp_path):
    agent = shlex.join([*retape.agent(AGENT), tls_origin.url, "40"])

    def run(service, **variables):
        env = retape.environ | {"RETAPE_HOME": str(tmp_path / "a home's own"), **variables}
        return subprocess.check_output(["sh", "-c", f'eval "$(retape env --proxy {service.url})"; {agent}'], env=env)

    key = {"SHOP_API_KEY": "a-real-key-0123456789"}
    recorder = serve("record", "--cassette", "one", env=key)
    assert run(recorder, **key) == b"200 a-real-key-0123456789\n"
    recorder.stop()
    service = serve("replay", "--cassette", "one")
    status, stand_in = run(service).decode().split()
    assert status == "200" and stand_in not in ("None", key["SHOP_API_KEY"])
    assert service.stop() == 0


@pytest.mark.slow
def test_every_format_of_env_holds_the_same_values(retape):
    variables = json.loads(retape("env", "--format", "json", expect=0).stdout)
    assert variables["HTTPS_PROXY"] == variables["RETAPE_URL"] == "http://127.0.0.1:8080"
    assert dict(line.split("=", 1) for line in retape("env", "--format", "env").stdout.splitlines()) == variables
    assert dict(shlex.split(line)[1].split("=", 1) for line in retape("env").stdout.splitlines()) == variables
    quoted = {"NODE_OPTIONS": "it's"}
    assert "set -gx NODE_OPTIONS 'it\\'s " in retape("env", "--format", "fish", env=quoted).stdout
    assert "$env:NODE_OPTIONS = 'it''s " in retape("env", "--format", "powershell", env=quoted).stdout


def test_env_explains_a_url_that_is_not_a_service(retape, origin):
    assert "must be http://" in retape("env", "--proxy", "ftp://x/y", expect=125).stderr
    assert "not as Retape does" in retape("env", "--proxy", origin.url, expect=125).stderr


def test_the_service_answers_as_its_openapi_description_says(serve, refund):
    service = serve("replay")
    description = service.control.get("/openapi.json").json()
    assert description == json.loads((ROOT / "src/retape/service/openapi.json").read_text())
    run = service.begin("refund", port=True)
    service.post(run, refund, {"amount": 41})
    control, finish, seen = service.control, f"/runs/{run['runId']}/finish", set()
    answers = [control.get(path) for path in ("/healthz", "/ca.pem", "/openapi.json", "/metrics", "/runs", "/run")]
    answers += [control.get(f"{run['proxy']}/run"), control.post(finish), control.post(finish)]
    answers += [control.post("/runs", json={"cassette": name}) for name in ("refund", "missing", "..")]
    for answer in answers:
        path, method = re.sub("[0-9a-f]{32}", "{runId}", answer.url.path), answer.request.method.lower()
        seen.add((path, method))
        promised = description["paths"][path][method]["responses"][str(answer.status_code)]
        if "$ref" in promised:
            promised = description["components"]["responses"][promised["$ref"].rpartition("/")[2]]
        media = answer.headers["content-type"].partition(";")[0]
        schema = promised["content"][media]["schema"] | {"components": description["components"]}
        jsonschema.validate(answer.json() if media == "application/json" else answer.text, schema)
    assert seen == {(path, method) for path, methods in description["paths"].items() for method in methods}


@pytest.mark.slow
def test_the_python_clients_folder_is_bound(serve, origin, tmp_path, monkeypatch):
    for mode in ("record", "replay"):
        (folder := tmp_path / f"to-{mode}").mkdir()
        with Client(serve(mode).url) as service:
            monkeypatch.chdir(folder)
            with service.run("moved") as run:
                answer = httpx.post(origin.url, content=f"{folder}/a.txt", proxy=run.proxy)
        assert answer.json()["body"] == f"{folder}/a.txt"
