"""`diff` finds two runs the same exactly when the second would replay against the first."""

import email.utils
import json
import random
import time
import uuid
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlencode

import pytest

from retape.analysis.diff import Field, diff_stories
from retape.analysis.story import read_story
from retape.matching.clock import Now, equally_far
from retape.matching.keys import Keyer
from retape.matching.matcher import Matcher
from retape.matching.rules import IgnoreRule
from retape.store.events import Request
from support.steps import BEGAN, agent_run, function, http, step, write_tape

DAY = 86400
URL = "https://shop.test/orders"


def at(moment):
    return datetime.fromtimestamp(moment, UTC)


SPELLINGS = {
    "ctime": lambda t: at(t).ctime(),
    "iso": lambda t: at(t).isoformat(),
    "iso in a zone": lambda t: (at(t) + timedelta(hours=9)).strftime("%Y-%m-%dT%H:%M:%S+09:00"),
    "str": lambda t: str(at(t).replace(tzinfo=None)),
    "repr": lambda t: repr(at(t)),
    "seconds": int,
    "float": lambda t: t + 0.25,
    "milliseconds": lambda t: int(t * 1000),
    "nanoseconds": lambda t: int(t) * 10**9,
    "http": lambda t: email.utils.formatdate(t, usegmt=True),
    "words": lambda t: at(t).strftime("%A, %B %d, %Y at %I:%M %p"),
    "european": lambda t: at(t).strftime("%d.%m.%Y"),
    "file name": lambda t: at(t).strftime("report_%Y%m%d_%H%M%S.csv"),
    "time": lambda t: at(t).strftime("%H:%M:%S"),
    "date": lambda t: at(t).strftime("%Y-%m-%d"),
    "weekday": lambda t: at(t).strftime("Today is %A"),
}


def sent(media, body):
    return step(Request.at("POST", URL, [("content-type", media)], body.encode()), None)


def multipart(value, amount):
    edge = uuid.uuid4().hex
    fields = {"v": value, "amount": amount}
    parts = [f'--{edge}\r\nContent-Disposition: form-data; name="{k}"\r\n\r\n{v}\r\n' for k, v in fields.items()]
    return sent(f"multipart/form-data; boundary={edge}", f"{''.join(parts)}--{edge}--\r\n")


def rpc(method, params):
    return http("POST", URL, {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params})


PLACES = {
    "field": lambda v, n: http("POST", URL, {"v": v, "amount": n}),
    "list": lambda v, n: http("POST", URL, {"items": [{"v": v, "amount": n}]}),
    "prose": lambda v, n: http("POST", URL, {"note": f"pay {n} dollars; {v} is when"}),
    "embedded": lambda v, n: http("POST", URL, {"json": json.dumps({"v": v, "amount": n})}),
    "query": lambda v, n: http("GET", f"{URL}?{urlencode({'v': v, 'amount': n})}"),
    "path": lambda v, n: http("GET", f"{URL}/{quote(str(v), safe='')}/{n}"),
    "form": lambda v, n: sent("application/x-www-form-urlencoded", urlencode({"v": v, "amount": n})),
    "lines": lambda v, n: sent("application/x-ndjson", f"{json.dumps({'v': v})}\n{json.dumps({'amount': n})}\n"),
    "multipart": multipart,
    "boundary": lambda v, n: function("pay", {"v": v, "amount": n}, None),
    "mcp": lambda v, n: rpc("tools/call", {"name": "pay", "arguments": {"v": v, "amount": n}}),
    "json-rpc": lambda v, n: rpc("pay", {"v": v, "amount": n}),
}
EACH_PLACE = [name if name == "field" else pytest.param(name, marks=pytest.mark.slow) for name in PLACES]


@pytest.fixture
def runs(tmp_path):
    def write(a, b, began):
        folder = tmp_path / uuid.uuid4().hex
        folder.mkdir()
        ours = write_tape(folder / "a.tape", a, time=began[0])
        return ours, write_tape(folder / "b.tape", b, time=began[1], utc_offset=time.localtime().tm_gmtoff)

    return write


@pytest.fixture
def same(runs):
    """The verdict, once it is checked that `diff` and replay give the same one."""

    def verdict(a, b, tables=(), began=(BEGAN, BEGAN + DAY)):
        rules = [IgnoreRule.read(table, "a test") for table in tables]
        ours, theirs = runs(a, b, began)
        matcher = Matcher(ours, Keyer(rules), lambda: Now(began[1], began[1], time.localtime().tm_gmtoff))
        for each in b:
            if match := matcher.find(matcher.read(each["request"])):
                matcher.take(match)
        replays = matcher.report.matched == len(a) == len(b)
        diff = diff_stories(read_story(ours), read_story(theirs), rules)
        assert diff.same_decisions == replays, [(each["request"].url, each["request"].body.read()) for each in a + b]
        assert all(pair.fields for pair in diff.differences if pair.change == "changed")
        return replays

    return verdict


