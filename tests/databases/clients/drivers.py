"""Agents that use a database or send mail: `drivers.py NAME`. AMOUNT changes one value, and POOL a pool's size."""

import asyncio
import contextlib
import datetime
import decimal
import io
import os
import sys
import uuid

AMOUNT = int(os.environ.get("AMOUNT", "40"))
POOL = int(os.environ.get("POOL", "1"))
PASSWORD = os.environ.get("DB_PW")
ID = uuid.UUID("0b0e7f5e-3a55-4c1e-9d0c-6f1f3f6b8a11")
TABLE = "CREATE TABLE IF NOT EXISTS refunds (id serial, amount int CHECK (amount > 0), note text)"
TYPES = """SELECT 1::int2 a, 2::int8 a, 1.1::float4, 'NaN'::float8, -12345.6700::numeric, true, 'é' t, NULL::text,
    '\\x00ff'::bytea, '\\x81a16101'::bytea, date '1999-12-31', time '01:02:03.5', timestamp '2020-01-02 03:04:05.006',
    timestamptz '2020-01-02 03:04:05+02', interval '1 day 2 seconds', '{"b": [1, 2.50]}'::jsonb, '{"b" : 1}'::json,
    ARRAY[[1, NULL], [3, 4]], ARRAY['a b', 'NULL', ''], '{}'::uuid[], inet '10.0.0.1', int4range(1, 5)"""


def with_psycopg():
    import psycopg
    from psycopg.types.json import Jsonb

    with psycopg.connect(password=PASSWORD, prepare_threshold=POOL) as db:
        db.add_notice_handler(lambda notice: print(notice.message_primary))
        db.execute(TABLE)
        for binary in (False, True):
            print(db.execute(TYPES, binary=binary).fetchall())
        given = [ID, decimal.Decimal("1.50"), datetime.date(2020, 1, 2), Jsonb({"a": 1}), b"\xff", [1, 2]]
        print(db.execute("SELECT %b, %b, %b, %b, %b, %b", given).fetchall())
        for number in range(4):
            print(db.execute("SELECT %s + 1", [number]).fetchall())
        with contextlib.suppress(psycopg.errors.CheckViolation), db.transaction():
            db.execute("INSERT INTO refunds (amount) VALUES (-1)")
        print(db.execute("INSERT INTO refunds (amount) VALUES (%s) RETURNING amount", [AMOUNT]).fetchall())
        with db.pipeline():
            db.cursor().executemany("INSERT INTO refunds (amount, note) VALUES (%s, %s)", [(1, "a"), (2, "b")])
        with db.cursor().copy("COPY refunds (amount, note) FROM STDIN") as copy:
            copy.write_row((3, "tab\there"))
        for format_ in ("text", "binary"):
            with db.cursor().copy(f"COPY (SELECT amount, note FROM refunds) TO STDOUT (FORMAT {format_})") as copy:
                copy.set_types(["int4", "text"])
                print(list(copy.rows()))
        with db.cursor("large") as cursor:
            print(sum(row[0] for row in cursor.execute("SELECT generate_series(1, 250)")))
        print(len(db.execute("SELECT repeat('x', 100), generate_series(1, 3000)").fetchall()))
        db.execute("DO $$ BEGIN RAISE NOTICE 'noted'; END $$")
        db.rollback()
        db.autocommit = True
        db.execute("LISTEN news")
        with psycopg.connect(password=PASSWORD) as other:
            other.execute("NOTIFY news, 'hello'")
        print([each.payload for each in db.notifies(stop_after=1)])


def with_psycopg2():
    import psycopg2

    with psycopg2.connect("", password=PASSWORD) as db, db.cursor() as cursor:
        cursor.execute(TABLE)
        cursor.copy_from(io.StringIO("5\n6\n"), "refunds", columns=["amount"])
        cursor.execute("INSERT INTO refunds (amount) VALUES (%s) RETURNING amount", [AMOUNT])
        print(cursor.fetchall())
        large = db.lobject()
        large.write("content")
        large.seek(0)
        print(large.read())


async def with_asyncpg():
    import asyncpg

    async with asyncpg.create_pool(password=PASSWORD, min_size=POOL, max_size=POOL) as pool:
        await pool.execute(f"{TABLE}; DROP TYPE IF EXISTS mood; CREATE TYPE mood AS ENUM ('sad', 'glad')")
        print(await pool.fetch(TYPES))
        queries = [pool.fetchval("SELECT $1::mood[]", [mood]) for mood in ("sad", "glad", "sad")]
        for query in queries:
            async with contextlib.AsyncExitStack() as stack:
                if POOL > 1 and query is queries[1]:  # so that another connection runs it
                    await stack.enter_async_context(pool.acquire())
                print(await query)
        async with pool.acquire() as db:
            async with db.transaction():
                print([row[0] async for row in db.cursor("SELECT generate_series(1, 5)", prefetch=2)])
                with contextlib.suppress(asyncpg.CheckViolationError):
                    async with db.transaction():
                        await db.executemany("INSERT INTO refunds (amount) VALUES ($1)", [(1,), (-1,), (2,)])
                await db.copy_records_to_table("refunds", records=[(7, "x")], columns=["amount", "note"])
            try:
                await db.execute("SELECT pg_sleep(60)", timeout=1)
            except TimeoutError:
                print("timed out")
        print(await pool.fetchval("INSERT INTO refunds (amount) VALUES ($1) RETURNING amount", AMOUNT))


