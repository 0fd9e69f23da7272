"""A replay's start is nearly all imports, so each module that it loads slows every run."""

import re
import sys

import pytest

HEAVY = {
    "ahocorasick_rs", "cryptography", "detect_secrets", "dotenv", "email", "h11", "h2", "httpx", "jsonschema",
    "mitmproxy", "psutil", "pydantic", "rapidfuzz", "rich", "tomlkit", "wsproto", "yaml",
}  # fmt: skip
ONLY_ON_DEMAND = ("retape.analysis", "retape.dialects.reading", "retape.redaction.finder", "retape.regression")
MOST_OWN_MODULES = 175


@pytest.mark.skipif(sys.platform != "linux", reason="other systems need psutil to watch the command")
def test_a_replay_that_matches_loads_nothing_heavy(retape, tls_origin, origin_authority):
    command = ["curl", "-s", tls_origin.url]
    retape.record(command, "--upstream-ca", origin_authority.certificate)
    done = retape("replay", "run.tape", "--", *command, env={"PYTHONPROFILEIMPORTTIME": "1"}, expect=0)
    loaded = set(re.findall(r"(?m)^import time: +\d+ \| +\d+ \| +(\S+)$", done.stderr))
    assert "retape.session.from_cassette" in loaded
    assert not HEAVY & {name.partition(".")[0] for name in loaded}
    assert not [name for name in loaded if name.startswith(ONLY_ON_DEMAND)]
    assert len([name for name in loaded if name.startswith("retape")]) <= MOST_OWN_MODULES
