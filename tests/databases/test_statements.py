"""What a statement is taken to do, and what of its connection's past is compared with it."""

import pytest

from retape.proxy.protocols.foreign import foreign_protocol
from retape.proxy.protocols.postgres.context import FAILED, IDLE, OPEN, Context
from retape.proxy.protocols.postgres.credentials import named_literals, named_parameters
from retape.proxy.protocols.postgres.sql import read_sql
from retape.store.events import Origin, Request


@pytest.mark.parametrize(
    ("text", "verb", "table", "writes"),
    [
        ('/* DELETE FROM a; */ select * from "Orders" for update', "SELECT", "orders", False),
        ("SELECT 'x; DELETE FROM a', $q$; DROP TABLE b$q$, E'\\'; DELETE FROM c'", "SELECT", "", False),
        ("INSERT INTO shop.refunds VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 2", "INSERT", "shop.refunds", True),
        ("WITH gone AS (DELETE FROM a RETURNING *) INSERT INTO b TABLE gone", "DELETE", "a", True),
        ("BEGIN; SELECT 1 FROM a; DELETE FROM b; COMMIT", "DELETE", "b", True),
        ("EXPLAIN ANALYZE UPDATE a SET n = 1", "UPDATE", "a", True),
        ("EXPLAIN UPDATE a SET n = 1", "EXPLAIN", "a", False),
        ("CREATE TABLE IF NOT EXISTS a (b int REFERENCES c ON DELETE CASCADE)", "CREATE", "a", True),
    ],
)
def test_a_statement_is_named_by_its_gravest_verb(text, verb, table, writes):
    assert read_sql(text)[:4] == (verb, table, writes, False)


@pytest.mark.parametrize(
    ("setup", "step"),
    [
        ("SELECT 1", "SELECT 1 FROM orders"),
        ("select pg_catalog.version()", "select pay()"),
        ("SELECT oid FROM pg_type WHERE typname = 'a'", "SELECT pay(1) FROM orders WHERE note = 'pg_type'"),
        ("SET search_path = a", "SET LOCAL search_path = a"),
        ("SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;", "RESET ALL; DELETE FROM a"),
    ],
)
def test_only_a_driver_s_own_statements_are_optional(setup, step):
    assert read_sql(setup).setup and not read_sql(step).setup


def steps(*statements, context=None):
    """The requests that a replay would require."""
    context, found = context or Context(), []
    for text in statements:
        plan = context.plan(read_sql(text), text.encode())
        found += [] if plan.setup else [plan.request]
        context.failed() if "fail" in text else context.completed(text.split()[0])
    return found


WRITE = "DELETE FROM a"


def test_empty_transactions_health_checks_and_savepoint_names_do_not_count():
    plain = steps("BEGIN", "SAVEPOINT a_1", WRITE, "ROLLBACK TO a_1", "COMMIT")
    ping = ("SET application_name = x", "BEGIN", "SELECT 1", "ROLLBACK")
    assert steps(*ping, "BEGIN", 'SAVEPOINT "b_9"', WRITE, 'ROLLBACK TO SAVEPOINT "b_9"', "COMMIT") == plain


@pytest.mark.parametrize(
    "changed",
    [
        ("BEGIN", WRITE, "COMMIT"),
        ("SET ROLE b", "BEGIN", WRITE, "COMMIT"),
        ("SET ROLE a", "RESET ALL", "BEGIN", WRITE, "COMMIT"),
        ("SET ROLE a", WRITE, "COMMIT"),
        ("SET ROLE a", "BEGIN READ ONLY", WRITE, "COMMIT"),
        ("SET ROLE a", "BEGIN", WRITE, "ROLLBACK"),
        ("SET ROLE a", "BEGIN", WRITE),
    ],
)
def test_a_changed_setting_or_transaction_changes_the_steps(changed):
    assert steps(*changed) != steps("SET ROLE a", "BEGIN", WRITE, "COMMIT")


def test_the_transaction_s_status_follows_from_the_answers():
    context = Context()
    story = [("BEGIN", OPEN), ("SAVEPOINT s", OPEN), ("SELECT fail()", FAILED), ("ROLLBACK TO s", OPEN)]
    for text, status in [*story, ("COMMIT AND CHAIN", OPEN), ("COMMIT -- fail", IDLE), ("SELECT fail()", IDLE)]:
        steps(text, context=context)
        assert context.status == status, text


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('INSERT INTO u ("name", "password") VALUES (lower($1), $2::text)', ["a", {"password": "b"}]),
        (
            "INSERT INTO u (n, api_key) VALUES (f(1, 2), $1), (3, $2) RETURNING (a)",
            [{"api_key": "a"}, {"api_key": "b"}],
        ),
        ("UPDATE u SET password = crypt($2, gen_salt('bf')) WHERE u.name = $1", ["a", {"password": "b"}]),
        ("SELECT 'password = $1' FROM u /* password = $2 */ WHERE key = $1 AND token = $9", ["a", "b"]),
    ],
)
def test_a_parameter_takes_the_name_of_a_column_that_may_hold_a_secret(text, named):
    assert named_parameters(text.encode(), ["a", "b"]) == named


def test_so_does_a_string_in_the_text():
    assert named_literals(b"INSERT INTO u (name, pwd) VALUES ('a, b', 'it''s')") == [{"pwd": "it''s"}]
    assert named_literals(b"ALTER ROLE a PASSWORD E'b' VALID UNTIL 'c'") == [{"password": "b"}]


def test_the_thread_in_a_django_cursor_s_name_does_not_count_but_its_number_does():
    first, again, second = (f'FETCH 9 FROM "_django_curs_{name}"' for name in ("14_sync_1", "15_77_1", "14_sync_2"))
    assert steps(first) == steps(again) != steps(second)


@pytest.mark.parametrize(
    ("origin", "target"),
    [
        (("postgres", "::1", 5432), "/shop/a?setup"),
        (("postgres", "/run/My db/.s.PGSQL.5432", 0), "/shop/a"),
        (("redis", "/run/7/redis.sock", 0), "/0?setup"),
        (("smtp", "@mail", 0), "/"),
    ],
)
def test_a_command_s_url_is_read_back_as_it_was_written(origin, target):
    url = Request("GET", Origin(*origin), target).url
    assert (Request.at("GET", url).origin, Request.at("GET", url).target) == (origin, target)


@pytest.mark.parametrize(
    ("port", "opening", "name"),
    [
        (1, b"J\0\0\0\n8.0.36\0", "MySQL"),
        (1, b":\1\0\0\1\0\0\0\0\0\0\0\xdd\7\0\0", "MongoDB"),
        (3306, b"SSH-2.0-OpenSSH", "SSH"),
        (5672, b"", "AMQP"),
        (1, b"hello", None),
    ],
)
def test_another_protocol_is_named_by_its_first_bytes_or_its_port(port, opening, name):
    assert foreign_protocol(port, opening) == name
