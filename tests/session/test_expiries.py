"""Expiries in answers, for an agent that sees the real time."""

import base64
import json

import pytest

from retape.session.clock import AgentClock
from retape.session.expiries import with_expiries_shifted
from retape.settings.schema import Clock
from retape.store.body import Body, Chunk
from retape.store.events import Response
from retape.store.metadata import Header

THEN, DAY = 1_735_689_600, 86400  # 2025-01-01


def shifted(body="", cookie="", age=40 * DAY):
    data = body.encode()
    response = Response(200, [("Set-Cookie", cookie)], Body([Chunk(data[:30]), Chunk(data[30:])]))
    new = with_expiries_shifted(response, THEN, THEN + age)
    return new.body.read().decode() or new.headers[0][1]


@pytest.mark.parametrize(
    ("answer", "old", "new"),
    [
        ('{"access_token": "t", "expires_at": %s}', THEN + 3600, THEN + 3600 + 40 * DAY),
        ('{"access_token": "t", "expires_on": "%s"}', THEN + 3600, THEN + 3600 + 40 * DAY),
        ('{"sessionToken": "t", "expiration": %s000}', THEN + 3600, THEN + 3600 + 40 * DAY),
        ('{"SessionToken": "t", "Expiration": %s}', "1.735693200E9", "1.739149200E9"),
        ('{"accessToken": "t", "expireTime": "%sT01:00:00Z"}', "2025-01-01", "2025-02-10"),
        ("<SessionToken>t</SessionToken><Expiration>%sT01:00:00Z</Expiration>", "2025-01-01", "2025-02-10"),
    ],
)
def test_a_token_keeps_the_life_that_it_had(answer, old, new):
    assert shifted(answer % old) == answer % new


def test_so_does_a_jwt():
    claims = base64.urlsafe_b64encode(json.dumps({"exp": THEN + 60}).encode()).decode().rstrip("=")
    new = shifted(json.dumps({"id_token": f"eyJhbGciOiJub25lIn0.{claims}.x"})).split(".")[1]
    assert json.loads(base64.urlsafe_b64decode(new + "==")) == {"exp": THEN + 60 + 40 * DAY}


def test_a_cookie_stays_alive_and_a_deleted_one_stays_dead():
    assert "Mon, 10 Feb 2025 01:00:00 GMT;" in shifted(cookie="a=b; Expires=Wed, 01-Jan-2025 01:00:00 GMT; Path=/")
    assert shifted(cookie=(dead := "a=; expires=Thu, 01 Jan 1970 00:00:01 GMT")) == dead


def test_a_date_that_is_data_and_an_answer_that_has_hardly_aged_are_left_alone():
    assert shifted(coupon := f'{{"coupon": "X", "expires_at": {THEN + 3600}}}') == coupon
    assert shifted(token := f'{{"access_token": "t", "expires_at": {THEN + 3600}}}', age=5) == token


def test_a_cassette_of_format_1_keeps_the_real_clock_unless_asked():
    old = AgentClock(Header(format=1), None)
    assert not old.wanted and not old.shifts_expiries
    assert AgentClock(Header(format=1), Clock.RECORDED).wanted


def test_a_cassette_cannot_name_a_file_as_its_zone():
    clock = AgentClock(Header(zone="../../../etc/passwd", utc_offset=-12600), None)
    assert clock.take_zone({"TZ": "UTC"}) == {"TZ": "<-0330>+3:30"}
