import os

import pytest

from support.cases import run_suite, write_case

pytestmark = pytest.mark.slow

NOTES_NETWORK = """
import os, sys

def note(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("run.tape"):
        with open(os.path.join(os.path.dirname(__file__), "..", "network"), "w") as file:
            file.write(os.readlink("/proc/self/ns/net"))

sys.addaudithook(note)
"""


def test_a_folder_of_cases_is_recorded_accepted_and_updated(mailer, retape):
    for name in ("a", "b"):
        write_case(
            retape, name, mailer.command, {"called": "mail"}, cassette=f"{name}.tape", env={"TASK": f"{name} mail"}
        )
    mailer.forget()
    assert run_suite(retape, "--missing", expect=0).report["liveCalls"] == 10

    mailer.forget()
    edited = {"PROMPT": "New."}
    assert "--update" in run_suite(retape, env=edited, expect=1).stdout
    assert "never saw" in run_suite(retape, "--accept", env=edited, expect=0).stdout and mailer.live == (0, [])
    done = run_suite(retape, "--update", "--missing", env=edited, expect=0)
    assert mailer.live == (6, []) and done.report["liveCalls"] == 6 and "never saw" not in done.stdout
    assert "updated 2 cassettes" in done.stderr


def test_a_cassette_stays_if_its_case_would_then_fail(mailer, retape):
    mailer.record()
    write_case(retape, "a", mailer.command, {"called": "mail"})
    done = run_suite(retape, "--update", env={"PROMPT": "do: lookup"}, expect=1)
    assert "the case would fail" in done.stderr and mailer.tape.read_bytes() == mailer.before


def test_accept_serves_its_cases_from_a_process_with_no_network(mailer, retape):
    mailer.record()
    write_case(retape, "a", mailer.command, {"called": "mail"})
    retape.write("hook/sitecustomize.py", NOTES_NETWORK)
    done = run_suite(retape, "--accept", env={"PROMPT": "New.", "PYTHONPATH": str(retape.folder / "hook")}, expect=0)
    if done.report["cases"][0]["isolation"] != "namespace":
        pytest.skip("this system makes no namespaces")
    assert (retape.folder / "network").read_text() != os.readlink("/proc/self/ns/net")
