import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.replays import Replay, post

THEN = datetime(2026, 12, 25, 7, 17, 31, 123456, UTC)
NOW = datetime(2027, 1, 26, 23, 48, 9, 7000, UTC)

SPELLINGS = {
    "iso": lambda t: t.isoformat(),
    "iso with Z": lambda t: t.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    "iso without zone": lambda t: t.replace(tzinfo=None).isoformat(),
    "iso to the minute": lambda t: f"{t:%Y-%m-%dT%H:%M}",
    "basic iso": lambda t: f"{t.astimezone(UTC):%Y%m%dT%H%M%SZ}",
    "str": lambda t: str(t.replace(tzinfo=None)),
    "repr": lambda t: repr(t.replace(tzinfo=None)),
    "logging": lambda t: f"{t:%Y-%m-%d %H:%M:%S},120",
    "file name": lambda t: f"report_{t:%Y%m%d_%H%M%S}.csv",
    "file name with dashes": lambda t: f"run-{t:%Y-%m-%d_%H-%M-%S}",
    "number": lambda t: int(f"{t:%Y%m%d%H%M%S}"),
    "epoch": lambda t: int(t.timestamp()),
    "epoch with fraction": lambda t: t.timestamp(),
    "epoch milliseconds": lambda t: int(t.timestamp() * 1000),
    "epoch nanoseconds": lambda t: str(int(t.timestamp() * 1e9)),
    "http": lambda t: format_datetime(t.astimezone(UTC), usegmt=True),
    "email": format_datetime,
    "ctime": lambda t: t.ctime(),
    "date command": lambda t: f"{t:%a %b %e %H:%M:%S %Z %Y}",
    "javascript": lambda t: f"{t:%a %b %d %Y %H:%M:%S GMT%z} (Pacific Standard Time)",
    "us locale": lambda t: f"{t.month}/{t.day}/{t.year}, {t:%-I:%M:%S}\u202f{t:%p}",
    "german locale": lambda t: f"{t:%d.%m.%Y, %H:%M:%S}",
    "in words": lambda t: f"Today is {t:%A, %B %-d, %Y}",
    "in words with a time": lambda t: f"It is now {t:%A, %B %d, %Y at %I:%M %p %Z}",
    "british": lambda t: f"Current date: {t:%A %-d %B %Y}",
    "date": lambda t: f"{t:%Y-%m-%d}",
    "date and weekday": lambda t: f"Today's date is {t:%Y-%m-%d (%A)}",
    "without a year": lambda t: f"Today is {t:%A, %B %-d}",
    "weekday alone": lambda t: f"Today is {t:%A}",
    "month": lambda t: f"The current month is {t:%B %Y}",
    "time": lambda t: f"{t:%H:%M:%S}",
}


@pytest.fixture
def zone(monkeypatch):
    def move(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()
        return ZoneInfo(name)

    move("UTC")
    yield move
    monkeypatch.undo()
    time.tzset()


def tolerates(old, new, then=THEN, now=NOW):
    offset = int(then.utcoffset().total_seconds())
    replay = Replay(post({"value": old}), then=then.timestamp(), now=now.timestamp(), utc_offset=offset)
    return replay.ask(post({"value": new})) == 1


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_now_is_tolerated_a_month_later_in_another_zone_alone_or_in_a_prompt(spell, zone):
    then, now = THEN.astimezone(ZoneInfo("America/Los_Angeles")), NOW.astimezone(zone("Asia/Kathmandu"))
    assert tolerates(spell(then), spell(now), then, now)
    prompt = "You are helpful. " * 30 + "\n{}. Refund at most {} dollars."
    assert tolerates(prompt.format(spell(then), 40), prompt.format(spell(now), 40), then, now)
    assert not tolerates(prompt.format(spell(then), 40), prompt.format(spell(now), 400), then, now)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_moment_that_is_not_now_on_either_side_counts(spell, zone):
    shift = timedelta(days=40, hours=3, minutes=7)
    assert not tolerates(spell(THEN + shift), spell(NOW + shift))
    assert not tolerates(spell(THEN), spell(NOW + shift))
    assert not tolerates(spell(THEN - shift), spell(NOW))
    assert tolerates(spell(THEN + shift), spell(THEN + shift))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("depart 2026-12-26", "depart 2027-01-27"),
        ("depart 2026-12-24", "depart 2027-01-25"),
        ("2026-12-25T09:00:00", "2027-01-26T09:00:00"),
        ("2026-12-25T08:17:31+00:00", "2027-01-27T01:48:09+00:00"),
        ("deliver on Friday", "deliver on Tuesday"),
        ("the December 2026 invoices", "the January 2027 invoices"),
        ("2026-12-25", "2027-01-26T23:48:09"),
        (1798183051, "1801007289"),
        ("2026-13-45", "2027-13-46"),
    ],
)
def test_bookings_deadlines_and_changes_of_type_count(old, new, zone):
    assert not tolerates(old, new)


