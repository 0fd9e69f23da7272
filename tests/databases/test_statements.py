"""What a statement is taken to do, and what of its connection's past is compared with it."""

import pytest

from retape.proxy.protocols.postgres.context import FAILED, IDLE, OPEN, Context
from retape.proxy.protocols.postgres.sql import read_sql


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
