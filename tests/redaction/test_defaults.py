import base64
import json
import re

import pytest

from retape.redaction.placeholders import for_variable, is_placeholder, is_safe_variable, without_credentials
from retape.redaction.redactor import Redactor
from retape.store.events import Message, MessageType, Request, Sender
from support import corpus
from support.secrets import answered, answered_json, redactor, sent

TOKEN = "q7Lw02Zk9Xv4Rr81Tb"


def request(redacting, url="https://api.test/", headers=()):
    return redacting.request(Request.at("GET", url, list(headers)))


@pytest.mark.parametrize(
    "name",
    ["Authorization", "x-api-key", "api-key", "X-Goog-Api-Key", "x-amz-security-token", "X-Auth-Token", "apikey"],
)
def test_a_credential_header_loses_its_value(name):
    assert request(redactor(), headers=[(name, TOKEN)]).headers == [(name, "RetapeSecretC00010")]


@pytest.mark.parametrize(
    "name", ["Idempotency-Key", "Sec-WebSocket-Key", "x-next-page-token", "x-ratelimit-limit-tokens"]
)
def test_a_header_that_only_sounds_like_one_keeps_its_value(name):
    assert request(redactor(), headers=[(name, TOKEN)]).headers == [(name, TOKEN)]


def test_the_scheme_stays_and_the_token_is_a_secret_from_then_on():
    redacting = redactor()
    assert (
        request(redacting, headers=[("authorization", f"Bearer {TOKEN}")]).headers[0][1] == "Bearer RetapeSecretC00010"
    )
    assert answered_json(redacting, {"error": f"bad key {TOKEN}."}) == {"error": "bad key RetapeSecretC00010."}


def test_the_password_inside_basic_authentication_is_a_secret_too():
    redacting = redactor()
    request(redacting, headers=[("authorization", f"Basic {base64.b64encode(f'ann:{TOKEN}'.encode()).decode()}")])
    assert TOKEN not in redacting.text(f"curl -u ann:{TOKEN}")


def test_cookies_keep_their_names_and_attributes():
    redacting = redactor()
    assert redacting.headers([("Set-Cookie", f"sid={TOKEN}; Path=/; Max-Age=60")]) == [
        ("Set-Cookie", "sid=RetapeSecretA00020; Path=/; Max-Age=60")
    ]
    assert request(redacting, headers=[("Cookie", f"lang=en-US; sid={TOKEN}")]).headers == [
        ("Cookie", "lang=en-US; sid=RetapeSecretA00020")
    ]
    assert redacting.text("en-US") == "en-US"


@pytest.mark.parametrize("key", ["key", "api_key", "apiKey", "access_token", "token", "X-Amz-Signature", "sig"])
def test_a_credential_in_a_query_goes_and_the_rest_keeps_its_spelling(key):
    rest, _, value = request(redactor(), f"https://api.test/a?q=%7e+1&{key}={TOKEN}").target.rpartition("=")
    assert rest == f"/a?q=%7e+1&{key}" and is_placeholder(value.encode())


def test_an_oauth_exchange_leaves_no_credential():
    redacting = redactor()
    form = b"grant_type=authorization_code&code=c0de-c0de&client_id=app&client_secret=s3%2Fcr3t+x"
    assert sent(redacting, form, "application/x-www-form-urlencoded") == (
        b"grant_type=authorization_code&code=RtpC0001x&client_id=app&client_secret=RtpC0002x"
    )
    assert answered_json(redacting, {"access_token": TOKEN, "token_type": "bearer", "expires_in": 60}) == {
        "access_token": "RetapeSecretA00010",
        "token_type": "bearer",
        "expires_in": 60,
    }


def test_a_signed_url_in_an_answer_loses_its_signature():
    url = f"https://files.test/a.pdf?X-Amz-Expires=60&X-Amz-Signature={'0f3a' * 16}"
    assert answered_json(redactor(), {"url": url})["url"].endswith(f"Signature={'7e7a9e5ea0000001':0<64}")


