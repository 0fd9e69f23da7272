"""Runs 20 tools at once, on threads or on asyncio tasks, and puts their results into a prompt as they finish."""

import os
import socket
import sys

STYLE, URL = sys.argv[1:]
PROXY = ("127.0.0.1", int(os.environ["http_proxy"].rpartition(":")[2]))
TOOLS = [f"/tool/{number}" for number in range(20)]


def spelled(path: str, body: str = "") -> bytes:
    return f"POST {URL}{path} HTTP/1.0\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


def content(answer: bytes) -> str:
    return answer.partition(b"\r\n\r\n")[2].decode()


def call(path: str, body: str = "") -> str:
    with socket.create_connection(PROXY) as sock, sock.makefile("rb") as answer:
        sock.sendall(spelled(path, body))
        return content(answer.read())


def on_threads() -> list[str]:
    from concurrent.futures import ThreadPoolExecutor, as_completed

    with ThreadPoolExecutor(len(TOOLS)) as pool:
        return [done.result() for done in as_completed([pool.submit(call, path) for path in TOOLS])]


def on_tasks() -> list[str]:
    import asyncio

    async def tool(path: str) -> str:
        reader, writer = await asyncio.open_connection(*PROXY)
        writer.write(spelled(path))
        answer = await reader.read()
        writer.close()
        return content(answer)

    async def tools() -> list[str]:
        return [await done for done in asyncio.as_completed(map(tool, TOOLS))]

    return asyncio.run(tools())


print(call("/model", " ".join({"threads": on_threads, "tasks": on_tasks}[STYLE]())))
