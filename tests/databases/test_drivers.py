"""Real drivers against real servers, through the command."""

import base64
import json
import subprocess

import pytest

from support.databases import PASSWORD

pytestmark = pytest.mark.slow

# Not a name that redaction takes for a secret's: the password must stay out of the cassette without its help.
LOGIN = {"DB_PW": PASSWORD}


def kept_text(events):
    return b"".join(
        repr(each.request.headers).encode() + each.request.body.read() + each.response.body.read() for each in events
    )


@pytest.mark.parametrize(
    ("name", "server", "variables", "operation", "path"),
    [
        ("psycopg", "postgres", {}, "INSERT", "parameters[0]"),
        ("psycopg2", "postgres", {"PGUSER": "old", "PGSSLMODE": "disable"}, "INSERT", "sql"),
        ("asyncpg", "postgres", {}, "INSERT", "parameters[0]"),
        ("sqlalchemy", "postgres", {"PGSSLMODE": "require"}, "INSERT", "parameters[0]"),
        ("pg", "postgres", {}, "INSERT", "parameters[0]"),
        ("redis", "redis", {}, "INCRBY", "arguments[1]"),
        ("redis", "redis", {"RESP": "3", "REDIS_TLS": "1"}, "INCRBY", "arguments[1]"),
        ("ioredis", "redis", {}, "INCRBY", "arguments[1]"),
        ("smtplib", "smtp", {}, "SEND", "parts[0].text"),
        ("smtplib", "smtps", {"SMTP_TLS": "1"}, "SEND", "parts[0].text"),
        ("nodemailer", "smtp", {}, "SEND", "parts[0].parts[0].text"),
    ],
)
def test_a_driver_replays_with_no_server_or_password_and_diverges_on_a_changed_value(
    retape, driver, request, name, server, variables, operation, path
):
    server, agent = request.getfixturevalue(server), driver(name)
    env = server.environ | variables
    recorded = retape.record(agent, env=env | LOGIN)
    assert "unrecorded" not in recorded.stderr
    kept = kept_text(retape.events())
    assert PASSWORD.encode() not in kept and base64.b64encode(PASSWORD.encode())[:12] not in kept
    with server.down():
        assert retape.replay(agent, env=env | {"POOL": "3"}).stdout == recorded.stdout
        changed = retape.replay(agent, env=env | LOGIN | {"AMOUNT": "41"}, expect=123)
    first = changed.report["firstDivergence"]
    assert (first["kind"], first["operation"].split()[0], first["reason"]) == ("tool", operation, "changed")
    [difference] = first["differences"]
    assert difference["path"].endswith(path) and "41" in json.dumps(difference["received"])
    assert "Retape: replay diverged" in changed.stderr  # in the driver's own exception


@pytest.mark.parametrize("name", ["asyncpg", "sqlalchemy"])
def test_a_pool_may_open_fewer_connections(retape, driver, postgres, name):
    recorded = retape.record(driver(name), env=postgres.environ | LOGIN | {"POOL": "3"})
    assert retape.replay(driver(name), env=postgres.environ).stdout == recorded.stdout


def test_a_driver_sees_through_the_recorder_what_it_sees_without_it(retape, driver, postgres):
    env, agent = postgres.environ | LOGIN, driver("psycopg")
    postgres.sql("DROP TABLE IF EXISTS refunds")
    direct = subprocess.check_output(agent, env=retape.environ | env, text=True)
    assert retape.record(agent, env=env).stdout == direct


def test_a_mail_arrives_whole_and_a_changed_recipient_is_named(retape, driver, smtp):
    retape.record(driver("smtplib"), env=smtp.environ | LOGIN)
    assert smtp.mails[-1].rcpt_tos == ["ada@example.com"] and b"\r\n.\r\n.dots\r\n" in smtp.mails[-1].content
    count = len(smtp.mails)
    changed = retape.replay(
        driver("smtplib"), env=smtp.environ | {"TO": "eve@example.com, nobody@example.com"}, expect=123
    )
    found = {each["path"]: each["received"] for each in changed.report["firstDivergence"]["differences"]}
    assert found["body.to[0]"] == "eve@example.com" and len(smtp.mails) == count


def test_unix_sockets_are_recorded_too(retape, driver, postgres, redis):
    for server, name, env in (
        (postgres, "psycopg2", postgres.environ | {"PGHOST": str(postgres.folder)}),
        (redis, "redis", redis.environ | {"REDIS_SOCKET": str(redis.socket)}),
    ):
        recorded = retape.record(driver(name), env=env | LOGIN, tape=f"{name}.tape")
        with server.down():
            replayed = retape.replay(driver(name), env=env, tape=f"{name}.tape")
        assert replayed.stdout == recorded.stdout and replayed.report["matched"] > 5


def test_langgraph_with_its_checkpointer_replays_with_no_rules(retape, driver, postgres):
    postgres.sql(
        "CREATE EXTENSION cube; CREATE TABLE documents (title text, embedding cube);"
        "INSERT INTO documents VALUES ('Refunds', '(0.2, 0.4)'), ('Postage', '(0.9, 0.9)')"
    )
    agent, env = driver("langgraph"), postgres.environ | {"LANGSMITH_TRACING": "false"}
    recorded = retape.record(agent, env=env | LOGIN)
    assert "See: Refunds" in recorded.stdout
    with postgres.down():
        assert retape.replay(agent, env=env).stdout == recorded.stdout
        changed = retape.replay(agent, env=env | {"AMOUNT": "41"}, expect=123)
    assert changed.report["firstDivergence"]["operation"].endswith("/documents")
