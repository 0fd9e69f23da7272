import gzip
import random
import threading
import zlib

import brotli
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from retape.proxy.codings import accepts, decoder, encoder
from support.origin import Reply
from support.wire import outcome

CONTENT = b'{"text": "%b"}' % (b"the same words " * 200)
CODED = [
    ("gzip", gzip.compress),
    ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", brotli.compress),
    ("zstd", zstandard.compress),
]
CODINGS = ["gzip", "deflate", "br", "zstd"]


def fetching(url, accepted):
    def agent(proxy):
        response = proxy.requests().get(url, headers={"accept-encoding": accepted})
        return response.headers.get("content-encoding"), response.content

    return agent


@pytest.mark.parametrize(("coding", "compress"), CODED)
def test_a_coded_answer_reaches_each_client_in_a_coding_that_it_accepts(wire, origin, coding, compress):
    origin.handler = lambda _: Reply(compress(CONTENT), headers=[("content-encoding", coding)])
    wire.record(lambda proxy: proxy.curl("--compressed", origin.url))
    assert wire.events()[0].response.body.read() == CONTENT
    assert wire.replay(lambda proxy: proxy.curl("--compressed", origin.url).stdout) == CONTENT
    assert coding.encode() in wire.replay(lambda proxy: proxy.curl("--compressed", "-i", origin.url).stdout)
    assert wire.replay(lambda proxy: proxy.curl(origin.url).stdout) == CONTENT
    assert wire.replay(fetching(origin.url, f"*, {coding};q=0")) == (None, CONTENT)


@pytest.mark.parametrize("coding", CODINGS)
def test_a_coded_stream_still_comes_chunk_by_chunk(wire, origin, coding):
    read, events = threading.Semaphore(0), [b"data: one\n\n", b"data: two\n\n"]

    def coded():
        encode = encoder(coding)
        for event in events:
            yield encode(event, False)
            assert read.acquire(timeout=20)
        yield encode(b"", True)

    def agent(proxy):
        with proxy.httpx().stream("GET", origin.url) as response:
            return [(chunk, read.release())[0] for chunk in response.iter_bytes()]

    origin.handler = lambda _: Reply(coded(), headers=[("content-encoding", coding)])
    assert wire.round_trip(agent) == events


def test_a_large_coded_answer(wire, origin):
    content = random.Random(1).randbytes(1 << 20).hex().encode()
    origin.handler = lambda _: Reply(gzip.compress(content, 1), headers=[("content-encoding", "gzip")])
    assert wire.round_trip(fetching(origin.url, "gzip")) == ("gzip", content)


def test_a_checksum_of_coded_bytes_is_not_replayed(wire, origin):
    headers = [("content-encoding", "gzip"), ("x-amz-checksum-crc32", "AAAAAA=="), ("etag", "e")]
    origin.handler = lambda _: Reply(gzip.compress(CONTENT), headers=headers)
    assert "x-amz-checksum-crc32" in wire.record(agent := lambda proxy: proxy.httpx().get(origin.url).headers)
    assert set(wire.replay(agent)) == {"content-encoding", "content-length", "etag"}


@pytest.mark.parametrize(("label", "seen"), [("gzip", "DecodingError"), ("utf-8", CONTENT)])
def test_a_mislabelled_answer_is_passed_on_as_it_came(wire, origin, label, seen):
    origin.handler = lambda _: Reply(CONTENT, headers=[("content-encoding", label)])
    assert wire.round_trip(lambda proxy: outcome(lambda: proxy.httpx().get(origin.url).content)) == seen
    assert "cannot decode" in wire.warnings[0]


@pytest.mark.parametrize(("coding", "compress"), CODED)
def test_a_requests_coding_does_not_count(wire, origin, coding, compress):
    coded = compress(CONTENT)
    wire.record(lambda proxy: proxy.httpx().post(origin.url, content=coded, headers={"content-encoding": coding}))
    assert origin.requests[0].body == coded
    assert wire.replay(lambda proxy: proxy.httpx().post(origin.url, content=CONTENT).status_code) == 200


@given(st.sampled_from(CODINGS), st.lists(st.binary(min_size=1), min_size=1), st.integers(1, 50))
def test_all_of_a_coded_chunk_can_be_decoded_at_once_however_it_is_cut(coding, chunks, size):
    encode, decode = encoder(coding), decoder(coding)
    for number, chunk in enumerate(chunks, 1):
        coded = encode(chunk, number == len(chunks))
        assert b"".join(piece for at in range(0, len(coded), size) for piece in decode(coded[at : at + size])) == chunk


@pytest.mark.parametrize(("coding", "compress"), CODED)
def test_a_bomb_is_decoded_in_bounded_pieces(coding, compress):
    coded = encoder("br")(bytes(24 << 20), True) if coding == "br" else compress(bytes(24 << 20))
    sizes = [len(piece) for piece in decoder(coding)(coded)]
    assert sum(sizes) == 24 << 20 and max(sizes) < 10 << 20


@pytest.mark.parametrize(
    ("header", "expected"),
    [("gzip, br", True), ("GZIP;q=0.5", True), ("*", True), ("", False), ("gzip; q=0.0, *", False), ("br", False)],
)
def test_accept_encoding(header, expected):
    assert accepts(header, "gzip") is expected
