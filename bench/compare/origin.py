"""A bare asyncio TLS server that answers from a list. It is the origin, and also the limit for Python.

Usage: origin.py PORT PEM ANSWERS WORK AT-ONCE

With AT-ONCE above 1, it waits for so many calls and answers them in a random order. With WORK `stream`, the
answers are the events of one stream, sent AT-ONCE at a time.
"""

import asyncio
import marshal
import random
import ssl
import sys
import time
from typing import cast

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
TOKEN_GAP = 0.002
"""Long enough for each token to cross a proxy alone, as a real model's do."""
CLOCK_GAP = 0.3
"""After the first token, for the benchmark to read its clocks."""


def number(head: bytes, name: bytes) -> int:
    return int(head.partition(name)[2].partition(b"\r")[0] or 0)


class Origin:
    def __init__(self, answers: list[bytes], streams: bool, at_once: int) -> None:
        self.answers, self.streams, self.at_once = answers, streams, at_once
        self.waiting: list[tuple[asyncio.Transport, bytes]] = []

    def answer(self, transport: asyncio.Transport, step: int) -> None:
        if self.streams:
            self.task = asyncio.create_task(self.stream(transport))
            return
        answer = HEAD % len(self.answers[step]) + self.answers[step]
        if self.at_once == 1:
            transport.write(answer)
            return
        self.waiting.append((transport, answer))
        if len(self.waiting) == self.at_once:
            wave, self.waiting = self.waiting, []
            for each, data in random.Random(step).sample(wave, len(wave)):
                each.write(data)

    async def stream(self, transport: asyncio.Transport) -> None:
        """Each event gets the time at which it is sent."""
        transport.write(STREAM_HEAD)
        for number, token in enumerate(self.answers):
            if number == 1 or not number % self.at_once:
                await asyncio.sleep(TOKEN_GAP if number > 1 else CLOCK_GAP)
            event = b'data: %b,"sent":%f}\n\n' % (token[:-1], time.monotonic())
            transport.write(b"%x\r\n%b\r\n" % (len(event), event))
        transport.write(b"0\r\n\r\n")


class Server(asyncio.Protocol):
    def __init__(self, origin: Origin) -> None:
        self.origin, self.head, self.left = origin, b"", 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self.left:
            self.head, _, data = data.partition(b"\r\n\r\n")
            self.left = number(self.head.lower(), b"content-length: ")
        self.left -= len(data)
        if not self.left:
            self.origin.answer(self.transport, number(self.head, b"x-step: "))


async def serve(port: str, pem: str, path: str, work: str, at_once: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with open(path, "rb") as file:
        origin = Origin(marshal.loads(file.read()), work == "stream", int(at_once))
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Server(origin), "127.0.0.1", int(port), ssl=context, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
