"""The pure decisions of an update: what is allowed, what is a recorded call, what is a token exchange."""

import pytest

from retape.errors import InputError
from retape.matching.differences import differences
from retape.regression.updates.allowing import AllowRule, rule_for
from retape.regression.updates.likeness import Circumstances, Likeness, is_same_operation, likeness
from retape.regression.updates.tokens import is_token_exchange
from retape.store.events import Request

THEN, NOW = 1_767_225_600, 1_767_312_000  # 1 and 2 January 2026
ONE, TWO, TOLD = (f"{digit}f0e4c1a-7b1d-4e0f-9a53-0c6d2b8e91aa" for digit in "123")
KNOWN = Circumstances(
    THEN, NOW, {"call_Ab12", "call_Zz99", "1", "2"}, f'{{"id": "{TOLD}", "at": "2026-01-02T00:01:00Z"}}'
)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"ref": "mail-call_Ab12"}, {"ref": "mail-call_Zz99"}, Likeness.SAME),
        ({"ref": "mail-call_Ab12"}, {"ref": "sms-call_Zz99"}, Likeness.OTHER),
        ({"amount": 1}, {"amount": 2}, Likeness.OTHER),
        ({"idempotencyKey": ONE}, {"idempotencyKey": TWO}, Likeness.SAME),
        ({}, {"idempotency_key": TWO}, Likeness.SAME),
        ({"idempotencyKey": ONE, "to": "ann"}, {"idempotencyKey": TWO, "to": "bob"}, Likeness.OTHER),
        ({"at": THEN * 1000 + 5}, {"at": NOW * 1000 + 9}, Likeness.SAME),
        ({"text": "Sent 2026-01-01T00:00:01Z."}, {"text": "Sent 2026-01-02T00:00:02Z."}, Likeness.SAME),
        ({"text": "Sent 2026-01-01T00:00:01Z."}, {"text": "Lost 2026-01-02T00:00:02Z."}, Likeness.OTHER),
        ({"at": "2026-01-01T00:00:01Z"}, {"at": "2026-01-02T00:01:00Z"}, Likeness.UNSURE),
        ({"at": "2026-01-01T00:00:01Z"}, {"at": "2026-01-02T09:00:00Z"}, Likeness.UNSURE),
        ({"order": ONE}, {"order": TWO}, Likeness.UNSURE),
        ({"order": ONE}, {"order": TOLD}, Likeness.OTHER),
        ({"order": "A-10001"}, {"order": "A-10002"}, Likeness.OTHER),
        ({"ref": "a3f9c1"}, {"ref": "507712"}, Likeness.UNSURE),
        ({"text": "Ticket T-K7Q2Z."}, {"text": "Ticket T-9XWMB."}, Likeness.UNSURE),
        ({"sku": "AB1201"}, {"sku": "AB1277"}, Likeness.OTHER),
        ({"amount": 12000}, {"amount": 47599}, Likeness.OTHER),
        ({"to": "alice"}, {"to": "bruno"}, Likeness.OTHER),
        ({"to": ["ann"]}, {"to": ["ann", "bob"]}, Likeness.OTHER),
    ],
)
def test_a_call_is_the_recorded_one_if_only_the_attempt_differs(old, new, expected):
    assert likeness(differences({"body": old}, {"body": new}), KNOWN) is expected


@pytest.mark.parametrize(
    ("rule", "call", "allowed"),
    [
        ("get Shop.test/orders/*", "GET https://shop.test:8443/orders/7?full=1", True),
        ("GET shop.test/orders/*", "DELETE https://shop.test/orders/7", False),
        ("GET shop.test/orders/*", "GET https://shop.test/orders/%2e%2e/refund", False),
        ("POST https://shop.test/mail", "POST https://shop.test/mail", True),
        ("POST shop.test/mail", "POST https://shop.test/mail/all", False),
        ("POST shop.test/mail", "POST https://shop.test.example/mail", False),
        ("POST shop.test:81/mail", "POST http://shop.test/mail", False),
        ("* [::1]:81", "PUT http://[::1]:81/a", True),
        ("* *", "CALL retape://boundary/pay", False),
        ("CALL p*", "CALL retape://boundary/pay", True),
        ("CALL *", "POST https://shop.test/pay", False),
    ],
)
def test_a_rule_allows_what_it_names_and_no_more(rule, call, allowed):
    request = Request.at(*call.split())
    assert AllowRule.read(rule).covers(request, "pay") is allowed
    assert AllowRule.read(rule_for(request, "pay")).covers(request, "pay") or "%2e" in call


@pytest.mark.parametrize("rule", ["", "shop.test/mail", "POST", "POST /mail", "POST shop.test:port/mail"])
def test_a_malformed_rule_shows_the_form(rule):
    with pytest.raises(InputError, match="METHOD host/path"):
        AllowRule.read(rule)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer&assertion=a", True),
        (b"Action=AssumeRole&RoleArn=r", True),
        (b"grant_type=authorization_code&code=c", False),
        (b"Action=CreateAccessKey", False),
    ],
)
def test_only_a_trade_of_credentials_is_a_token_exchange(body, expected):
    assert is_token_exchange(Request.at("POST", "https://login.test/", [], body)) is expected


@pytest.mark.parametrize(
    ("asked", "same"),
    [
        ("PUT a.test/mail/7f3a", True),
        ("PUT a.test/mail/drafts", False),
        ("PUT a.test/sms/7f3a", False),
        ("PUT b1", False),
    ],
)
def test_an_operation_is_the_same_under_another_id(asked, same):
    assert is_same_operation("PUT a.test/mail/b21c", asked) is same
