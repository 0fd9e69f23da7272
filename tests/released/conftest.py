"""Retape 0.1.0 beside today's code, and a folder of files that 0.1.0 wrote."""

import gzip
import os
import shutil
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pyrage
import pytest
from cryptography.hazmat.primitives import serialization as ssh
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from websockets.sync.server import serve

from support.command import BIN, ROOT, clean_environment
from support.origin import RESET, Origin, Reply, sse
from support.tapes import event, write

KEY, TOKEN = "sk-proj-" + "Zq3vT8mW1xLp" * 4, "tok_" + "9fKd72LmQx4B" * 3


class Installation:
    """Runs a program, such as `retape` or `python`, from one virtual environment."""

    def __init__(self, programs, folder, environ):
        self.programs, self.folder = programs, folder
        self.environ = environ | {"PATH": f"{programs}{os.pathsep}{environ['PATH']}"}

    def __call__(self, program, *arguments, expect=0, env=None):
        options = {"cwd": self.folder, "env": self.environ | (env or {}), "stdin": subprocess.DEVNULL, "timeout": 240}
        command = [self.programs / program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    def start(self, *arguments, env=None, **options):
        command = [self.programs / "retape", *arguments]
        return subprocess.Popen(command, cwd=self.folder, env=self.environ | (env or {}), **options)


@pytest.fixture(scope="session")
def old(tmp_path_factory, retape_home, origin_authority):
    if not (ROOT / ".venv-released/commit").exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("run scripts/install-released")
    settings = {"RETAPE_HOME": str(retape_home), "RETAPE_UPSTREAM_CA": str(origin_authority.certificate)}
    return Installation(
        ROOT / ".venv-released/bin", tmp_path_factory.mktemp("released"), clean_environment() | settings
    )


@pytest.fixture(scope="session")
def new(old):
    return Installation(BIN, old.folder, old.environ)


def shop(request):
    if request.path == "/v1/chat/completions" and request.json.get("stream"):
        return sse(*({"choices": [{"index": 0, "delta": {"content": word}}]} for word in ("Caf", "é")), "[DONE]")
    choice = {"index": 0, "message": {"role": "assistant", "content": "Going."}, "finish_reason": "stop"}
    return {
        "/v1/chat/completions": {"model": "m-1", "choices": [choice], "usage": {"prompt_tokens": 9}},
        "/flights": {"flights": ["RT202"], "owner": "ada@shop.test"},
        "/login": {"access_token": TOKEN},
        "/account": Reply(gzip.compress(b"\xff\0 not text"), headers=[("content-encoding", "gzip")]),
        "/broken": RESET,
    }[request.path]


def shout(connection):
    for message in connection:
        connection.send(message.upper())


def write_keys(folder):
    signer, reader = Ed25519PrivateKey.generate(), pyrage.x25519.Identity.generate()
    (folder / "signer").write_bytes(
        signer.private_bytes(ssh.Encoding.PEM, ssh.PrivateFormat.OpenSSH, ssh.NoEncryption())
    )
    (folder / "signer.pub").write_bytes(
        signer.public_key().public_bytes(ssh.Encoding.OpenSSH, ssh.PublicFormat.OpenSSH)
    )
    (folder / "reader").write_text(str(reader))
    (folder / "reader.pub").write_text(str(reader.to_public()))


@pytest.fixture(scope="session")
def recorded(old, origin_authority):
    """Has 0.1.0 write run.tape, locked.tape (signed and encrypted), and the forks fork.tape and other.tape."""
    shutil.copy(Path(__file__).with_name("agent.py"), old.folder)
    write_keys(old.folder)
    origin = Origin(origin_authority, tls=True, handler=shop)
    with serve(shout, "127.0.0.1", 0) as sockets:
        threading.Thread(target=sockets.serve_forever, daemon=True).start()
        agent = ["python", "agent.py", origin.url, f"ws://127.0.0.1:{sockets.socket.getsockname()[1]}"]
        for arguments in (
            ["run.tape", "--label", "prompt=v7", "--input-file", "agent.py", "--keep", "1d"],
            ["locked.tape", "--sign-key", "signer", "--recipient", "reader.pub"],
        ):
            old("retape", "record", *arguments, "--", *agent, "Lisbon", env={"SHOP_API_KEY": KEY})
    old("retape", "fork", "run.tape", "fork.tape", "--at", 3, "--status", 503, "--reason", "the search is down")
    decision = 'choices[0].message={"tool_calls": [{"id": "c", "function": {"name": "wait", "arguments": "{}"}}]}'
    old("retape", "fork", "run.tape", "other.tape", "--at", 2, "--set", decision, "--reason", "another decision")
    write(old.folder / "library/expired.tape", [event(1)], format=1, expires=1.0)
    old("retape", "hold", "fork.tape", "--reason", "an audit")
    yield SimpleNamespace(agent=agent, origin=origin, key=KEY)
    origin.stop()


def field_paths(value, path="$"):
    """Every field of a JSON document, at any depth, with the type of each value that is not null."""
    if isinstance(value, dict):
        inner = (field_paths(item, f"{path}.{name}") for name, item in value.items())
    elif isinstance(value, list):
        inner = (field_paths(item, f"{path}[]") for item in value)
    else:
        return (
            {path} if value is None else {path, f"{path}: {'number' if type(value) in (int, float) else type(value)}"}
        )
    return {path}.union(*inner)


@pytest.fixture
def lost_fields():
    """The fields of the first document that the second lacks, or holds with another type."""
    return lambda before, after: sorted(field_paths(before) - field_paths(after))
