"""Servers that Retape cannot verify, connections inside a boundary, and what must not pass or be stored."""

import pytest

from support.databases import PASSWORD

pytestmark = pytest.mark.slow

AGENT = """
    import os, smtplib, ssl, subprocess, sys, retape

    def talk(options, context):
        query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        said = subprocess.run([os.environ["PSQL"], "-XAtc", query, options], capture_output=True, text=True).stdout
        try:
            with smtplib.SMTP("127.0.0.1", int(os.environ["SMTP_PORT"])) as mail:
                mail.starttls(context=context and ssl.create_default_context(cafile=os.environ.get("PINNED")))
                mail.sendmail("a@example.com", os.environ.get("TO", "b@example.com"), "Subject: hi")
        except OSError as error:
            return said.strip() + type(error).__name__
        return said.strip() + " sent"

    call = retape.boundary("tool")(talk) if "INSIDE" in os.environ else talk
    print(call(sys.argv[1], bool(sys.argv[2:]) or None))
"""


@pytest.fixture
def agent(retape, postgres, smtp):
    del retape.environ["RETAPE_UPSTREAM_CA"]
    retape.environ |= (
        postgres.environ | smtp.environ | {"PGPASSWORD": PASSWORD, "PSQL": str(postgres.programs / "psql")}
    )
    return retape.agent(AGENT)


def test_a_client_that_verifies_nothing_is_recorded_with_an_untrusted_server(retape, agent, smtp):
    assert retape.record([*agent, "sslmode=require"]).stdout == "t sent\n"
    count = len(smtp.mails)
    assert retape.replay([*agent, "sslmode=require"]).stdout == "t sent\n" and len(smtp.mails) == count


def test_a_client_that_trusts_retape_does_not_thereby_trust_such_a_server(retape, agent, retape_home):
    recorded = retape.record([*agent, f"sslmode=verify-ca sslrootcert={retape_home}/ca/ca.pem", "verify"])
    assert recorded.stdout == "SSLCertVerificationError\n" and "--upstream-ca" in recorded.stderr


def test_a_boundary_keeps_its_pinned_ca_and_channel_binding(retape, agent, origin_authority):
    pinned = str(origin_authority.certificate)
    retape.environ |= {"INSIDE": "1", "PINNED": pinned}
    command = [*agent, f"sslmode=verify-full sslrootcert={pinned} channel_binding=require", "verify"]
    recorded = retape.record(command)
    assert recorded.stdout == retape.replay(command).stdout == "t sent\n" and "warning" not in recorded.stderr


def test_other_tcp_is_warned_of_only_if_it_outlives_its_boundary(retape, smtp):
    agent = retape.agent("""
        import os, socket, sys, retape

        def ask():
            connection.sendall(b"HELP\\r\\n")
            return connection.recv(999).decode()

        @retape.boundary("state")
        def connect():
            global connection
            connection = socket.create_connection(("127.0.0.1", int(os.environ["SMTP_PORT"])))
            connection.recv(999)
            return ask()

        connect()
        sys.argv[1:] and ask()
    """)
    assert "warning" not in retape.record(agent, env=smtp.environ).stderr
    assert "used outside that boundary" in retape.record([*agent, "again"], tape="b.tape", env=smtp.environ).stderr


def test_dropping_a_mail_that_was_refused_diverges(retape, smtp):
    agent = retape.agent("""
        import contextlib, os, smtplib, sys
        with contextlib.suppress(smtplib.SMTPRecipientsRefused):
            for to in sys.argv[1:]:
                smtplib.SMTP("127.0.0.1", int(os.environ["SMTP_PORT"])).sendmail("a@example.com", to, "hi")
    """)
    retape.environ |= smtp.environ
    retape.record([*agent, "nobody@example.com"])
    retape.replay([*agent, "nobody@example.com"])
    assert retape.replay(agent, expect=123).report["firstDivergence"]["operation"].startswith("REFUSED")


def test_a_password_in_a_statement_is_not_stored(retape, driver, postgres):
    script = """
        import psycopg
        with psycopg.connect(sslmode="disable") as db:
            db.execute("CREATE TEMP TABLE u (name text, password text)")
            db.execute("INSERT INTO u (name, password) VALUES (%s, %s)", ["ada", "Tr0ub4dor-one"])
            db.execute("INSERT INTO u (name, password) VALUES ('bob', 'Tr0ub4dor-two')")
    """
    retape.environ |= postgres.environ | {"PGPASSWORD": PASSWORD}
    retape.record(agent := [driver("psycopg")[0], retape.write("agent.py", script)])
    stored = b"".join(event.request.body.read() for event in retape.events())
    assert b"ada" in stored and b"bob" in stored and b"Tr0ub4dor" not in stored
    retape.replay(agent)


def test_a_blocked_connection_is_named_by_its_protocol(retape, smtp):
    agent = retape.agent("""
        import contextlib, socket, sys
        for port in sys.argv[1:]:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", int(port))) as connection:
                connection.sendall(b"SSH-2.0-test\\r\\n")
                connection.recv(99)
    """)
    assert "looks like SSH" in retape.record([*agent, str(smtp.port)]).stderr
    assert "It looks like SSH" in retape.replay([*agent, str(smtp.port)], expect=123).stderr
