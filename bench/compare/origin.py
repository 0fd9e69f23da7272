"""A bare asyncio TLS server that answers from a list. It is the origin, and also the limit for Python.

Usage: origin.py PORT PEM ANSWERS
"""

import asyncio
import marshal
import ssl
import sys
import time
from typing import cast

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
TICKS = 200


def number(head: bytes, name: bytes) -> int:
    return int(head.partition(name)[2].partition(b"\r")[0] or 0)


class Server(asyncio.Protocol):
    def __init__(self, answers: list[bytes]) -> None:
        self.answers, self.head, self.left = answers, b"", 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self.left:
            self.head, _, data = data.partition(b"\r\n\r\n")
            self.left = number(self.head.lower(), b"content-length: ")
        self.left -= len(data)
        if self.head.startswith(b"GET /ticks"):
            self.task = asyncio.create_task(self.tick())
        elif not self.left:
            answer = self.answers[number(self.head, b"x-step: ")]
            self.transport.write(HEAD % len(answer) + answer)

    async def tick(self) -> None:
        """A stream whose every event holds the time at which it was sent."""
        self.transport.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        for _ in range(TICKS):
            await asyncio.sleep(0.005)
            event = b'data: {"choices": [{"delta": {"content": "word "}}], "sent": %f}\n\n' % time.monotonic()
            self.transport.write(b"%x\r\n%b\r\n" % (len(event), event))
        self.transport.write(b"0\r\n\r\n")


async def serve(port: str, pem: str, path: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with open(path, "rb") as file:
        answers = marshal.loads(file.read())
    loop = asyncio.get_running_loop()
    await (await loop.create_server(lambda: Server(answers), "127.0.0.1", int(port), ssl=context)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