def with_sqlalchemy():
    from sqlalchemy import URL, create_engine, select
    from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

    class Base(DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True)
        amount: Mapped[int]

    engine = create_engine(URL.create("postgresql+psycopg", password=PASSWORD), pool_pre_ping=True, pool_size=POOL)
    Base.metadata.create_all(engine)
    for connection in [engine.connect() for _ in range(POOL)]:
        connection.close()
    for amount in (1, 2, 3, 4, 5, 6, 7, AMOUNT):
        with Session(engine) as session, session.begin():
            session.add(Order(amount=amount))
            print(session.scalars(select(Order.amount).order_by(Order.id)).all())


def with_redis():
    import redis

    port, tls = int(os.environ["REDIS_PORT"]), {}
    if "REDIS_TLS" in os.environ:
        port, tls = int(os.environ["REDIS_TLS_PORT"]), {"ssl": True}
    place = (
        {"unix_socket_path": path} if (path := os.environ.get("REDIS_SOCKET")) else {"host": "127.0.0.1", "port": port}
    )
    db = redis.Redis(**place, **tls, db=2, password=PASSWORD, protocol=int(os.environ.get("RESP", "2")))
    for _ in range(POOL - 1):
        db.ping()
    print(db.set("bytes", b"\xff\0"), db.get("bytes"), db.get("none"), db.hset("user", mapping={"a": 1, "b": "é"}))
    print(db.hgetall("user"), db.zadd("z", {"m": 1.5}), db.zrange("z", 0, -1, withscores=True), db.sadd("s", 1))
    print(db.smembers("s"), db.pipeline(transaction=False).incr("n").incr("n").execute())
    print(db.pipeline().incr("n").lpush("n", 1).rpush("jobs", "a").execute(raise_on_error=False))
    print(
        db.register_script("return {KEYS[1], ARGV[1], false}")(["k"], ["v"]), db.blpop("jobs"), db.blpop("jobs", 0.05)
    )
    with db.pubsub() as news:
        news.subscribe("a", "b")
        print([news.get_message(timeout=60)["type"] for _ in "ab"], db.publish("b", "hello"))
        print(news.get_message(timeout=60)["data"])
        news.unsubscribe()
        print([news.get_message(timeout=60)["type"] for _ in "ab"])
    print(db.incrby("refunded", AMOUNT))


def with_smtplib():
    import smtplib
    import ssl
    from email.message import EmailMessage
    from email.utils import formatdate, make_msgid

    mail = EmailMessage()
    mail["From"], mail["Subject"], mail["Date"], mail["Message-ID"] = (
        "shop@example.com",
        "Réfund",
        formatdate(),
        make_msgid(domain="example.com"),
    )
    mail["To"] = os.environ.get("TO", "ada@example.com, nobody@example.com")
    mail.set_content(f"We paid {AMOUNT} €.\n.\n.dots\n")
    mail.add_attachment(bytes(range(256)) * 40, maintype="application", subtype="pdf", filename="receipt.pdf")
    options = {"host": "127.0.0.1", "port": int(os.environ["SMTP_PORT"]), "local_hostname": f"client-{POOL}"}
    context, implicit = ssl.create_default_context(), "SMTP_TLS" in os.environ
    with smtplib.SMTP_SSL(**options, context=context) if implicit else smtplib.SMTP(**options) as server:
        if not implicit:
            server.starttls(context=context)
        if PASSWORD:
            server.login("shop", PASSWORD)
        print(server.send_message(mail))


def with_langgraph():
    from typing import Annotated, TypedDict

    import psycopg
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.graph import START, StateGraph, add_messages

    class State(TypedDict):
        messages: Annotated[list, add_messages]

    def retrieve(state):
        nearest = "SELECT title FROM documents ORDER BY embedding <-> cube(%s::float8[]) LIMIT 1"
        return {"messages": [("system", db.execute(nearest, [[0.25, AMOUNT / 100]]).fetchone()[0])]}

    def answer(state):
        return {"messages": [AIMessage(f"See: {state['messages'][-1].content}")]}

    with (
        PostgresSaver.from_conn_string(f"password={PASSWORD or 'none'}") as saver,
        psycopg.connect(password=PASSWORD) as db,
    ):
        saver.setup()
        graph = StateGraph(State).add_sequence([retrieve, answer]).add_edge(START, "retrieve").compile(saver)
        for question in ("Can I have a refund?", "And the postage?"):
            state = graph.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "1"}})
        print([message.content for message in state["messages"]])


if asyncio.iscoroutine(work := globals()[f"with_{sys.argv[1]}"]()):
    asyncio.run(work)
