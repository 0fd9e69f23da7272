import datetime
import ipaddress
import itertools
import json
import uuid

import pytest

from retape.errors import SettingsError
from retape.redaction.detectors import kind_of
from retape.redaction.markers import is_marker
from retape.store.events import Request
from support.secrets import answered, answered_json, redactor, sent

VALUES = {
    "email": ["ann.lee+shop@mail.test", "zoë@bücher.example"],
    "phone": ["+44 20 7946 0958", "(202) 555-0143", "202-555-0143", "030 1234 5678"],
    "card": ["4242 4242 4242 4242", "5555555555554444", "3782-822463-10005"],
    "iban": ["DE89 3704 0044 0532 0130 00", "GB82WEST12345698765432"],
    "ip": ["203.0.113.7", "2001:db8:85a3::8a2e:370:7334"],
}


@pytest.mark.parametrize(("detect", "value"), [(kind, value) for kind, values in VALUES.items() for value in values])
def test_a_detected_value_becomes_a_marker_of_the_same_kind(detect, value):
    redacting = redactor({"detect": detect})
    text = sent(redacting, {"text": f"see\n{value}, OK"})["text"]
    marker = text.removeprefix("see\n").removesuffix(", OK")
    assert is_marker(marker) and kind_of(marker) == detect
    assert sent(redacting, {"text": text}) == {"text": text}


def test_ordinary_numbers_are_not_personal_data():
    text = "2026-12-25 12:30:45, 1798185600000, 0.4242424242424242, 4242424242424241, v1.2.3, std::map, 127.0.0.1, @a.b"
    assert sent(redactor(*[{"detect": kind} for kind in VALUES]), {"text": text}) == {"text": text}


def test_one_value_keeps_one_marker_and_another_gets_another():
    redacting = redactor({"detect": "email"})
    first, second = answered_json(redacting, ["ann@a.test", "bob@b.test"])
    assert first != second
    assert sent(redacting, {"to": "Bob@b.test", "cc": "ann@a.test"}) == {"to": second, "cc": first}
    assert redacting.request(Request.at("GET", "https://a.test/u?to=bob%40b.test")).query == f"to={second}".replace(
        "@", "%40"
    )


def test_a_marker_for_a_field_keeps_the_type_that_the_agent_parses():
    values = {"id": str(uuid.uuid4()), "born": "1990-02-03", "ip": "203.0.113.7", "age": 36, "name": "Ann", "ok": True}
    user = answered_json(redactor({"json": "user"}), {"user": values})["user"]
    assert uuid.UUID(user["id"]) and datetime.date.fromisoformat(user["born"]) and ipaddress.ip_address(user["ip"])
    assert type(user["age"]) is int and user["ok"] is True
    assert [name for name in values if user[name] == values[name]] == ["ok"]


def test_a_field_s_value_is_followed_into_later_prompts():
    redacting = redactor({"json": "customer.name"})
    name = answered_json(redacting, {"customer": {"name": "Ann Lee"}})["customer"]["name"]
    assert sent(redacting, {"prompt": "Write to Ann Lee, not Ann Leeds"}) == {
        "prompt": f"Write to {name}, not Ann Leeds"
    }


@pytest.mark.parametrize("path", ["..ssn", "calls[*].arguments.ssn", "ssn"])
def test_a_path_goes_on_into_json_that_a_string_holds(path):
    document = {"calls": [{"arguments": json.dumps({"ssn": "078-05-1120", "n": 1})}]}
    arguments = sent(redactor({"json": path, "action": "mask"}), document)["calls"][0]["arguments"]
    assert json.loads(arguments) == {"ssn": "****", "n": 1}


@pytest.mark.parametrize("rule", [{"json": "..to"}, {"detect": "email"}, {"pattern": r"\w+@a\.test"}])
def test_rules_reach_tool_arguments_that_come_in_deltas(rule):
    pieces = ["".join(piece) for piece in itertools.batched('{"to": "ann@a.test", "n": 1}', 3)]
    stream = [f"data: {json.dumps({'delta': {'arguments': piece}})}\n\n".encode() for piece in pieces]
    chunks = answered(redactor(rule), stream, "text/event-stream")
    arguments = "".join(json.loads(chunk[6:])["delta"]["arguments"] for chunk in chunks)
    assert json.loads(arguments) == {"to": "person-200001@example.com", "n": 1}


@pytest.mark.parametrize("gone", [names for size in (1, 2, 3) for names in itertools.combinations("abc", size)])
@pytest.mark.parametrize("indent", [None, 2])
def test_removing_any_members_leaves_valid_json(gone, indent):
    document = {"a": "one", "b": {"x": [1, 2]}, "c": 3.5}
    redacting = redactor(*[{"json": f"top.{name}", "action": "remove"} for name in gone])
    redacted = json.loads(sent(redacting, json.dumps({"top": document}, indent=indent).encode()))
    assert redacted == {"top": {name: value for name, value in document.items() if name not in gone}}


@pytest.mark.parametrize(
    ("action", "headers", "query"),
    [
        ("remove", [], "a=1"),
        ("mask", [("X-User", "****")], "a=1&user=%2A%2A%2A%2A"),
        ("marker", [("X-User", "redacted-100002")], "a=1&user=redacted-100001"),
    ],
)
def test_headers_and_query_keys_take_each_action(action, headers, query):
    redacting = redactor({"header": "x-user", "action": action}, {"query": "user", "action": action})
    redacted = redacting.request(Request.at("GET", "https://a.test/?a=1&user=ann", [("X-User", "bob")]))
    assert (redacted.headers, redacted.query) == (headers, query)


def test_a_pattern_s_group_narrows_what_goes():
    assert sent(redactor({"pattern": r"account (\w+)", "action": "mask"}), {"a": "é account AB12 x"}) == {
        "a": "é account **** x"
    }


def test_rules_leave_binary_bodies_alone():
    image = b"\x89PNG\0\0 a@b.cd \xff"
    assert answered(redactor({"detect": "email"}), [image], "image/png") == [image]


@pytest.mark.parametrize(
    ("rule", "words"),
    [({"action": "mask"}, "chooses nothing"), ({"detect": "ssn"}, "Use one of"), ({"pattern": "a*"}, "empty text")],
)
def test_a_bad_rule_says_what_is_wrong(rule, words):
    with pytest.raises(SettingsError, match=words):
        redactor(rule)
