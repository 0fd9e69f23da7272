"""The scheduler on a clock of the test's own: nothing here sleeps."""

import heapq
import itertools
import math
import random
from types import SimpleNamespace

import pytest

from retape.session.scheduler import Scheduler, SchedulerHost, Wait
from retape.store.events import Ending, Kind, Role


def event(seq, start, end, role=Role.STEP):
    return SimpleNamespace(seq=seq, start=start, end=end, role=role, ending=Ending.COMPLETE, kind=Kind.TOOL)


def simulate(recorded, arrivals, idle=lambda now: True, has_work=None, **options):
    """Each event is asked for at its time in `arrivals`. Gives (seq, outcome, time) in the order they came about."""
    clock, asked, outcomes, agenda, sleeping, ticket = [0.0], set(), [], [], {}, itertools.count()
    wakes = SimpleNamespace(count=0)

    def wake(wait):
        if (task := sleeping.pop(wait, None)) is not None:
            wakes.count += 1
            heapq.heappush(agenda, (clock[0], next(ticket), task))

    steps, nested = ([each for each in recorded if each.role is role] for role in (Role.STEP, Role.OPTIONAL))
    surroundings = SchedulerHost(
        lambda: clock[0], lambda: idle(clock[0]), wake, has_work and (lambda _: has_work(clock[0]))
    )
    scheduler = Scheduler(surroundings, steps, nested, asked, **{"order_wait": 2.0, **options})

    def request(entry):
        while scheduler.missing_before(entry):
            if not (yield from scheduler.admit(entry)):
                outcomes.append((entry.seq, "out of order", clock[0]))
                scheduler.relax()
                return
        asked.add(entry.seq)
        scheduler.moved()
        if not scheduler.is_due(entry, entry.end):
            yield from scheduler.release(entry, entry.end, clock[0])
        outcomes.append((entry.seq, "answered", clock[0]))
        scheduler.ended(entry)

    for entry in recorded:
        if entry.seq in arrivals:
            heapq.heappush(agenda, (arrivals[entry.seq], next(ticket), request(entry)))
    while agenda:
        moment, _, item = heapq.heappop(agenda)
        if isinstance(item, Wait):
            if item in sleeping:
                clock[0] = max(clock[0], moment)
                wake(item)
            continue
        clock[0] = max(clock[0], moment)
        if (wait := next(item, None)) is not None:
            sleeping[wait] = item
            if wait.until < math.inf:
                heapq.heappush(agenda, (wait.until, next(ticket), wait))
    assert not sleeping, "a wait was never woken"
    simulate.wakes = wakes.count
    return outcomes


SEQUENCE = [event(1, 0, 1), event(2, 2, 3)]
OVERLAP = [event(1, 0, 3), event(2, 0.1, 1), event(3, 0.2, 2)]
AROUND_A_BOUNDARY = [event(1, 0, 3), event(2, 1, 2, Role.OPTIONAL)]
ANSWERED, LATE = "answered", "out of order"

