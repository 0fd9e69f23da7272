import os
import shutil
import subprocess
import sys

import pytest

from support.command import ROOT

pytestmark = pytest.mark.slow


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def test_the_node_recipe_records_replays_and_fails_on_a_swallowed_miss(serve, retape, origin):
    need(shutil.which("node"), "node")

    def node_test(service, **variables):
        env = retape.environ | {"RETAPE_SERVICE": service.url, **variables}
        command = ["node", "--test", "examples/node-test/refund.test.mjs"]
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=120)

    recorded = node_test(serve("record", env=origin.as_proxy))
    assert (recorded.returncode, len(origin.requests)) == (0, 1), recorded.stdout
    service = serve("replay", cassettes=ROOT / "examples/node-test/cassettes")
    replayed = node_test(service)
    assert replayed.returncode == 0, replayed.stdout
    changed = node_test(service, AMOUNT="4000")
    assert changed.returncode == 1 and '"path":"body.amount","expected":40,"received":4000' in changed.stdout


def test_the_compose_example_matches_its_cassette(retape):
    agent, tape = [sys.executable, ROOT / "examples/compose/agent.py"], ROOT / "examples/compose/cassettes/refund.tape"
    assert "I have refunded $40" in retape.replay(agent, tape=tape).stdout
    assert "Sorry" in retape.replay([*agent, "--cents"], tape=tape, expect=123).stdout
