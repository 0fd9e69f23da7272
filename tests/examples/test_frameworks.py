import os
import re

import pytest

from support.frameworks import CHANGE, EXAMPLES, diverged_at_the_change, live_hosts

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

HAS_BACKGROUND = ("openai-agents", "langgraph", "litellm")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_agent_replays_with_no_settings_and_diverges_at_the_tool_call_that_changed(name, retape, origin_authority):
    example = EXAMPLES[name]
    if not example.is_installed:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("run scripts/install-examples")
    with live_hosts(example, origin_authority, retape.environ) as (live, offline, origin):
        recorded = retape.record(example.command, env=live)
    assert re.search(r"Oslo: -?\d+ degrees", recorded.stdout) and "Lisbon: " in recorded.stdout
    assert {request.path for request in origin.requests} <= {"/weather", "/v1/responses", "/v1/chat/completions"}

    replayed = retape.replay(example.command, env=offline | {"TZ": "Asia/Kathmandu"})
    assert replayed.stdout == recorded.stdout
    assert {each["rule"] for each in replayed.report["tolerated"]} >= {"clock"}
    assert replayed.report["background"] or name not in HAS_BACKGROUND
    assert ("asking about Oslo" in replayed.stderr) == name.startswith("mcp")

    changed = retape.replay(example.command, env=offline | CHANGE, expect=123)
    assert diverged_at_the_change(changed.report, retape.events()), changed.stderr
