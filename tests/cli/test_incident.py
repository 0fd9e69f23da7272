"""docs/incident.md works as typed."""

import re
import subprocess

from support.command import ROOT


def checked(line):
    """The line, and then a test that it exited as its comment says."""
    command, _, code = line.partition("  # exits ")
    return f"{command}\n[ $? = {code or 0} ] || exit 99\n"


def test_the_walk_through_goes_as_it_says(retape):
    page = (ROOT / "docs/incident.md").read_text()
    setup, *blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    typed = "".join(checked(line) for block in blocks for line in block.splitlines()) + "wc -l <airline.log\n"
    env = retape.environ | {"TMPDIR": str(retape.folder)}
    done = subprocess.run(["sh", "-ec", setup], input=typed, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    said = re.findall(r"(?m)^(?:Booked|Could not book) \w+", done.stdout)
    assert said == ["Booked RT101", "Booked RT101", "Booked RT202", "Could not book RT202"]
    assert re.search(r"```\n(first difference.*?)```", page, re.DOTALL)[1] in done.stdout
    assert "warning" not in done.stdout and "diverged at step 1" in done.stderr
    assert "that arrives in time" in next(retape.folder.glob("*/replay.html")).read_text()
    assert done.stdout.split()[-1] == "4", "only the two recordings reach the airline"
