import subprocess

import pytest

from support.cases import checked, run_suite
from support.command import ROOT

pytestmark = pytest.mark.slow


def test_the_flight_story_runs_end_to_end(retape):
    story = ["sh", ROOT / "examples/flight/story.sh", retape.folder]
    done = subprocess.run(story, env=retape.environ, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr

    assert "Requests that reached the airline after step 1: 0." in done.stdout
    assert len((retape.folder / "airline.log").read_text().splitlines()) == 4
    rates = {each["name"]: each["passRate"] for each in checked(retape.folder / "trial.json", "trial")["candidates"]}
    assert rates == {"cheapest": 0.5, "fastest": 0, "in-time": 1}

    # The model and the airline are gone by now.
    report = run_suite(retape, expect=0).report
    assert (report["passed"], report["liveCalls"], report["warnings"]) == (2, 0, [])
    assert 'with = { flight = "RT202" }' in (retape.folder / "cases/wrong-flight.toml").read_text()
