"""Each string, number and switch of a request is changed in turn. None may be served without being listed."""

import json
import random
import re
from dataclasses import replace
from urllib.parse import parse_qsl, quote, urlencode

import pytest

from retape.settings.schema import Settings
from retape.store.body import Body
from retape.store.events import Request, media_type
from support.corpus import http_exchanges
from support.replays import Replay, post

ID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
NOW = 1_798_183_051
CREDENTIALS = {"authorization", "x-api-key", "api-key", "x-goog-api-key"}
NOT_MEANINGFUL = {"accept-encoding", "user-agent", "amz-sdk-invocation-id", "amz-sdk-request", "x-goog-api-client"}


def call(method, url, body=b"", **headers):
    return Request.at(method, url, [(name.replace("_", "-"), value) for name, value in headers.items()], body)


def form(url, fields, **headers):
    return call("POST", url, urlencode(fields).encode(), content_type="application/x-www-form-urlencoded", **headers)


TOOL_CALLS = {
    "key-value": call("DELETE", "https://kv.test/kv?key=staging_flags_v2&recurse=true&cas=41", x_namespace="team-a"),
    "cache": post({"key": "session:4821", "value": "a1b2c3d4e5", "ttl": 3600, "secret": False}, "https://kv.test/set"),
    "s3 copy": call(
        "PUT", "https://files.s3.amazonaws.com/final/a.pdf?versionId=3HL4kqtJlcpXroDTDmJ",
        x_amz_copy_source="drafts/a.pdf", x_amz_acl="private", if_match='"9b2cf535f27731c974343645a3985328"',
    ),
    "dynamodb": post(
        {"TableName": "ada", "Key": {"id": {"S": ID}}, "ConsistentRead": True, "ExclusiveStartKey": {"n": {"N": "7"}}},
        "https://dynamodb.us-east-1.amazonaws.com/", [("x-amz-target", "DynamoDB_20120810.GetItem")],
    ),
    "dropbox": call("POST", "https://content.dropboxapi.com/2/files/download", dropbox_api_arg='{"path": "/a.txt"}'),
    "sheet": call("DELETE", f"https://sheets.test/sheets/calc_{ID}", cookie="cart_id=48213; lang=en"),
    "charge": form(
        "https://api.stripe.com/v1/charges",
        {"amount": 4000, "currency": "usd", "source": "tok_visa", "customer": "cus_NffrFeUfNV2Hib", "capture": "false"},
        stripe_account="acct_1032D82eZvKYlo2C", idempotency_key=ID, authorization="Bearer sk_test_4eC39HqLyjWDarjtT1z",
    ),
    "swap": post({"token": "usd-coin", "amount": 12.5, "max_tokens": 3, "auth": "none"}, "https://dex.test/swap"),
    "card": post({"token": "card_1Mq3kL2eZvKYlo2C8xQ", "pin_required": True}, "https://pay.test/v2/payments"),
    "mail": post(
        {"to": [{"email": "ops@example.com"}], "subject": "Your password reset", "send_at": NOW + 86400 + 977},
        "https://api.sendgrid.com/v3/mail/send", [("on-behalf-of", "shop")],
    ),
    "pages": call(
        "GET", "https://api.test/items?page_token=CiAKGjBpNDd2Nmp2Zml2cXRw&cursor=eyJpZCI6NDJ9&limit=50&sort_key=name",
        accept="application/json", accept_language="de", x_github_api_version="2022-11-28",
    ),
    "next token": post({"NextToken": "AAMA-EFRSURBSGhtNVl3", "continuation_token": "50"}, "https://logs.test/list"),
    "pager": post(
        {"dedup_key": "disk-full-db1", "event_action": "trigger", "payload": {"timestamp": "2026-12-25T07:17:31Z"}},
        "https://events.pagerduty.com/v2/enqueue",
    ),
    "calendar": post(
        {"start": {"dateTime": "2026-12-25T09:30:00+01:00"}, "end": {"date": "2026-12-26"}, "at": "7:30", "all": False},
        "https://www.googleapis.com/calendar/v3/calendars/primary/events?syncToken=CPDAlvWDx70C&since=1798179000",
    ),
    "soap": call("POST", "https://erp.test/ws", b"<Get><Key>A-1001</Key></Get>", soapaction="urn:Get"),
}  # fmt: skip


