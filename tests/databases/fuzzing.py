"""Feeds mutated conversations to both sides of each protocol, under a memory cap: fuzzing.py ROUNDS.

Anything but an error that Retape explains is raised. It prints how many inputs were refused.
"""

import asyncio
import contextlib
import random
import resource
import sys
from unittest.mock import Mock

from retape.errors import RetapeError
from retape.proxy.connection import Connection
from retape.proxy.dialling import Failure
from retape.proxy.protocols.postgres import relay as postgres
from retape.proxy.protocols.postgres.messages import message
from retape.proxy.protocols.redis import relay as redis
from retape.proxy.protocols.smtp import relay as smtp
from retape.proxy.protocols.table import Port
from retape.proxy.route import Route

_ARRAY = bytes.fromhex("00000001 00000000 00000011 00000001 00000001 00000004 81a16101")
_CELL = b"\0\1" + len(_ARRAY).to_bytes(4) + _ARRAY
_READY, _DONE = message(b"Z", b"I"), message(b"C", b"SELECT 1\0")
_COLUMNS = message(b"T", b"\0\1a\0" + bytes(6) + (1001).to_bytes(4) + b"\xff" * 6 + b"\0\1")
CONVERSATIONS = [
    # The server, the relay, the client's bytes, and the real server's reply to each thing that the relay sends.
    (
        postgres.PostgresServer, postgres.PostgresRelay,
        message(b"", b"\0\3\0\0user\0me\0\0") + message(b"P", b"s\0SELECT $1\0\0\1\0\0\3\xe9")
        + message(b"B", b"\0s\0\0\1\0\1" + _CELL + b"\0\1\0\1") + message(b"D", b"P\0") + message(b"E", bytes(5))
        + message(b"S") + message(b"Q", b"COPY a FROM STDIN\0") + message(b"d", b"1\n") + message(b"c") + message(b"X"),
        [
            message(b"R", bytes(4)) + message(b"S", b"a\0b\0") + message(b"K", bytes(8)) + _READY,
            message(b"1") + _COLUMNS + message(b"D", _CELL) + message(b"N", b"Mhi\0\0") + _DONE + _READY,
            message(b"G", b"\0\0\1\0\0"), message(b"E", b"VERROR\0C22P04\0Mno\0\0") + _READY,
        ],
    ),
    (
        redis.RedisServer, redis.RedisRelay,
        b"*2\r\n$5\r\nHELLO\r\n$1\r\n3\r\nMULTI\r\n*2\r\n$3\r\nGET\r\n$4\r\n\x81\xa1a\x01\r\nEXEC\r\nSELECT 1\r\n",
        [b"%1\r\n+a\r\n~2\r\n:1\r\n,2\r\n", b"+OK\r\n", b"+QUEUED\r\n", b">1\r\n_\r\n*1\r\n$2\r\nab\r\n", b"-ERR\r\n"],
    ),
    (
        smtp.SmtpServer, smtp.SmtpRelay,
        b"EHLO a\r\nAUTH LOGIN\r\nYQ==\r\nMAIL FROM:<a@b> SIZE=1\r\nRCPT TO:<c@d>\r\nDATA\r\n"
        b'To: =?utf-8?q?=C3=A9?= <c@d>\r\nContent-Type: multipart/mixed; boundary="x"\r\n\r\n--x\r\n'
        b'Content-Type: text/plain; charset=utf-8; name*=utf-8\'\'a\r\n'
        b"Content-Transfer-Encoding: base64\r\n\r\nYQ==\r\n--x--\r\n.\r\nQUIT\r\n",
        [b"250-a\r\n250 b\r\n", b"334 YQ==\r\n", *(b"%d a\r\n" % code for code in (235, 250, 250, 354, 250, 221))],
    ),
]  # fmt: skip
_SPLINTERS = [b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\0", b"\r\n", b"99999999999", b"-1", b"\xdd\x7f\xff\xff\xff"]


def mutated(data, source):
    data = bytearray(data)
    for _ in range(source.randint(1, 3)):
        piece = source.choice([*_SPLINTERS, source.randbytes(1), source.randbytes(1), b""])
        at = source.randrange(len(data) + 1)
        data[at : at + source.choice([len(piece), len(piece), 0, 2])] = piece
    return bytes(data)


def connection_to(write):
    connection = Connection()
    connection.transport = Mock(write=write, is_closing=lambda: False)
    return connection


async def converse(server_type, relay_type, sent, replies):
    """Returns the errors that the run would fail with."""
    errors, loop = [], asyncio.get_running_loop()

    def reply(_):
        if replies:
            loop.call_soon(upstream.data_received, replies.pop(0))

    async def open_raw(address):
        if relay_type is smtp.SmtpRelay:
            upstream.data_received(b"220 a\r\n")
        return upstream

    async def handle(call):
        server.relay = server.relay or relay_type(server, Mock(open_raw=open_raw))
        try:
            await server.relay.answer(call)
        except Failure:
            call.abort(reset=True)
        except Exception as error:
            errors.append(error)

    async def no_tls():
        return False

    upstream, client = connection_to(reply), connection_to(lambda _: None)
    server = server_type(client, Port(Route("http", ("db.test", 1), True), handle, errors.append, no_tls))
    client.data_received(sent)
    task = asyncio.create_task(server.run())
    for _ in range(80):
        await asyncio.sleep(0)
    upstream.eof_received()
    client.eof_received()
    await asyncio.wait_for(task, 30)
    return errors


async def main(rounds):
    source, refused = random.Random(0), 0
    for server, relay, sent, replies in CONVERSATIONS:
        assert not await converse(server, relay, sent, unused := list(replies)) and not unused, (server, unused)
        for _ in range(rounds):
            given, answers = sent, list(replies)
            if source.random() < 0.6:
                given = mutated(sent, source)
            else:
                at = source.randrange(len(answers))
                answers[at] = mutated(answers[at], source)
            for error in await converse(server, relay, given, answers):
                if not isinstance(error, RetapeError):
                    raise error
                refused += 1
    print(refused)


if __name__ == "__main__":
    with contextlib.suppress(ValueError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))
    asyncio.run(main(int(sys.argv[1])))
