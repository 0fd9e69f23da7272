"""The defaults under which format 1 was recorded, which must never change."""

import base64
import functools
import json
import re

import pytest

from retape.redaction.placeholders import for_variable, is_placeholder, without_credentials
from retape.store.events import Request
from retape.store.metadata import Header
from support import secrets
from support.secrets import answered, answered_json, sent

TOKEN = "q7Lw02Zk9Xv4Rr81Tb"
redactor = functools.partial(secrets.redactor, parent=Header(format=1))


def request(redacting, url="https://api.test/", headers=()):
    return redacting.request(Request.at("GET", url, list(headers)))


@pytest.mark.parametrize(
    "name",
    ["Authorization", "x-api-key", "api-key", "X-Goog-Api-Key", "x-amz-security-token", "X-Auth-Token", "apikey"],
)
def test_a_credential_header_loses_its_value(name):
    assert request(redactor(), headers=[(name, TOKEN)]).headers == [(name, "RetapeSecret0001")]


@pytest.mark.parametrize(
    "name", ["Idempotency-Key", "Sec-WebSocket-Key", "x-next-page-token", "x-ratelimit-limit-tokens"]
)
def test_a_header_that_only_sounds_like_one_keeps_its_value(name):
    assert request(redactor(), headers=[(name, TOKEN)]).headers == [(name, TOKEN)]


def test_the_scheme_stays_and_the_token_is_a_secret_from_then_on():
    redacting = redactor()
    assert request(redacting, headers=[("authorization", f"Bearer {TOKEN}")]).headers[0][1] == "Bearer RetapeSecret0001"
    assert answered_json(redacting, {"error": f"bad key {TOKEN}."}) == {"error": "bad key RetapeSecret0001."}


def test_the_password_inside_basic_authentication_is_a_secret_too():
    redacting = redactor()
    request(redacting, headers=[("authorization", f"Basic {base64.b64encode(f'ann:{TOKEN}'.encode()).decode()}")])
    assert TOKEN not in redacting.text(f"curl -u ann:{TOKEN}")


def test_cookies_keep_their_names_and_attributes():
    redacting = redactor()
    assert redacting.headers([("Set-Cookie", f"sid={TOKEN}; Path=/; Max-Age=60")]) == [
        ("Set-Cookie", "sid=RetapeSecret1001; Path=/; Max-Age=60")
    ]
    assert request(redacting, headers=[("Cookie", f"lang=en-US; sid={TOKEN}")]).headers == [
        ("Cookie", "lang=RetapeSecret0001; sid=RetapeSecret1001")
    ]
    assert redacting.text("en-US") == "en-US"


@pytest.mark.parametrize("key", ["key", "api_key", "apiKey", "access_token", "token", "X-Amz-Signature", "sig"])
def test_a_credential_in_a_query_goes_and_the_rest_keeps_its_spelling(key):
    assert (
        request(redactor(), f"https://api.test/a?q=%7e+1&{key}={TOKEN}").target == f"/a?q=%7e+1&{key}=RetapeSecret0001"
    )


def test_an_oauth_exchange_leaves_no_credential():
    redacting = redactor()
    form = b"grant_type=authorization_code&code=c0de-c0de&client_id=app&client_secret=s3%2Fcr3t+x"
    assert sent(redacting, form, "application/x-www-form-urlencoded") == (
        b"grant_type=authorization_code&code=RetapeSecret0001&client_id=app&client_secret=RetapeSecret0002"
    )
    assert answered_json(redacting, {"access_token": TOKEN, "token_type": "bearer", "expires_in": 60}) == {
        "access_token": "RetapeSecret1001",
        "token_type": "bearer",
        "expires_in": 60,
    }


def test_a_signed_url_in_an_answer_loses_its_signature():
    url = f"https://files.test/a.pdf?X-Amz-Expires=60&X-Amz-Signature={'0f3a' * 16}"
    assert answered_json(redactor(), {"url": url})["url"].endswith("Expires=60&X-Amz-Signature=RetapeSecret1001")


def test_credentials_in_xml_go():
    xml = f"<Key>report.pdf</Key><SecretAccessKey>{TOKEN}</SecretAccessKey>".encode()
    assert answered(redactor(), [xml], "text/xml") == [xml.replace(TOKEN.encode(), b"RetapeSecret1001")]


