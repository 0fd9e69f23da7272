import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retape.matching.headers import _NOISE, ARGUMENT_HEADERS, _fits
from retape.store.events import Request
from support.replays import Replay


def call(**headers):
    return Request.at("GET", "https://api.test/file", [(name.replace("_", "-"), headers[name]) for name in headers])


@pytest.mark.parametrize(
    "name",
    ["If-None-Match", "if-match", "X-HTTP-Method-Override", "SOAPAction", "Stripe-Account", "Notion-Version",
     "x-amz-copy-source", "x-amz-acl", "x-amz-meta-owner", "x-ms-copy-source", "x-goog-if-generation-match",
     "Dropbox-API-Arg", "Prefer", "Destination", "x-tenant-id"],
)  # fmt: skip
def test_a_header_that_carries_an_argument_counts_except_in_format_1(name):
    recorded = call(**{name: "drafts/a.pdf"})
    assert Replay(recorded).ask(call(**{name.upper(): "drafts/a.pdf"})) == 1
    assert Replay(recorded).miss(call()).differences[0].steps == ("headers", name.lower())
    assert Replay(recorded).ask(call(**{name: "contracts/b.pdf"})) is None
    old = Replay(recorded, format_=1)
    assert (old.ask(call()), old.tolerated) == (1, [])


def test_the_soap_action_in_a_media_type_counts_and_the_charset_does_not():
    recorded = call(content_type='application/soap+xml; charset=utf-8; action="Get"')
    assert Replay(recorded).ask(call(content_type="application/soap+xml;action=Get")) == 1
    assert Replay(recorded).ask(call(content_type="application/soap+xml;action=Delete")) is None


def test_a_header_that_vary_names_counts_if_it_is_about_content():
    vary = [("Vary", "Accept-Language, User-Agent"), ("vary", "Origin")]
    recorded = call(accept_language="de", user_agent="a/1", origin="https://a.test")
    assert Replay(recorded, answer_headers=vary).ask(call(accept_language="de", user_agent="a/2")) == 1
    [difference] = Replay(recorded, answer_headers=vary).miss(call(accept_language="fr")).differences
    assert difference.to_json() == {"path": "headers.accept-language", "expected": "de", "received": "fr"}


def test_any_other_header_is_listed_with_the_setting_that_makes_it_count():
    replay = Replay(call(x_region="eu", user_agent="a/1", traceparent="00-1"))
    changed = call(x_region="us", user_agent="a/2", x_stainless_os="Linux", authorization="Bearer other")
    assert replay.matcher.find_verbatim(replay.matcher.keyer.raw(changed)) is None
    assert replay.ask(changed) == 1
    [listed] = replay.tolerated
    assert (listed["path"], listed["expected"], listed["received"]) == ("headers.x-region", "eu", "us")
    assert 'match_headers = ["x-region"]' in listed["rule"]
    assert Replay(call(x_region="eu"), match_headers=["X-Region"]).ask(call(x_region="us")) is None


@pytest.mark.parametrize("nonce", ["", "new"])
def test_the_other_headers_choose_among_equal_requests(nonce):
    replay = Replay(*(call(x_file=name, x_nonce="") for name in "abcd"), at_once=True)
    assert [replay.ask(call(x_file=name, x_nonce=nonce)) for name in "cadb"] == [3, 1, 4, 2]


def test_a_header_that_holds_the_time_does_not_choose():
    replay = Replay(call(x_sent="1798183051"), call(x_sent="1798183052"))
    assert [replay.ask(call(x_sent="1798183052")), replay.ask(call(x_sent="1798183053"))] == [1, 2]


@pytest.mark.parametrize("patterns", [ARGUMENT_HEADERS, _NOISE])
@given(data=st.data())
@settings(max_examples=5, derandomize=True, deadline=None)
def test_a_name_fits_a_list_of_patterns_whenever_it_fits_one(patterns, data):
    for pattern in patterns:
        assert _fits(data.draw(st.from_regex(pattern, fullmatch=True)), patterns)
    assert not _fits("x-colour", patterns)
