"""What counts in a server's response, and what does not."""

import gzip
import json

import pytest

from retape.session.server_response import ServerResponse
from retape.store.body import Body
from retape.store.events import Response

JSON, SSE = [("content-type", "application/json")], [("content-type", "text/event-stream")]


def form(body, headers=JSON, status=200, cut=False):
    request = ServerResponse(Response(status, headers), Body.of(body), cut).as_request()
    return json.loads(request.body.read())["arguments"]


def stream(*texts, name="text"):
    return form(b"".join(b"data: %b\n\n" % json.dumps({name: text}).encode() for text in texts), SSE)


def test_dates_spacing_and_compression_do_not_count():
    noisy = [*JSON, ("date", "today"), ("x-request-id", "1"), ("content-encoding", "gzip")]
    assert form(gzip.compress(b'{ "a": 1 }'), noisy) == form(b'{"a":1}')


@pytest.mark.parametrize(
    "changed",
    [
        form(b'{"a":2}'),
        form(b'{"a":1}', status=201),
        form(b'{"a":1}', cut=True),
        form(b'{"a":1}', [("content-type", "text/plain")]),
        form(b'{"a":1}', [*JSON, ("location", "/b")]),
    ],
)
def test_content_status_type_location_and_a_cut_count(changed):
    assert changed != form(b'{"a":1}')


def test_a_stream_s_text_counts_whole_wherever_it_was_cut():
    assert stream("ann@", "mail", ".test") == stream("a", "nn@mail.test")
    assert stream("ann@", "mail", ".test")["events"] == [{"data": {"text": "ann@mail.test"}}]
    assert stream("ann@", "mail") != stream("mail", "ann@") != stream("mail", "ann@", name="error")
    assert stream("ha", "ha") != stream("ha", "ha", "ha")


def test_the_ids_of_a_stream_s_events_stay_apart():
    assert stream("3f9a81c2", "77b0e4d1", name="id")["events"] == [{"data": {"id": ["3f9a81c2", "77b0e4d1"]}}]


def test_binary_content_counts_by_its_digest():
    assert form(b"\xff\x00", []) == form(b"\xff\x00", []) != form(b"\xff\x01", [])
