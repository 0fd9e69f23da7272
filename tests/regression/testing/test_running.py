import json
import os
import pty
import signal
from xml.etree import ElementTree

import psutil
import pytest

from support.cases import SHOP, checked, player, run_suite, script, write_case
from support.command import wait_for
from support.steps import http, write_tape


@pytest.fixture
def empty(retape):
    write_tape(retape.folder / "run.tape", [])


def write_orders(retape, count):
    """Cases of different lengths and data. With BUGS set, even ones send cents, and odd ones another currency."""
    retape.write(
        "cases/agent.sh",
        """
        order=$1 amount=$2 currency=EUR first=
        case $BUGS$((amount % 2)) in on0) amount=${amount}00 ;; on1) currency=eur ;; esac
        [ $(($2 % 3)) = 0 ] && first="-s http://shop.test/orders/$order --next"
        exec curl $first -s -H content-type:application/json "http://shop.test/orders/$order/refund" \\
            -d '{"amount": '$amount', "currency": "'$currency'"}'
        """,
    )
    for n in range(1, count + 1):
        order = f"A-{n}" if n % 5 else "teapot" + "s" * (n // 5)
        steps = [http("GET", f"{SHOP}/orders/{order}")] * (n % 3 == 0)
        steps.append(http("POST", f"{SHOP}/orders/{order}/refund", {"amount": n, "currency": "EUR"}))
        write_tape(retape.folder / f"cases/{n}.tape", steps)
        write_case(retape, str(n), ["sh", "agent.sh", order, str(n)], cassette=f"{n}.tape", tags=["baseline"])


@pytest.mark.slow
def test_500_cases_broken_by_two_bugs_give_two_groups(retape):
    write_orders(retape, 500)
    done = run_suite(retape, expect=1, env={"BUGS": "on"})
    groups = {group["firstDivergence"]["differences"][0]["path"]: group["cases"] for group in done.report["groups"]}
    assert len(done.report["groups"]) == 2
    assert sorted(map(int, groups["body.amount"])) == list(range(2, 501, 2))
    assert sorted(map(int, groups["body.currency"])) == list(range(1, 501, 2))
    assert "0 passed, 500 failed in 2 groups, 0 live calls" in done.stdout and len(done.stdout.splitlines()) < 20


def test_one_crash_is_one_group_whatever_each_case_would_have_asked(retape):
    for name, module in {"a": "nowhere", "b": "nowhere", "c": "elsewhere"}.items():
        write_tape(retape.folder / f"{name}.tape", [http("GET", f"{SHOP}/{name}")])
        write_case(retape, name, script(retape, f"import {module}", f"{name}.py"), cassette=f"../{name}.tape")
    groups = run_suite(retape, expect=1).report["groups"]
    assert [group["cases"] for group in groups] == [["a", "b"], ["c"]]
    assert "No module named 'nowhere'" in groups[0]["summary"]


def test_a_broken_case_fails_alone(retape, empty):
    retape.write("cases/pyproject.toml", "[project]")
    retape.write("cases/other.toml", "colour = 1")
    retape.write("cases/not-toml.toml", "cassette = ")
    retape.write("damaged.tape", "rubbish")
    write_case(retape, "good", ["true"])
    (retape.folder / "cases/windows.toml").write_text(
        write_case(retape, "windows", ["true"]).read_text(), "utf-16", newline="\r\n"
    )
    write_case(retape, "typo", ["true"], tag=["a"])
    write_case(retape, "one-string", "python agent.py")
    write_case(retape, "two-kinds", ["true"], {"called": "a", "never": "b"})
    write_case(retape, "bad-schema", ["true"], {"arguments_of": "a", "schema": {"type": "thing"}})
    write_case(retape, "no-cassette", ["true"], cassette="gone.tape")
    write_case(retape, "damaged", ["true"], cassette="../damaged.tape")
    write_case(retape, "no-program", ["no-such-program"])
    write_case(retape, "no-folder", ["true"], folder="gone")
    write_case(retape, "crashes", ["false"])
    write_case(retape, "hangs", ["sleep", "600"], timeout=0.2)
    cases = run_suite(retape, expect=1).cases
    assert {name for name, case in cases.items() if case["passed"]} == {"good", "windows"}
    said = {
        "not-toml": "not valid TOML",
        "typo": "Did you mean 'tags'?",
        "one-string": "must be a list of strings",
        "two-kinds": "give exactly one of",
        "bad-schema": "not a JSON Schema",
        "no-cassette": "does not exist",
        "damaged": "not a Retape cassette",
        "no-program": "command not found",
        "no-folder": "no such folder",
        "crashes": "the command exited 1",
        "hangs": "timed out after 0.2 s",
    }
    assert len(cases) == len(said) + 2
    for name, words in said.items():
        assert words in cases[name]["failures"][0]


def sleepers(process):
    return [child for child in psutil.Process(process.pid).children(recursive=True) if child.name() == "sleep"]


def test_a_case_whose_process_is_killed_fails_alone(retape, empty):
    write_case(retape, "a", ["sleep", "600"])
    write_case(retape, "b", ["true"])
    with retape.start("test", "cases", "-j1") as running:
        wait_for(lambda: sleepers(running))
        psutil.Process(running.pid).children()[0].kill()
        output = running.communicate()[0]
    assert "the process that ran it died" in output and "1 passed, 1 failed" in output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_stopped_run_leaves_no_command_behind(retape, empty, number):
    write_case(retape, "a", ["sleep", "600"])
    with retape.start("test", "cases") as running:
        (sleeper,) = wait_for(lambda: sleepers(running))
        running.send_signal(number)
        assert "Traceback" not in running.communicate(timeout=60)[1]
    assert running.returncode == 128 + number
    wait_for(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE)


def test_cases_run_side_by_side(retape, empty):
    for name, other in (("a", "b"), ("b", "a")):
        write_case(retape, name, ["sh", "-c", f"touch {name}; until [ -e {other} ]; do sleep 0.05; done"], timeout=60)
    run_suite(retape, "-j2", expect=0)


@pytest.mark.slow
def test_filters_choose_cases_and_no_case_is_an_error(retape, empty):
    for name, tag in {"eu/a": "baseline", "eu/b": "slow", "us/a": "slow"}.items():
        write_case(retape, name, ["true"], tags=[tag])
    assert list(run_suite(retape, "-k", "eu/", "--skip-tag", "baseline", expect=0).cases) == ["eu/b"]
    slow = run_suite(retape, "--tag", "slow", expect=0)
    assert list(slow.cases) == ["eu/b", "us/a"] and slow.report["warnings"] == []
    assert "no case found" in retape("test", "cases", "--tag", "fast", expect=125).stderr
    (retape.folder / "none").mkdir()
    assert "no case found" in retape("test", "none", expect=125).stderr


def test_junit_and_the_page_hold_a_command_s_output_as_text(retape):
    write_tape(retape.folder / "run.tape", [http("POST", SHOP, {"note": "a"})])
    write_case(retape, "good", player(retape, ("POST", SHOP, {"note": "a"})))
    write_case(retape, "bad", player(retape, ("POST", SHOP, {"note": "</script>\x1b[2J\uffff]]>"})))
    write_case(retape, "broken", [])
    done = run_suite(retape, "--junit", "junit.xml", "--html", "page.html", expect=1)
    suite = ElementTree.parse(retape.folder / "junit.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert "body.note" in suite.find("testcase[@name='bad']/failure").text
    page = (retape.folder / "page.html").read_text()
    assert "body.note" in page and "</script>\\" not in page and "\x1b" not in done.stdout


def test_a_terminal_gets_a_progress_bar(retape, empty):
    write_case(retape, "a", ["true"])
    ours, theirs = pty.openpty()
    with retape.start("test", "cases", stderr=theirs, env={"TERM": "xterm"}) as running:
        running.communicate()
    assert b"1/1" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)


@pytest.mark.slow
def test_shards_merge_into_the_report_of_the_whole(retape):
    write_orders(retape, 7)
    whole = run_suite(retape, expect=1, env={"BUGS": "on"}).report
    for index in (1, 2, 3):
        retape("test", "cases", "--shard", f"{index}/3", "--report", f"{index}.json", env={"BUGS": "on"}, expect=1)
    retape("merge", "3.json", "1.json", "2.json", "--report", "all.json", expect=1)
    merged = checked(retape.folder / "all.json", "test")
    assert merged["groups"] == whole["groups"]
    assert [case["name"] for case in merged["cases"]] == [case["name"] for case in whole["cases"]]

    assert "shard 2/3 is missing" in retape("merge", "1.json", "3.json", expect=125).stderr
    assert "in 2 of these" in retape("merge", "1.json", "2.json", "3.json", "3.json", expect=125).stderr
    retape.write("other.json", json.dumps({"cases": [1]}))
    assert "not a test report" in retape("merge", "other.json", expect=125).stderr
    assert "0 passed" in retape("test", "cases", "--shard", "8/8", expect=0).stdout
    retape("test", "cases", "--shard", "0/3", expect=2)
