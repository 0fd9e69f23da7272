import pytest

from retape.jsontext import framing
from retape.jsontext.edits import Edit, edited


def test_written_events_are_split_and_read_back():
    events = [framing.server_event(b"{}", "start"), framing.server_event(b"[DONE]")]
    assert framing.split_stream(b"".join(events), framing.SSE) == events
    assert list(framing.server_events(b"".join(events))) == [("start", "{}"), ("", "[DONE]")]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_an_event_may_span_lines_and_lack_its_blank_line(end):
    data = end.join([b"\xef\xbb\xbfevent: a", b": note", b"data: 1", b"data:2", b"", b"data: 3"])
    assert list(framing.server_events(data)) == [("a", "1\n2"), ("", "3")]


def test_an_edited_aws_frame_has_the_length_and_checksums_of_its_new_payload():
    raw = framing.aws_event("delta", b'{"n": 1}')
    edits = framing.AWS_EVENTS.read(raw).outward([Edit(6, 7, b"1000")])
    assert edited(raw, edits) == framing.aws_event("delta", b'{"n": 1000}')


def test_an_aws_frame_that_was_cut_short_is_kept_but_not_read():
    frame = framing.aws_event("delta", b"{}")
    assert framing.split_stream(frame + frame[:-1], framing.AWS_EVENT_STREAM) == [frame, frame[:-1]]
    assert [payload for _, payload in framing.aws_events(frame + frame[:-1])] == [b"{}"]