def test_credentials_in_xml_go():
    xml = f"<Key>report.pdf</Key><SecretAccessKey>{TOKEN}</SecretAccessKey>".encode()
    assert answered(redactor(), [xml], "text/xml") == [xml.replace(TOKEN.encode(), b"RetapeSecretA00010")]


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


def test_a_private_key_keeps_its_lines():
    pem = "-----BEGIN PRIVATE KEY-----\n{}\n{}\n-----END PRIVATE KEY-----".format
    redacted = answered_json(redactor(), {"private_key": pem("MIIEvQIBADAN", "Bgkqhk==")})
    assert redacted == {"private_key": pem("RtpA0001xxxx", "RtpA0003")}


def jwt(claims, signature=TOKEN):
    return (
        f"eyJhbGciOiJIUzI1NiJ9.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().strip('=')}.{signature}"
    )


def test_a_jwt_keeps_its_claims_subject_to_the_rules_and_loses_its_signature():
    claims = {"sub": "7", "email": "ann@a.test"}
    assert answered_json(redactor(), {"id_token": jwt(claims)})["id_token"] == jwt(claims, "RetapeSecretA0001Z")
    redacting = redactor({"detect": "email"})
    token = answered_json(redacting, {"id_token": jwt(claims)})["id_token"]
    assert token == jwt(claims | {"email": "person-200001@example.com"}, "RetapeSecretA0001Z")
    assert sent(redacting, {"note": jwt(claims)}) == sent(redacting, {"note": token}) == {"note": token}
    variable = redactor({"detect": "email"}, A_TOKEN=jwt(claims)).variables["A_TOKEN"]
    assert b"ann@" not in base64.urlsafe_b64decode(variable.split(".")[1] + "==") and is_safe_variable(
        "A_TOKEN", variable
    )


def test_the_claims_of_a_jwt_that_the_agent_signs_do_not_count():
    one, other = (sent(redactor(), f"assertion={jwt({'iat': n})}".encode(), "text/plain") for n in (1, 2))
    assert one != other and without_credentials(one) == without_credentials(other)