TABLE = {
    "a sequence is answered at once": (SEQUENCE, {1: 0, 2: 5}, {}, [(1, ANSWERED, 0), (2, ANSWERED, 5)]),
    "an early request waits for the step before it": (SEQUENCE, {2: 0, 1: 1}, {}, [(1, ANSWERED, 1), (2, ANSWERED, 1)]),
    "swapped steps are out of order": (SEQUENCE, {2: 0, 1: 9}, {}, [(2, LATE, 2.05), (1, ANSWERED, 9)]),
    "a busy agent gets longer": (
        SEQUENCE, {2: 0, 1: 9}, {"idle": lambda now: now > 9}, [(1, ANSWERED, 9), (2, ANSWERED, 9)],
    ),
    "an agent that is always busy does not get for ever": (
        SEQUENCE, {2: 0}, {"idle": lambda now: False}, [(2, LATE, 10.1)],
    ),
    "any order is accepted if asked for": (
        SEQUENCE, {2: 0, 1: 9}, {"strict": False}, [(2, ANSWERED, 0), (1, ANSWERED, 9)],
    ),
    "parallel answers keep their order": (
        OVERLAP, {1: 0, 3: 0, 2: 1}, {}, [(2, ANSWERED, 1), (3, ANSWERED, 1), (1, ANSWERED, 1)],
    ),
    "the next answer waits until the agent has dealt with the last": (
        OVERLAP[1:], {2: 0, 3: 0}, {"idle": lambda now: not 0 < now < 0.3}, [(2, ANSWERED, 0), (3, ANSWERED, 0.3)],
    ),
    "a call that never comes holds nothing for good": (OVERLAP, {3: 0}, {}, [(3, ANSWERED, 2.05)]),
    "a call that may be nested is not waited for": (AROUND_A_BOUNDARY, {1: 0}, {}, [(1, ANSWERED, 0)]),
    "a pace scales the recorded time": (SEQUENCE, {1: 0, 2: 4}, {"pace": 2}, [(1, ANSWERED, 2), (2, ANSWERED, 6)]),
}  # fmt: skip


@pytest.mark.parametrize(("recorded", "arrivals", "options", "expected"), TABLE.values(), ids=TABLE)
def test_decisions(recorded, arrivals, options, expected):
    outcomes = simulate(recorded, arrivals, **options)
    assert outcomes == [(seq, outcome, pytest.approx(time, abs=0.06)) for seq, outcome, time in expected]


@pytest.mark.parametrize("idle", [True, None, False])
@pytest.mark.parametrize("seed", range(5))
def test_overlapping_calls_are_answered_as_recorded_however_they_arrive(seed, idle):
    chance = random.Random(seed)
    recorded = [event(seq, seq / 1000, 1 + chance.random()) for seq in range(1, 31)]
    outcomes = simulate(recorded, {each.seq: chance.random() for each in recorded}, lambda now: idle)
    assert [seq for seq, *_ in outcomes] == [each.seq for each in sorted(recorded, key=lambda each: each.end)]
    assert len({time for *_, time in outcomes}) == len(recorded)


def test_the_work_for_each_call_does_not_grow_with_the_calls_that_wait():
    def wakes_per_call(count):
        recorded = [event(seq, seq / 1e4, 2 - seq / 1e4) for seq in range(1, count + 1)]
        simulate(recorded, dict.fromkeys(range(1, count + 1), 0))
        return simulate.wakes / count

    assert wakes_per_call(800) < 1.2 * wakes_per_call(100)


@pytest.mark.parametrize(("local", "answered"), [(0, 0), (1, 1), (9, 2)])
def test_a_tools_answer_outlasts_local_work_but_not_its_recorded_time(local, answered):
    outcomes = simulate([event(1, 0, 2)], {1: 0}, has_work=lambda now: now < local)
    assert outcomes == [(1, ANSWERED, pytest.approx(answered, abs=0.06))]


@pytest.mark.parametrize(("calls", "expected"), [(10, 20), (100, 2)])
def test_one_look_for_local_work_serves_a_crowd_of_calls(calls, expected):
    looks, recorded = [], [event(seq, seq / 1000, 5 + seq / 1000) for seq in range(1, calls + 1)]
    arrivals = {each.seq: (calls - each.seq) / 10_000 for each in recorded}
    outcomes = simulate(recorded, arrivals, has_work=looks.append)
    assert [seq for seq, *_ in outcomes] == list(range(1, calls + 1))
    assert len(looks) == expected


def test_an_agent_whose_timers_never_stop_is_held_for_three_calls_only():
    recorded = [event(seq, seq * 3, seq * 3 + 2) for seq in range(1, 9)]
    outcomes = simulate(recorded, {each.seq: each.start for each in recorded}, has_work=lambda now: True)
    assert [round(time - seq * 3) for seq, _, time in outcomes] == [2, 2, 2, 0, 0, 0, 0, 0]
