"""Clients that do not find Retape's CA through the variables."""

import shutil
from pathlib import Path

import pytest

from support.world import need, python

URL = "https://api.example.test/"
ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")
OWN_CAS = {
    "python": python("""
        import ssl, sys, urllib.request
        urllib.request.urlopen(sys.argv[2], context=ssl.create_default_context(cafile=sys.argv[1]))
    """),
    "node": ["node", "-e", "https.get(process.argv[2], {ca: fs.readFileSync(process.argv[1])})"],
    "curl": ["curl", "--cacert"],
}


@pytest.mark.parametrize(("name", "isolate"), [("python", "on"), ("node", "on"), ("curl", "off")])
@pytest.mark.slow
def test_a_client_with_its_own_cas_gets_a_hint(user, world, name, isolate):
    need(OWN_CAS[name][0])
    recorded = user.record([*OWN_CAS[name], world.folder / "origin.pem", URL], "--isolate", isolate)
    hint = next(line for line in recorded.err.splitlines() if "Retape's certificate" in line)
    assert "api.example.test" in hint and "SSL_CERT_FILE" in hint


def test_a_process_with_an_emptied_environment_is_recorded_and_the_hosts_roots_stay_as_they_were(user):
    need("curl")

    assert "answer-" in user.round_trip(["env", "-i", shutil.which("curl"), "-sS", URL], events=1).out
    assert not ROOTS.exists() or user.run(["cat", ROOTS]).out == ROOTS.read_text()
