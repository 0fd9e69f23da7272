"""Equivalent spellings of a request hash alike, and different values never do."""

import gzip
import json
import random
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from retape.matching.keys import Keyer
from retape.proxy.codings import decoded_request
from retape.store.body import Body
from retape.store.events import Request

JSON = [("content-type", "application/json")]
texts = st.text(st.characters(exclude_categories=["Cs"]), max_size=8) | st.sampled_from(["\ud800", "a\udc00"])
scalars = st.none() | st.booleans() | st.integers(-(2**80), 2**80) | st.floats(allow_nan=False) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4))
documents = st.dictionaries(texts, values, max_size=4)
words = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=6)
fields = st.dictionaries(words, words, min_size=1, max_size=4)
chances = st.integers().map(random.Random)


def key(body=b"", url="https://api.test/v1/run", headers=JSON, method="POST"):
    return Keyer().keys(Request.at(method, url, list(headers), body)).normal


def shuffled(items, chance):
    return chance.sample(list(items), len(items))


def spelled(value, chance):
    space = chance.choice(["", " ", "\n\t"])
    if isinstance(value, dict):
        pairs = shuffled(value.items(), chance)
        return "{" + ",".join(f"{spelled(name, chance)}{space}:{spelled(item, chance)}" for name, item in pairs) + "}"
    if isinstance(value, list):
        return f"[{space}" + ",".join(spelled(item, chance) for item in value) + "]"
    lone = isinstance(value, str) and any("\ud800" <= letter <= "\udfff" for letter in value)
    return space + json.dumps(value, ensure_ascii=lone or chance.random() < 0.5)


def encoded(pairs, chance):
    def spell(text):
        return chance.choice([quote(text, safe=""), quote_plus(text), "".join(f"%{b:02x}" for b in text.encode())])

    return "&".join(f"{spell(name)}={spell(value)}" for name, value in shuffled(pairs.items(), chance))


def multipart(boundary, content, name="a.txt"):
    head = f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'
    headers = [("content-type", f"multipart/form-data; boundary={boundary}")]
    return key(head.encode() + content + f"\r\n--{boundary}--\r\n".encode(), headers=headers)


@given(documents, chances)
def test_key_order_spacing_and_escapes_do_not_count(document, chance):
    assert key(spelled(document, chance).encode()) == key(json.dumps(document).encode())


@given(documents, values, values, chances)
def test_any_other_value_counts(document, one, other, chance):
    assume(json.dumps(one, sort_keys=True) != json.dumps(other, sort_keys=True))
    assert key(spelled([document, one], chance).encode()) != key(spelled([document, other], chance).encode())


@given(fields, chances)
def test_the_order_and_encoding_of_query_and_form_keys_do_not_count(pairs, chance):
    assert key(url=f"https://api.test/?{encoded(pairs, chance)}") == key(
        url=f"https://api.test/?{encoded(pairs, chance)}"
    )
    form = [("content-type", "application/x-www-form-urlencoded")]
    assert key(encoded(pairs, chance).encode(), headers=form) == key(encoded(pairs, chance).encode(), headers=form)


@given(fields, fields, chances)
def test_any_other_query_counts(one, other, chance):
    assume(one != other)
    assert key(url=f"https://api.test/?{encoded(one, chance)}") != key(
        url=f"https://api.test/?{encoded(other, chance)}"
    )


@given(st.binary(max_size=40), st.binary(max_size=40))
def test_an_upload_counts_by_its_content_and_not_its_boundary(one, other):
    assert multipart("first-boundary", one) == multipart("second-boundary", one)
    assert multipart("first-boundary", one) != multipart("first-boundary", one, name="b.txt")
    assert (multipart("first-boundary", one) == multipart("second-boundary", other)) == (one == other)


@given(st.binary(max_size=20), st.binary(max_size=20))
def test_a_body_that_does_not_parse_is_compared_as_bytes(one, other):
    assert (key(b"{" + one + b"{") == key(b"{" + other + b"{")) == (one == other)


def test_compression_and_most_headers_do_not_count():
    unpacked = decoded_request(Body.of(gzip.compress(b'{"a": 1}')), "gzip").read()
    headers = [("Content-Type", "Application/JSON; charset=utf-8"), ("user-agent", "new"), ("content-encoding", "gzip")]
    assert key(unpacked, "https://API.test:443/v1/%72un", headers) == key(b'{"a":1}')


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"body": b'{"n": 18446744073709551616}'}, {"body": b'{"n": 18446744073709551617}'}),
        ({"body": b'{"n": 0.10000000000000000001}'}, {"body": b'{"n": 0.1}'}),
        ({"body": b'{"n": 1}'}, {"body": b'{"n": "1"}'}),
        ({"body": b'{"n": 1}'}, {"body": b'{"n": true}'}),
        ({"body": b'{"n": null}'}, {"body": b"{}"}),
        ({"body": b'{"n": 1, "n": 2}'}, {"body": b'{"n": 2}'}),
        ({"body": rb'["\ud800"]'}, {"body": rb'["\ud801"]'}),
        ({"body": b"[1, 2]"}, {"body": b"[2, 1]"}),
        ({"url": "https://api.test/?a=1&a=2"}, {"url": "https://api.test/?a=2&a=1"}),
        ({"url": "https://api.test/?a"}, {"url": "https://api.test/?a="}),
        ({"url": "https://api.test/a%2Fb"}, {"url": "https://api.test/a/b"}),
        ({"url": "http://api.test/v1/run"}, {}),
        ({"url": "https://api.test:8443/v1/run"}, {}),
        ({"url": "https://other.test/v1/run"}, {}),
        ({"method": "PUT"}, {}),
        ({"headers": [("content-type", "text/plain")]}, {}),
        *(
            ({"headers": [(name, "1")]}, {"headers": [(name, "2")]})
            for name in ("anthropic-version", "anthropic-beta", "openai-beta", "range", "x-amz-target")
        ),
    ],
)
def test_what_carries_meaning_counts(one, other):
    assert key(**one) != key(**other)
