"""The recorded time, zone and hash seed, in real programs."""

import platform
import time
from dataclasses import replace

import pytest

from retape.store.reader import open_cassette
from retape.store.writer import write_cassette
from support.world import forbidding, lacking, need, python

pytestmark = pytest.mark.slow
DAY = 86400
FETCH = "import time, urllib.request; urllib.request.urlopen('https://api.example.test/').read()"


@pytest.fixture(autouse=True)
def _x86():
    if platform.machine() != "x86_64":
        lacking("x86-64")


def age(user, days, took=0.0):
    """Make the cassette one from `days` ago, whose calls came `took` seconds in. Returns its time."""
    path = user.folder / "run.tape"
    cassette = open_cassette(str(path))
    header = replace(cassette.header, time=cassette.header.time - days * DAY)
    events = [replace(event, start=event.start + took, end=event.end + took) for event in cassette.events()]
    write_cassette(str(path), header, events, cassette.seal, force=True)
    path.chmod(0o644)
    return header.time


@pytest.mark.parametrize("who", ["user", "root"])
def test_a_replay_years_later_sees_the_recorded_time_and_trusts_the_certificate(request, who):
    user, agent = request.getfixturevalue(who), python(f"{FETCH}; print(time.time())")
    user.record(agent)
    then = age(user, 1500)
    replayed = user.replay(agent)
    assert (replayed.code, replayed.report["clock"], replayed.report["exitCode"]) == (0, "recorded", 0), replayed.err
    assert 0 <= float(replayed.out) - then < 100


def test_the_real_clock_can_be_asked_for(user):
    user.record(["true"])
    age(user, 40)
    replayed = user.replay(["date", "+%s"], "--clock", "real")
    assert abs(int(replayed.out) - time.time()) < 100 and replayed.report["clock"] == "real"


def test_children_in_any_runtime_see_it(user):
    need("node", "perl")
    user.record(["true"])
    then = age(user, 40)
    script = "date +%s; perl -le 'print time'; env -i $(which node) -p 'Date.now() / 1000'"
    seen = user.replay(["sh", "-c", script]).out.split()
    assert len(seen) == 3 and all(-1 < float(each) - then < 100 for each in seen)


def test_the_clock_keeps_up_with_answers_that_came_late_in_the_recording(user):
    agent = python(f"{FETCH}; import os; print(time.time(), flush=True); os.system('date +%s')")
    user.record(agent)
    then = age(user, 40, took=5000)
    seen = user.replay(agent).out.split()
    assert len(seen) == 2 and all(4999 < float(each) - then < 5100 for each in seen)


@pytest.mark.parametrize("days", [40, -40])
def test_a_wait_until_a_wall_time_takes_its_time_even_when_repeated(user, days):
    user.record(["true"])
    age(user, days)
    agent = python("""
        import ctypes, os, time
        libc, spec = ctypes.CDLL(None), ctypes.c_long * 2
        soon = lambda: divmod(time.time_ns() + 300_000_000, 10**9)
        def timed(wait):
            began = time.monotonic()
            wait()
            print(time.monotonic() - began)
        semaphore = ctypes.create_string_buffer(32)
        libc.sem_init(semaphore, 0, 0)
        timed(lambda: libc.sem_timedwait(semaphore, spec(*soon())))
        def twice():
            deadline = spec(*soon())
            libc.clock_nanosleep(0, 1, deadline, None)
            libc.clock_nanosleep(0, 1, deadline, None)
        timed(twice)
        def timer():
            libc.timerfd_settime(made := libc.timerfd_create(0, 0), 1, (ctypes.c_long * 4)(0, 0, *soon()), None)
            os.read(made, 8)
        timed(timer)
        timed(lambda: time.sleep(0.3))
    """)
    waits = [float(each) for each in user.replay(agent).out.split()]
    assert len(waits) == 4 and all(0.29 < wait < 60 for wait in waits)


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "XYZ-5:30"])
def test_the_zone_and_the_hash_seed_are_the_recorded_ones(user, zone):
    agent = python("import time; print(time.strftime('%z'), list(set('abcdefghijklmnop')))")
    recorded = user.record(agent, variables={"TZ": zone})
    assert recorded.out.startswith("+0530")
    assert user.replay(agent, variables={"TZ": "America/Lima", "PYTHONHASHSEED": "1"}).out == recorded.out


def test_variables_that_change_what_tools_print_are_the_recorded_ones_and_others_are_today_s(user):
    agent = ["sh", "-c", "echo ${CI-unset} $COLUMNS $UNITS"]
    assert user.record(agent, variables={"COLUMNS": "120", "UNITS": "metric"}).out == "unset 120 metric\n"
    assert user.replay(agent, variables={"CI": "true", "UNITS": "imperial"}).out == "unset 120 imperial\n"


def test_where_the_kernel_refuses_the_replay_says_so_and_goes_on(user):
    user.record(["true"])
    age(user, 40)
    replayed = user.replay(["date", "+%s"], prefix=forbidding("seccomp"))
    assert (replayed.code, replayed.report["clock"]) == (0, "real")
    assert "sees the real time" in replayed.err and abs(int(replayed.out) - time.time()) < 100