@pytest.mark.parametrize(
    ("secret", "shape"),
    [
        ("hf_" + TOKEN * 2, r"hf_\w+"),
        ("sk-ant-oat01-" + TOKEN * 2, r"sk-ant-oat01-\w+"),
        ("acme_live_" + TOKEN, r"acme_live_\w+"),
        ("0f3a91c47be25d68" * 2, "[0-9a-f]+"),
        ("3f2b8c1e-7a4d-4e9f-b6c5-1d0e9a8b7c6f", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
        (base64.b64encode(bytes(range(90, 122))).decode(), r"\w{43}="),
        ("hunter22", r"\w+"),
    ],
)
def test_a_placeholder_keeps_the_prefix_length_and_alphabet(secret, shape):
    for new in (redactor(A_KEY=secret).variables["A_KEY"], answered_json(redactor(), {"api_key": secret})["api_key"]):
        assert re.fullmatch(shape, new) and len(new) == len(secret) and new[-8:] != secret[-8:]
        assert is_placeholder(new.encode()) and sent(redactor(), {"api_key": new}) == {"api_key": new}


def test_a_number_stays_a_number_and_a_short_password_short():
    assert answered_json(redactor(), {"passcode": 482913, "password": "pw-12"}) == {
        "passcode": 970001,
        "password": "Rq003",
    }


def test_nothing_of_a_password_but_its_length_is_kept_without_the_machines_key():
    def kept(password, key):
        redacting = Redactor((), {}, key=lambda: key)
        return sent(redacting, {"password": f"a-{password}", "text": f"DB_PASSWORD={password}"})

    here, elsewhere, other = kept("my-cat-1984", b"1"), kept("my-cat-1984", b"2"), kept("my-dog-1984", b"1")
    assert here["password"] == other["password"] == "RtpC0001xxxxx"
    assert len({each["text"] for each in (here, elsewhere, other)}) == 3
    assert re.fullmatch("DB_PASSWORD=RtpG....xxx", here["text"])


@pytest.mark.parametrize(
    "name", ["OPENAI_API_KEY", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "PGPASSWORD", "SHOP_KEY"]
)
def test_a_secret_variable_is_a_secret_everywhere(name):
    redacting = redactor(**{name: TOKEN})
    assert redacting.variables == {name: for_variable(name, TOKEN.encode())}
    assert sent(redacting, {"prompt": f"key:{TOKEN}"}) == {"prompt": f"key:{redacting.variables[name]}"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("USE_TOKEN", "1"),
        ("HAS_SECRET", "true"),
        ("MAX_TOKENS", "4096-or-so"),
        ("TOKEN_URL", "https://login.test/token"),
        ("SORT_KEY", "created_at"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/app/account.json"),
        ("SSH_AUTH_SOCK", "/tmp/agent.1"),
        ("PWD", "/srv/Application"),
    ],
)
def test_a_variable_that_holds_no_secret_is_left_alone(name, value):
    redacting = redactor(**{name: value})
    assert redacting.variables == {}
    assert sent(redacting, {"text": value}) == {"text": value}


def test_a_stock_password_gets_a_placeholder_but_stays_a_word():
    redacting = redactor(DB_PASSWORD="postgres", LLM_API_KEY="test")
    assert redacting.variables.keys() == {"DB_PASSWORD", "LLM_API_KEY"}
    assert sent(redacting, {"prompt": "test postgres"}) == {"prompt": "test postgres"}


def test_settings_can_add_and_excuse_variables():
    redacting = Redactor((), {"ODD": TOKEN, "A_KEY": "b" + TOKEN}, secret_variables=["ODD"], plain_variables=["A_KEY"])
    assert list(redacting.variables) == ["ODD"]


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
    assert re.sub(r"RtpC\w{4}", "_", " ".join(redactor().command(command))) == (
        "run --api-key _ --password=_ SHOP_TOKEN=_ -H X-Api-Key: _ --max-tokens 9"
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LD_PRELOAD", "RetapeSecretV001"),
        ("PATH", "RetapeSecretV001"),
        ("BASH_ENV", "RetapeSecretV001"),
        ("A_KEY", "$(id)"),
    ],
)
def test_a_cassette_cannot_steer_the_replayed_command_with_variables(name, value):
    assert not is_safe_variable(name, value)
    assert is_safe_variable("A_KEY", "RetapeSecretV001")


@pytest.mark.slow
def test_of_the_real_traffic_only_one_tool_argument_named_password_changes():
    changed = []
    for run in corpus.http_runs():
        redacting = redactor()
        for exchange in run.exchanges:
            asked, answer = redacting.request(exchange.request()), redacting.response(exchange.response())
            assert asked.target == exchange.request().target
            assert answer.body == exchange.response().body
            if asked.body.read() != exchange.request_body:
                changed.append(run.name)
                original = re.sub(rb'(?<="password": ")\w+', b"RetapeSecret0000", exchange.request_body)
                assert without_credentials(asked.body.read()) == original
    assert len(changed) == 1


def test_no_real_conversation_changes():
    for run in corpus.websocket_runs():
        conversation = redactor().conversation()
        messages = [Message(Sender(each.sender), MessageType.TEXT, each.text.encode()) for each in run.messages]
        assert [each for message in messages for each in conversation.feed(message)] + conversation.finish() == messages


def test_a_key_that_begins_with_a_slash_is_not_taken_for_a_path():
    variables = {
        "AWS_SECRET_ACCESS_KEY": "/JalrXUtnFEMI/K7MDENG/bPxRfiCYq3Lm0Zt7Ab",
        "SIGNING_KEY": "/Users/ada/keys/id",
    }
    assert list(redactor(**variables).variables) == ["AWS_SECRET_ACCESS_KEY"]


@pytest.mark.parametrize("text", ["DB_PASSWORD=cat-1984\n", 'DB_PASSWORD="cat-1984"', '{"a": "DB_PASSWORD=cat-1984"}'])
def test_a_file_is_redacted_as_it_is_when_the_agent_sends_it(text):
    kept = redactor().file(text.encode()).decode()
    assert re.sub("RtpG....", "cat-1984", kept) == text != kept
    assert sent(redactor(), {"text": text}) == {"text": kept}
