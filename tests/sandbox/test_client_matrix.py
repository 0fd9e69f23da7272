"""The table in docs/isolation.md: real clients, as they come, run by a user who is not root."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import retape.doctor
from support.world import lacking, need, python

pytestmark = pytest.mark.slow

CLIENTS = Path(__file__).with_name("clients")
PROBES = Path(retape.doctor.__file__).resolve().parent
REMOTE, LOCAL = "https://api.example.test", "http://localhost:11434"

PYTHON = ["httpx", "requests", "urllib", "aiohttp", "http_client", "boto3", "google_genai"]
NODE = ["fetch", "https", "openai"]
ALL = [*PYTHON, *NODE, "go", "java", "ruby", "curl", "git", "grandchild"]
IGNORE_PROXIES = ["aiohttp", "http_client"]
SKIP_LOCALHOST = ["go", "ruby"]
EXEMPT_ALL = {"NO_PROXY": "*", "no_proxy": "*"}


@pytest.fixture(scope="session")
def client(world):
    """Gives the command with which a client asks an origin about a word."""

    def built(product, *command):
        if not (world.folder / product).exists():
            variables = os.environ | {"GO111MODULE": "off", "GOFLAGS": ""}
            subprocess.run(command, cwd=world.folder, env=variables, check=True, umask=0o022)
        return world.folder / product

    def command(name, origin, word):
        url = f"{origin}/{word}"
        if name in PYTHON:
            return [sys.executable, CLIENTS / "python_clients.py", name, origin, word]
        if name in NODE:
            need("node")
            if name == "openai" and not (CLIENTS / "node_modules/openai").exists():
                lacking("the openai npm package, which scripts/install-runtimes installs")
            return ["node", CLIENTS / "node_clients.cjs", name, origin, word]
        need({"java": "javac", "grandchild": "curl"}.get(name, name))
        match name:
            case "go":
                return [built("probe", "go", "build", "-o", "probe", PROBES / "probe.go"), url]
            case "java":
                classes = built("Probe.class", "javac", "-d", ".", PROBES / "Probe.java").parent
                return ["java", "-XX:TieredStopAtLevel=1", "-cp", classes, "Probe", url]
            case "ruby":
                return ["ruby", "-rnet/http", "-e", "puts Net::HTTP.get(URI(ARGV[0]))", url]
            case "curl":
                return ["curl", "-sS", url]
            case "git":
                return ["git", "ls-remote", url]
        return python("import os, sys; os.system(f'curl -sS {sys.argv[1]} | cat')", url)

    return command


def record_replay_and_miss(user, client, name, origin, *flags):
    recorded = user.record(client(name, origin, "apple"), *flags)
    assert recorded.code == 0, recorded.err
    tokens = set(re.findall(r"answer-\w+", recorded.out))
    assert tokens and tokens <= {contact.split()[-1] for contact in recorded.contacts}
    assert "warning" not in recorded.err

    replayed = user.replay(client(name, origin, "apple"), *flags)
    assert (replayed.code, replayed.out) == (0, recorded.out), replayed.err
    assert replayed.report["isolation"] == ("variables" if "off" in flags else "namespace")

    missed = user.replay(client(name, origin, "pear"), *flags)
    assert missed.code == 123
    assert missed.reasons[0] in ("changed", "unexpected")
    assert "answer-" not in missed.out


@pytest.mark.parametrize("name", ALL)
def test_every_client_is_recorded_replayed_and_missed_in_a_namespace(user, client, name):
    record_replay_and_miss(user, client, name, REMOTE, "--isolate", "on")


@pytest.mark.parametrize("name", ["httpx", "aiohttp", "fetch", "go", "java", "ruby", "curl"])
def test_every_runtime_is_caught_on_localhost_in_a_namespace_despite_an_inherited_no_proxy(user, client, name):
    recorded = user.round_trip(client(name, LOCAL, "apple"), "--isolate", "on", events=1, variables=EXEMPT_ALL)
    assert "answer-" in recorded.out


@pytest.mark.parametrize("name", [name for name in ALL if name not in [*IGNORE_PROXIES, "ruby"]])
def test_the_variables_alone_serve_clients_that_heed_them(user, client, name):
    record_replay_and_miss(user, client, name, REMOTE, "--isolate", "off")


def test_the_variables_alone_serve_ruby_though_it_looks_the_name_up(user, client):
    recorded = user.record(command := client("ruby", REMOTE, "apple"), "--isolate", "off")
    replay = [Path(sys.executable).with_name("retape"), "replay", "run.tape", "--isolate", "off", "--"]
    replayed, missed = user.run([*replay, *command]), user.run([*replay, *client("ruby", REMOTE, "pear")])
    assert (replayed.code, replayed.out, missed.code) == (0, recorded.out, 123)
    assert set(replayed.contacts + missed.contacts) <= {"dns", "daemon"}


@pytest.mark.parametrize("name", ["httpx", "fetch", "java", "curl"])
def test_the_variables_alone_catch_localhost_despite_an_inherited_no_proxy(user, client, name):
    user.round_trip(client(name, LOCAL, "apple"), "--isolate", "off", events=1, variables=EXEMPT_ALL)


@pytest.mark.parametrize(
    ("name", "origin"),
    [(name, "http://api.example.test") for name in IGNORE_PROXIES] + [(name, LOCAL) for name in SKIP_LOCALHOST],
)
def test_a_client_that_slips_past_the_variables_leaves_a_warning(user, client, name, origin):
    recorded = user.record(client(name, origin, "apple"), "--isolate", "off")
    assert "answer-" in recorded.out
    assert "no calls" in recorded.err