@pytest.mark.parametrize("place", EACH_PLACE)
@pytest.mark.slow
def test_every_spelling_of_the_present_passes_and_a_change_beside_it_does_not(same, place):
    chance, send = random.Random(place), PLACES[place]
    for name, spell in SPELLINGS.items():
        then = BEGAN + chance.randrange(300 * DAY)
        now = then + chance.randrange(1, 300 * DAY)
        recorded, began = [send(spell(then), 40)], (then, now)
        assert same(recorded, [send(spell(now), 40)], began=began), name
        assert same(recorded, [send(spell(then), 40)], began=began), name
        assert not same(recorded, [send(spell(now), 41)], began=began), name
        nearby = now + chance.choice([-3 * DAY, -DAY, -3600, -90, -30, 5, 30, 90, 3600, DAY, 3 * DAY])
        same(recorded, [send(spell(nearby), 40)], began=began)
        same(recorded, [send(chance.choice([*SPELLINGS.values()])(now), 40)], began=began)


RULES = [
    {"json": "v"},
    {"json": "..v"},
    {"json": "..v", "bind": False},
    {"json": "items[*].v", "pattern": "ref-(.*)"},
    {"json": "json.v"},
    {"json": "arguments.v"},
    {"json": "params.arguments.v"},
    {"query": "v"},
    {"pattern": "ref-[0-9a-f]{16}"},
    {"pattern": "ref-([0-9a-f]{16})", "host": "other.test"},
    {"host": "shop.test", "method": "POST"},
    {"kind": "tool"},
]


@pytest.mark.parametrize("place", EACH_PLACE)
@pytest.mark.slow
def test_every_form_of_rule_excuses_the_same_values(same, place):
    chance, send = random.Random(place), PLACES[place]
    verdicts = set()
    for rule in RULES:
        old, new, other = (f"ref-{chance.getrandbits(64):016x}" for _ in range(3))
        verdicts.add(same([send(old, 40)], [send(new, 40)], [rule]))
        verdicts.add(same([send(old, 40)], [send(new, 41)], [rule]))
        same([send(old, 40)], [send(new, 40), send(other, 40)], [rule])
        for reused in (new, old, other):
            later = chance.choice([send, PLACES["path"]])
            same([send(old, 40), later(old, 1)], [send(new, 40), later(reused, 1)], [rule])
    assert verdicts == {True, False}


def test_overlapping_calls_are_told_apart_by_their_bound_ids_and_dates(same):
    def run(ids, order):
        made = [http("POST", URL, {"v": each, "n": n}) for n, each in enumerate(ids)]
        read = [http("PUT", URL, {"v": ids[n]}) for n in order] + [
            http("GET", f"{URL}/2027-03-0{n + 1}") for n in order
        ]
        return made + [each | {"start": 5 + n / 100, "end": 6.0} for n, each in enumerate(read)]

    assert same(run(["old-0001", "old-0002"], [0, 1]), run(["new-0001", "new-0002"], [1, 0]), [{"json": "v"}])


def test_a_models_calls_and_answer_may_hold_the_present_and_only_the_change_is_listed(runs):
    def run(moment, amount=40):
        return agent_run(
            ("pay", {"at": at(moment).ctime(), "amount": amount}, {}), answer=f"Paid {at(moment).ctime()}."
        )

    def diff(theirs):
        return diff_stories(*map(read_story, runs(run(BEGAN), theirs, (BEGAN, BEGAN + DAY))))

    assert diff(run(BEGAN + DAY)).same_decisions
    assert [pair.fields for pair in diff(run(BEGAN + DAY, 41)).differences] == [[Field("arguments.amount", 40, 41)]]
    assert [pair.a.act for pair in diff(run(BEGAN + 2 * DAY)).differences] == ["call", "answer"]


@pytest.mark.parametrize("form", ["%A, %B %d, %Y at %H:%M", "%a %d %b %Y %H:%M"])
def test_the_present_has_one_spelling_in_every_month_and_on_every_weekday(form):
    def spelled(moment):
        return at(moment).strftime(form), Now(moment, moment, 0)

    for days in range(0, 366, 15):
        assert equally_far(*spelled(BEGAN), *spelled(BEGAN + days * DAY), announced=False), days
