"""Sends the small calls in waves, each call of a wave at once and on a connection of its own, and checks every answer.

Usage: burst.py PORT tasks|threads COUNT AT-ONCE

It pauses as client.py does: after the first wave, and after the last. Opening the connections would hide the cost
of keeping so many calls in order.
"""

import asyncio
import http.client
import resource
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from client import check, connect, pause, post, proxy_port
from work import Call, calls

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def on_threads(port: int, work: list[Call], at_once: int) -> None:
    context = ssl.create_default_context()
    connections = [connect(port, context) for _ in range(at_once)]
    for connection, call in zip(connections, work, strict=False):
        connection.request("POST", call.path, call.body, call.headers)
    for connection, call in zip(connections, work, strict=False):
        check(call, connection.getresponse().read())
    together = threading.Barrier(at_once)

    def send(connection: http.client.HTTPConnection, call: Call) -> None:
        together.wait()
        check(call, post(connection, call))

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(lambda _: together.wait(), connections))  # which starts every thread
        pause()
        for start in range(at_once, len(work), at_once):
            list(pool.map(send, connections, work[start:]))
        pause()


async def on_tasks(port: int, work: list[Call], at_once: int) -> None:
    context = ssl.create_default_context()

    async def open_tunnel() -> Streams:
        reader, writer = await asyncio.open_connection("127.0.0.1", proxy_port())
        writer.write(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % port)
        await reader.readuntil(b"\r\n\r\n")
        await writer.start_tls(context, server_hostname="127.0.0.1")
        return reader, writer

    def ask(streams: Streams, call: Call) -> None:
        headers = "".join(f"{name}: {value}\r\n" for name, value in call.headers.items())
        streams[1].write(f"POST {call.path} HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\n{headers}\r\n".encode() + call.body)

    async def receive(streams: Streams, call: Call) -> None:
        head = await streams[0].readuntil(b"\r\n\r\n")
        check(call, await streams[0].readexactly(int(head.partition(b"content-length: ")[2].split()[0])))

    tunnels: list[Streams] = []
    for start in range(0, len(work), at_once):
        for number, call in enumerate(work[start : start + at_once]):
            if not start:
                tunnels.append(await open_tunnel())
            ask(tunnels[number], call)
        await asyncio.gather(*map(receive, tunnels, work[start:]))
        if not start:
            pause()
    pause()


def main(port: str, kind: str, count: str, at_once: str) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    arguments = int(port), list(calls("small", int(count))), int(at_once)
    if kind == "threads":
        on_threads(*arguments)
    else:
        asyncio.run(on_tasks(*arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