def test_data_with_names_like_those_of_credentials_is_left_alone():
    document = {
        "max_tokens": 100,
        "page_token": TOKEN,
        "nextToken": TOKEN,
        "key": TOKEN,
        "token": "USDC",
        "signature": TOKEN,
        "pwd": "/srv/app",
        "schema": {"properties": {"password": {"type": "string"}}, "required": ["password"]},
        "logprobs": [{"token": "_function1", "logprob": -0.5}],
        "prompt": 'Put "api_key": "YOUR_API_KEY" in the file. See /docs?token=example and the task-list-of-the-day.',
    }
    assert sent(redactor(), document) == document
    assert (
        request(redactor(), "https://kv.test/?key=user:42&page_token=" + TOKEN).query
        == f"key=user:42&page_token={TOKEN}"
    )


@pytest.mark.parametrize(
    "key",
    [
        "sk-proj-" + "Ab3dE6gH9jK2mN5pQ8sT1vW4" * 2,
        "sk-ant-api03-" + "Ab3dE6gH9j_2mN5pQ8sT1vW4" * 3,
        "AIza" + "SyA3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3h",
        "AKIA" + "Q3EGH6JK2MN5PQ7S",
        "ghp_" + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hI6",
        "glpat-" + "Ab3dE6gH9jK2mN5pQ8sT",
        "xoxb-" + "1234567890-1234567890-Ab3dE6gH9jK2mN5pQ8sT1vW4",
        "sk_live_" + "Ab3dE6gH9jK2mN5pQ8sT1vW4",
        "hf_" + "AbCdEfGhIjKlMnOpQrStUvWxYzAbCdEfGh",
        "SG." + "Ab3dE6gH9jK2mN5pQ8sT1v" + "." + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hI6kL9nO2q",
        "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0." + "Ab3dE6gH9jK2mN5pQ8sT1vW4",
    ],
)
def test_a_key_of_a_known_shape_goes_from_a_prompt(key):
    before, placeholder, after = sent(redactor(), {"prompt": f"use\n{key} now"})["prompt"].split()
    assert (before, after) == ("use", "now")
    assert is_placeholder(placeholder.encode())


def test_a_private_key_and_a_password_in_a_url_go():
    pem = "-----BEGIN {0} KEY-----\n{1}\n-----END {0} KEY-----".format
    redacted = sent(redactor(), {"file": pem("PRIVATE", "MIIEvQIBADAN\nBgkqhkiG9w0B"), "db": "postgres://app:pw@db/x"})
    assert redacted == {"file": pem("PRIVATE", "RetapeSecret0001"), "db": "postgres://app:RetapeSecret0002@db/x"}


def test_the_placeholder_of_a_jwt_still_has_claims_to_read():
    token = answered_json(redactor(), {"id_token": f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{TOKEN}"})["id_token"]
    assert json.loads(base64.urlsafe_b64decode(token.split(".")[1])) == {"exp": 4102444800}
    assert without_credentials(token.encode()) == without_credentials(b"RetapeSecret0007")


@pytest.mark.parametrize(
    "name", ["OPENAI_API_KEY", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "PGPASSWORD", "SHOP_KEY"]
)
def test_a_secret_variable_is_a_secret_everywhere(name):
    redacting = redactor(**{name: TOKEN})
    assert redacting.variables == {name: for_variable(name, format_=1)}
    assert sent(redacting, {"prompt": f"key:{TOKEN}"}) == {"prompt": f"key:{for_variable(name, format_=1)}"}


def test_a_stock_password_gets_a_placeholder_but_stays_a_word():
    redacting = redactor(DB_PASSWORD="postgres", LLM_API_KEY="test")
    assert redacting.variables.keys() == {"DB_PASSWORD", "LLM_API_KEY"}
    assert sent(redacting, {"prompt": "test postgres"}) == {"prompt": "test postgres"}


def test_a_command_line_loses_even_short_secrets():
    command = [
        "run",
        "--api-key",
        "abc",
        "--password=pw1",
        "SHOP_TOKEN=t0k",
        "-H",
        "X-Api-Key: k3y",
        "--max-tokens",
        "9",
    ]
    assert re.sub(r"RetapeSecret\w{4}", "_", " ".join(redactor().command(command))) == (
        "run --api-key _ --password=_ SHOP_TOKEN=_ -H X-Api-Key: _ --max-tokens 9"
    )
