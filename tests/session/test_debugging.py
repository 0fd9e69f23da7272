import re
import subprocess

import psutil
import pytest

from support.cases import player, script
from support.steps import http, write_tape

pytestmark = pytest.mark.slow

CALLS = [("GET", f"http://shop.test/{name}") for name in ("one", "two", "three", "four")]


@pytest.fixture(autouse=True)
def tape(retape):
    write_tape(retape.folder / "run.tape", [http(*call, answer="ok") for call in CALLS])


def test_a_breakpoint_holds_the_answer_names_the_pid_and_steps(retape):
    agent = script(retape, f"for call in {CALLS}:\n    send(*call)\n    open('got.log', 'a').write('x')")
    options = {"stdin": subprocess.PIPE, "start_new_session": True}
    with retape.start("replay", "run.tape", "--break-at", "2", "--", *agent, **options) as running:
        for step, reply in ((2, "s"), (3, "")):
            said = "".join(running.stderr.readline() for _ in range(4))
            assert f"step {step} of 4: tool GET shop.test/" in said
            assert (retape.folder / "got.log").read_text() == "x" * (step - 1)
            assert psutil.Process(int(re.search(r"pid (\d+)", said)[1])).cmdline() == agent
            print(reply, file=running.stdin, flush=True)
        assert running.wait(60) == 0 and "4 matched" in running.stderr.read()


def test_a_breakpoint_must_be_a_step(retape):
    assert "step 9" in retape.replay(player(retape), "--break-at", "9", expect=125).stderr


def test_fail_fast_stops_an_agent_that_would_retry_for_ever(retape):
    agent = script(retape, "import time\nwhile send('GET', 'http://shop.test/other')[0] != 200:\n    time.sleep(1)")
    assert retape.replay(agent, "--fail-fast", expect=123).report["firstDivergence"]["seq"] == 1
    retape.replay(player(retape, *CALLS), "--fail-fast")
