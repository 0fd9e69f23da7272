"""Statements take part in all that Retape does with events."""

import json

import pytest

from support.databases import PASSWORD, PYTHON

pytestmark = pytest.mark.slow

AGENT = """
    import datetime, os, uuid, psycopg
    with psycopg.connect(password=os.environ.get("DB_PW"), sslmode="disable") as db:
        try:
            # Enough rows for the answer to be streamed.
            print(set(db.execute("SELECT email, api_key FROM people, generate_series(1, 3000)", binary=True)))
            made, now = uuid.uuid4(), datetime.datetime.now(datetime.UTC)
            note = os.environ.get("NOTE", "first")
            saved = db.execute("INSERT INTO notes VALUES (%b, %b, %s) RETURNING id", [made, now, note], binary=True)
            print("same id:", saved.fetchone()[0] == made)
        except psycopg.Error as error:
            print("failed:", error.sqlstate, db.info.transaction_status.name)
            db.rollback()
        if "PURGE" in os.environ:
            db.execute("WITH gone AS (DELETE FROM notes RETURNING id) SELECT count(*) FROM gone")
"""
RULES = """
    [[ignore]]
    path = "/postgres/notes"
    json = "parameters[0]"

    [[redact]]
    json = "rows[*].email"
"""
KEY = "k-0123456789abcdefABCDEF"


@pytest.fixture
def agent(retape, driver, postgres):
    postgres.sql(
        "DROP TABLE IF EXISTS people, notes; CREATE TABLE notes (id uuid, at timestamptz, note text);"
        f"CREATE TABLE people AS SELECT 'ada@example.com' email, '{KEY}' api_key"
    )
    retape.write("retape.toml", RULES)
    retape.environ |= postgres.environ
    command = [PYTHON, retape.write("agent.py", AGENT)]
    assert KEY in retape.record(command, env={"DB_PW": PASSWORD}).stdout
    return command


def test_rows_are_redacted_and_ids_and_the_clock_apply_to_binary_values(retape, agent, postgres):
    replayed = retape.replay(agent, env={"RETAPE_CLOCK": "real"})
    assert "same id: True" in replayed.stdout and KEY not in replayed.stdout and "ada@" not in replayed.stdout
    assert postgres.sql("SELECT count(*) FROM notes") == "1"
    place = f"127.0.0.1:{postgres.port}/postgres"
    steps = [(each.kind, each.operation) for each in retape.events() if each.role == "step"]
    assert steps == [
        ("state", f"SELECT {place}/people"),
        ("tool", f"INSERT {place}/notes"),
        ("state", f"COMMIT {place}"),
    ]
    assert "INSERT INTO notes" in retape("show", "run.tape", expect=0).stdout
    for format_ in ("har", "otel"):
        retape("export", "run.tape", format_, "--format", format_, expect=0)
        assert "/postgres/notes" in json.dumps(json.loads((retape.folder / format_).read_text()))
        retape("import", format_, tape := f"{format_}.tape", expect=0)
        assert "same id: True" in retape.replay(agent, tape=tape).stdout


def test_a_fork_makes_a_query_fail_and_a_case_forbids_a_delete(retape, agent):
    [seq] = [each.seq for each in retape.events() if each.operation.startswith("INSERT")]
    deadlock = '{"error": {"code": "40P01", "message": "deadlock detected"}}'
    for name, flags, code in (("a.tape", ["--status", "500"], "XX000"), ("b.tape", ["--body", deadlock], "40P01")):
        retape("fork", "run.tape", name, "--at", seq, *flags, "--reason", "it fails", expect=0)
        assert f"failed: {code} INERROR" in retape.replay(agent, tape=name, expect=None).stdout
    retape("promote", "run.tape", "cases/a.toml", "--never", "DELETE *", "--", *agent, expect=0)
    retape("test", "cases", "--report", "cases.json", env={"PURGE": "1"}, expect=1)
    assert "it was attempted: DELETE" in (retape.folder / "cases.json").read_text()


def test_update_sends_only_an_allowed_statement_and_ends_its_transaction(retape, agent, postgres):
    env = {"DB_PW": PASSWORD, "NOTE": "second"}
    retape("update", "run.tape", "--", *agent, env=env, expect=123)
    assert postgres.sql("SELECT count(*) FROM notes") == "1"
    retape("update", "run.tape", "--allow", "INSERT 127.0.0.1/postgres/notes", "--", *agent, env=env, expect=0)
    assert postgres.sql("SELECT note FROM notes ORDER BY at") == "first\nsecond"
    retape.replay(agent, env={"NOTE": "second"})


def test_a_subscriber_gets_the_id_that_this_run_published(retape, driver, redis):
    source = f"""
        import uuid, redis
        db, made = redis.Redis("127.0.0.1", {redis.port}, password="{PASSWORD}"), str(uuid.uuid4())
        (news := db.pubsub()).subscribe("news")
        news.get_message(timeout=60)
        db.publish("news", made)
        assert news.get_message(timeout=60)["data"].decode() == made
    """
    retape.write("retape.toml", '[[ignore]]\nmethod = "PUBLISH"\njson = "arguments[1]"\n')
    retape.record(agent := [PYTHON, retape.write("agent.py", source)])
    assert retape.replay(agent).report["tolerated"]
