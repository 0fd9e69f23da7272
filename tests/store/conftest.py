import json
import subprocess
from types import SimpleNamespace

import jsonschema
import pyrage
import pytest

from retape.store.access import Access
from support.command import ROOT
from support.tapes import program


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """Paths of OpenSSH private keys, each with a .pub beside it, and of age identities."""
    folder = tmp_path_factory.mktemp("keys")
    made = SimpleNamespace()
    for name, options in {
        "recorder": ["-t", "ed25519", "-N", ""],
        "stranger": ["-t", "ed25519", "-N", ""],
        "guarded": ["-t", "ed25519", "-N", "open sesame", "-a", "1"],
        "rsa": ["-t", "rsa", "-b", "2048", "-N", ""],
    }.items():
        subprocess.run([program("ssh-keygen"), "-q", "-C", name, "-f", folder / name, *options], check=True)
        setattr(made, name, str(folder / name))
    for name in ("reader", "other_reader"):
        identity = pyrage.x25519.Identity.generate()
        (folder / name).write_text(f"# public key: {identity.to_public()}\n{identity}\n")
        (folder / f"{name}.pub").write_text(f"{identity.to_public()}\n")
        setattr(made, name, str(folder / name))
        setattr(made, f"{name}_public", str(identity.to_public()))
    return made


@pytest.fixture(params=["plain", "signed and encrypted"])
def access(request, keys):
    return Access() if request.param == "plain" else Access(keys.recorder, (keys.reader_public,), (keys.reader,))


@pytest.fixture
def printed(retape):
    """Runs a command with --json, and checks what it prints against its schema."""

    def run(name, *arguments, expect=0, **options):
        document = json.loads(retape(name, *arguments, "--json", expect=expect, **options).stdout)
        jsonschema.validate(document, json.loads((ROOT / f"docs/schemas/{name}.schema.json").read_text()))
        return document

    return run
