"""A driver written in C, in a marked test."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.databases import PASSWORD, PYTHON

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("driver")
def test_postgres_on_this_machine_is_named_unless_the_marker_asks_to_record_it(retape, postgres):
    (drivers,) = Path(PYTHON).parents[1].glob("lib/*/site-packages")
    postgres.sql("CREATE TABLE refunds (way text)")
    retape.write(
        "test_refund.py",
        f"""
        import os, sys, pytest
        sys.path.append("{drivers}")
        import psycopg2

        def refund(way, host):
            connection = psycopg2.connect(host=host, password=os.environ.get("DB_PW"))
            with connection, connection.cursor() as cursor:
                cursor.execute("INSERT INTO refunds VALUES (%s)", [way])
            connection.close()

        HOSTS = pytest.mark.parametrize("host", ["127.0.0.1", "{postgres.folder}"], ids=["tcp", "unix"])

        @HOSTS
        @pytest.mark.retape
        def test_left_alone(host):
            refund("live", host)

        @HOSTS
        @pytest.mark.retape(record_databases=True)
        def test_recorded(host):
            refund("recorded", host)
        """,
    )

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "retape.pytest_plugin.entry", *arguments]
        env = retape.environ | postgres.environ | {"DB_PW": PASSWORD, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(command, cwd=retape.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("--retape", "record")
    replayed = run()
    assert "tcp://127.0.0.1:" in replayed and f"unix://{postgres.folder}/.s.PGSQL." in replayed
    assert "test_recorded" not in replayed
    assert "live 4,recorded 2" in postgres.sql(
        "SELECT string_agg(way || ' ' || n, ',' ORDER BY way) FROM (SELECT way, count(*) n FROM refunds GROUP BY 1) t"
    )
    with postgres.down():
        run("-k", "recorded")
