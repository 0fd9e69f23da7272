"""The command lines of docker-compose.production.yml, run on loopback with no Docker engine."""

import contextlib
import os
import re
import socket
import subprocess

import pytest
import yaml

from support.command import ROOT, wait_for
from support.servers import FOLDER, PYTHON, USER, ask, chat, everything_in, free_port

TOKEN = "0123456789abcdef0123456789abcdef"


def on_loopback(folder):
    """The services, with this machine's paths, hosts and ports in place of the containers'."""
    ports = {port: str(free_port()) for port in ("8000", "8001", "8080", "9000")}
    paths = {"/cassettes": folder / "tapes", "/state": folder / "state", "/ca/ca.pem": folder / "ca.pem"}

    def local(text):
        text = re.sub(r"\$\{RETAPE_TOKEN.*?\}", TOKEN, re.sub(r"\$\{\w+:-(.*?)\}", r"\1", text))
        text = re.sub(r"0\.0\.0\.0|^app$|(?<=@)retape|(?<=//)apis", "127.0.0.1", text)
        return str(paths.get(text, re.sub(rf"\b({'|'.join(ports)})\b", lambda port: ports[port[0]], text)))

    services = yaml.safe_load((ROOT / "docker-compose.production.yml").read_text())["services"]
    return {
        name: ([*map(local, each["command"])], {key: local(text) for key, text in each.get("environment", {}).items()})
        for name, each in services.items()
    }, ports


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(port))) == 0


@pytest.mark.slow
def test_the_compose_file_s_services_give_a_cassette_for_each_request(retape, start_recording):
    if not (FOLDER / ".venv").exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs scripts/install-servers")
    services, ports = on_loopback(retape.folder)
    recording = start_recording(*services["retape"][0], env=services["retape"][1])
    with contextlib.ExitStack() as stack:
        for name, port in (("apis", "9000"), ("app", "8001")):
            (_, *arguments), variables = services[name]
            process = subprocess.Popen([PYTHON, *arguments], cwd=FOLDER, env=retape.environ | variables)
            stack.callback(process.wait)
            stack.callback(process.kill)
            wait_for(lambda port=port: listens(ports[port]), 120)
        responses = chat(int(ports["8000"]), users=4, each=2)
        proxy, apis = int(ports["8080"]), services["app"][1]["SHOP_URL"]
        assert [ask(proxy, target).status for target in ("/healthz", "/metrics", f"{apis}/policy")] == [200, 401, 407]
        assert "retape_requests_total 8\n" in ask(proxy, "/metrics", headers={"authorization": f"Bearer {TOKEN}"}).text
        cassettes = recording.stop()

    assert recording.process.returncode == 0 and {each.status for each in responses.values()} == {200}
    assert sorted(",".join(set(USER.findall(everything_in(each)))) for each in cassettes) == sorted(responses)
    (_, *arguments), variables = services["app"]
    laptop = {name: variables[name] for name in ("OPENAI_BASE_URL", "SHOP_URL")} | {"PYTHONPATH": str(FOLDER)}
    assert retape.replay([PYTHON, *arguments], tape=cassettes[0].name, env=laptop).report["matched"] == 5