def test_a_tolerated_moment_is_reported_once_though_a_chat_repeats_it(zone):
    def chat(moment, turns):
        return post({"messages": [{"content": f"Now: {moment}"}] + [{"content": "hi"}] * turns})

    replay = Replay(chat(THEN, 1), chat(THEN, 2), then=THEN.timestamp(), now=NOW.timestamp())
    assert [replay.ask(chat(NOW, 1)), replay.ask(chat(NOW, 2))] == [1, 2]
    assert [each.to_json() for each in replay.matcher.report.tolerated] == [
        {"seq": 1, "path": "body.messages[0].content", "expected": str(THEN), "received": str(NOW), "rule": "clock"}
    ]


FRAGMENTS = ["2026", "2027", "12", "31", "00", "99", "-", "/", ".", ":", " ", "T", "Z", "Dec", "Friday", "PM", "٣", "+"]
TEXTS = st.lists(st.sampled_from([*FRAGMENTS, "2026-12-25", "07:17", "Today is ", "1798183051"]), max_size=9).map(
    "".join
)


@given(TEXTS, st.sampled_from(FRAGMENTS), st.sampled_from(FRAGMENTS))
def test_no_text_breaks_the_reading_of_moments_and_none_is_now_in_another_decade(text, one, other):
    later = datetime(2041, 6, 5, 15, 43, tzinfo=UTC)
    assert tolerates(text, text, later, later)
    assert tolerates(text, text.replace(one, other), later, later) == (text == text.replace(one, other))


def naive(moment):
    return moment.replace(tzinfo=None).isoformat()


HOUR = timedelta(hours=1)


@pytest.mark.parametrize("name", ["iso", "iso without zone", "epoch", "epoch milliseconds", "http", "ctime"])
@pytest.mark.parametrize("span", [HOUR / 120, HOUR, -HOUR * 24 * 7, HOUR * 24 * 90])
def test_a_deadline_passes_only_as_far_from_the_present_as_it_was(name, span, zone):
    spell = SPELLINGS[name]
    assert tolerates(spell(THEN + span), spell(NOW + span))
    for other in (-span, span * 2, span + timedelta(seconds=15), span - HOUR * 11, timedelta()):
        assert not tolerates(spell(THEN + span), spell(NOW + other))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (naive(THEN + HOUR), naive(NOW - 10 * HOUR)),
        (naive(THEN), naive(NOW + 5.5 * HOUR)),
        (naive(THEN), naive(NOW - timedelta(seconds=45))),
        (f"It is now {THEN:%H:%M}", f"It is now {NOW + 3 * HOUR:%H:%M}"),
        (int(THEN.timestamp()), int(NOW.timestamp() * 1000)),
        (THEN.isoformat(), NOW.astimezone(ZoneInfo("Asia/Tokyo")).isoformat()),
        (THEN.isoformat(), naive(NOW)),
        (THEN.isoformat(), NOW.ctime()),
        (f"{THEN:%Y-%m-%d}", f"{NOW:%d.%m.%Y}"),
        ("Today is Friday", "Today is Wednesday"),
    ],
)
def test_another_unit_spelling_or_zone_counts_except_in_format_1(old, new, zone):
    assert not tolerates(old, new)
    loose = Replay(post({"value": old}), then=THEN.timestamp(), now=NOW.timestamp(), format_=1)
    assert loose.ask(post({"value": new})) == 1


@pytest.mark.parametrize("seconds", [1, 60, 3600, 86400])
def test_a_fixed_time_counts_even_if_it_moves_just_as_the_present_has(seconds, zone):
    then, moved = THEN.replace(minute=0, second=0), timedelta(seconds=seconds)
    for fixed in (datetime(2026, 12, 25, 9, 30), datetime(2026, 12, 28, 16, 41, 27)):
        assert not tolerates(fixed.isoformat(), (fixed + moved).isoformat(), then, then + moved)