def changed(text, chance):
    """`text` with one letter or digit replaced by another of its kind, so that it keeps its shape."""
    places = [found.start() for found in re.finditer("[0-9A-Za-z]", text)]
    if not places:
        return text + "x"
    at = chance.choice(places)
    kinds = ("0123456789", "abcdef", "ghijklmnopqrstuvwxyz", "ABCDEF", "GHIJKLMNOPQRSTUVWXYZ")
    others = next(kind for kind in kinds if text[at] in kind).replace(text[at], "")
    return text[:at] + chance.choice(others) + text[at + 1 :]


def changed_values(value, chance, place=""):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            for where, inner in changed_values(value[step], chance, f"{place}.{step}"):
                (copy := value.copy())[step] = inner
                yield where, copy
    elif isinstance(value, bool):
        yield place, not value
    elif value is not None:
        yield place, changed(value, chance) if isinstance(value, str) else value + 1


def changed_fields(text, chance):
    for place, pairs in changed_values([[*pair] for pair in parse_qsl(text, keep_blank_values=True)], chance):
        yield place, urlencode([tuple(pair) for pair in pairs], quote_via=quote)


def mutations(request, chance):
    segments, query = request.path.split("/")[1:], request.target[len(request.path) :]
    for place, parts in changed_values(segments, chance):
        yield f"path{place}", replace(request, target=f"/{'/'.join(parts)}{query}")
    for place, text in changed_fields(request.query, chance):
        yield f"query{place}", replace(request, target=f"{request.path}?{text}")
    for at, (name, value) in enumerate(request.headers):
        if name.lower() not in CREDENTIALS | NOT_MEANINGFUL:
            first, *rest = value.partition(";") if name.lower() == "content-type" else [value]
            headers = request.headers.copy()
            headers[at] = name, changed(first, chance) + "".join(rest)
            yield name, replace(request, headers=headers)
    data = request.body.read()
    if data[:1] in (b"{", b"["):
        bodies = ((place, json.dumps(value)) for place, value in changed_values(json.loads(data), chance))
    elif media_type(request.headers) == "application/x-www-form-urlencoded":
        bodies = changed_fields(data.decode(), chance)
    else:
        bodies = [("", changed(data.decode("latin-1"), chance))] if data else []
    for place, text in bodies:
        yield f"body{place}", replace(request, body=Body.of(text.encode("latin-1")))


def served_in_silence(request, chance):
    """The places at which a change went unremarked, and how many were tried."""

    def replay():
        return Replay(recorded, then=NOW, now=NOW + 1)

    def redacted(each):
        return Settings().redactor({}).request(each)

    recorded, silent, tried = redacted(request), [], 0
    run = replay()
    assert (run.ask(redacted(request)), run.tolerated) == (1, [])
    run = replay()
    for place, mutated in mutations(request, chance):
        tried += 1
        if run.ask(redacted(mutated)):
            silent += [place] * (not run.tolerated)
            run = replay()
    return silent, tried


@pytest.mark.parametrize("name", TOOL_CALLS)
def test_no_change_to_an_ordinary_tool_call_is_served_in_silence(name):
    for seed in range(3):
        silent, tried = served_in_silence(TOOL_CALLS[name], random.Random(f"{name} {seed}"))
        assert tried >= 3 and not silent


@pytest.mark.parametrize("every", [100, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_no_change_to_a_request_of_the_corpus_is_served_in_silence(every):
    silent, tried = [], 0
    for name, exchange in http_exchanges()[::every]:
        places, count = served_in_silence(exchange.request(), random.Random(name))
        silent += [(name, place) for place in places]
        tried += count
    print(f"{tried} changes")
    assert tried > 10_000 / every and not silent
