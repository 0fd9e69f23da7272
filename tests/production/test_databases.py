"""Commands on pooled connections go to the request that they were sent for."""

import contextlib
import os
import shutil

import pytest

from support.command import ROOT
from support.databases import PASSWORD, PYTHON, Postgres, Redis, Smtp, postgres_programs
from support.servers import FOLDER, USER, chat, everything_in
from support.world import lacking

SERVER = """
    import json, os, queue, smtplib, socketserver, sys
    from wsgiref.simple_server import WSGIServer, make_server
    import psycopg, redis
    from retape.middleware import WSGIMiddleware

    pool = queue.LifoQueue()
    for _ in range(2):
        pool.put(None)
    cache = redis.Redis("127.0.0.1", int(os.environ["REDIS_PORT"]), password=os.environ.get("DB_PW", "x"))

    def app(environ, start_response):
        start_response("200 OK", [])
        if environ["PATH_INFO"] == "/healthz":
            return []
        text = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))["text"]
        db = pool.get() or psycopg.connect(password=os.environ.get("DB_PW", "x"))
        with db.transaction():
            [row] = db.execute("SELECT reverse(reverse(%s))", [text]).fetchone()
        pool.put(db)
        cache.set(text, row)
        with smtplib.SMTP("127.0.0.1", int(os.environ["SMTP_PORT"]), "shop.test") as mail:
            mail.sendmail("shop@example.com", "ann@example.com", f"Subject: Hello\\r\\n\\r\\n{text}")
        return [cache.get(text)]

    class Server(socketserver.ThreadingMixIn, WSGIServer):
        daemon_threads = True

    make_server("127.0.0.1", int(sys.argv[1]), WSGIMiddleware(app), Server).serve_forever()
"""

ASYNC_SERVER = """
    import json, os, sys
    import asyncpg, psycopg, redis.asyncio
    from retape.middleware import ASGIMiddleware
    sys.path.append(sys.argv[2])
    import uvicorn

    password, held = os.environ.get("DB_PW", "x"), {}
    cache = redis.asyncio.Redis(host="127.0.0.1", port=int(os.environ["REDIS_PORT"]), password=password)

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            await receive()
            held["pool"] = await asyncpg.create_pool(password=password, min_size=2, max_size=2, ssl=False)
            return await send({"type": "lifespan.startup.complete"})
        text = ""
        if scope["path"] != "/healthz":
            text = json.loads((await receive())["body"])["text"]
            async with held["pool"].acquire() as db:
                await db.fetchval("SELECT $1::information_schema.yes_or_no[]", ["YES"])  # a type to look up
                if text.endswith("-0?"):
                    await db.fetchval("SELECT $1::text", text)
                async with db.transaction():
                    text = await db.fetchval("SELECT $1::text", text)
            async with await psycopg.AsyncConnection.connect(password=password) as db:
                [text] = await (await db.execute("SELECT reverse(reverse(%s))", [text])).fetchone()
            await cache.set(text, text)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": text.encode()})

    uvicorn.run(ASGIMiddleware(app), port=int(sys.argv[1]), interface="asgi3", log_level="warning")
"""


@pytest.fixture
def databases(origin_authority):
    if not (postgres_programs() and shutil.which("redis-server") and os.path.exists(PYTHON)):
        lacking("Postgres, Redis and their drivers: run scripts/install-databases")
    with contextlib.ExitStack() as stack:
        started = []
        for kind in (Postgres, Redis, Smtp):
            started.append(kind(origin_authority))
            stack.callback(started[-1].remove)
        yield started


@pytest.mark.slow
def test_each_request_s_commands_are_its_own_and_replay_alone(retape, record, port, databases):
    postgres, redis, smtp = databases
    command = [PYTHON, retape.write("server.py", SERVER), port]
    env = postgres.environ | redis.environ | smtp.environ | {"PYTHONPATH": str(ROOT / "src")}
    recording = record(command, "--isolate", "on", env=env | {"DB_PW": PASSWORD})
    responses = chat(recording.port, users=4, each=4)
    cassettes = recording.stop()

    assert {each.status for each in responses.values()} == {200}
    assert sorted(",".join(set(USER.findall(everything_in(each)))) for each in cassettes) == sorted(responses)
    assert [each.header.labels.get("incomplete") for each in cassettes] == [None] * 16
    for each in (cassettes[0], cassettes[-1]):
        assert {entry.origin.scheme for entry in each.entries if entry.role == "step"} >= {"postgres", "redis", "smtp"}
        retape.replay(command, tape=each.name, env=env)
    assert len(smtp.mails) == 16


@pytest.mark.slow
def test_async_drivers_are_followed_too(retape, record, port, databases):
    if not (packages := next(FOLDER.glob(".venv/lib/*/site-packages"), None)):
        lacking("uvicorn: run scripts/install-servers")
    command = [PYTHON, retape.write("server.py", ASYNC_SERVER), port, packages]
    env = databases[0].environ | databases[1].environ | {"PYTHONPATH": str(ROOT / "src")}
    recording = record(command, "--isolate", "on", env=env | {"DB_PW": PASSWORD})
    responses = chat(recording.port, users=4, each=3)
    cassettes = recording.stop()

    assert sorted(",".join(set(USER.findall(everything_in(each)))) for each in cassettes) == sorted(responses)
    assert [each.header.labels.get("incomplete") for each in cassettes] == [None] * 12
    for each in (cassettes[0], cassettes[-1]):
        retape.replay(command, tape=each.name, env=env)


@pytest.mark.slow
def test_without_a_namespace_a_request_that_used_a_database_is_marked_incomplete(retape, record, port, databases):
    postgres, redis, smtp = databases
    env = postgres.environ | redis.environ | smtp.environ | {"PYTHONPATH": str(ROOT / "src"), "DB_PW": PASSWORD}
    recording = record([PYTHON, retape.write("server.py", SERVER), port], "--isolate", "off", env=env)
    assert {each.status for each in chat(recording.port, users=1, each=2).values()} == {200}

    labels = [each.header.labels["incomplete"] for each in recording.stop()]
    assert len(labels) == 2 and all(f"port {env[name]}" in each for each in labels for name in ("PGPORT", "REDIS_PORT"))
    assert "in a boundary" in recording.lines("unseen_call")[0]["message"]
