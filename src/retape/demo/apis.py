"""A scripted model and a shop, over TLS on loopback."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from retape.proxy.authority import Authority


class Apis(ThreadingHTTPServer):
    refunds = 0

    @property
    def url(self) -> str:
        return f"https://localhost:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    server: Apis

    def do_GET(self) -> None:
        self._reply({"order": self.path.rpartition("/")[2], "item": "teapot", "paid": 40})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/refund":
            self.server.refunds += 1
            self._reply({"refund": f"re_{os.urandom(3).hex()}", "amount": request["amount"]})
            return
        message = _next_message([json.loads(each["content"]) for each in request["messages"] if each["role"] == "tool"])
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        self._reply({"object": "chat.completion", "model": request["model"], "choices": [choice]})

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _reply(self, document: object) -> None:
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _next_message(results: list[dict[str, Any]]) -> dict[str, Any]:
    arguments: dict[str, Any]
    match results:
        case []:
            name, arguments = "get_order", {"order": "A-1001"}
        case [order]:
            name, arguments = "refund", {"order": order["order"], "amount": order["paid"]}
        case _:
            content = f"I have refunded ${results[-1]['amount']}. Your reference is {results[-1]['refund']}."
            return {"role": "assistant", "content": content}
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{os.urandom(4).hex()}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


@contextlib.contextmanager
def running(authority: Authority) -> Iterator[Apis]:
    with Apis(("127.0.0.1", 0), _Handler) as server:
        server.socket = authority.server_context("localhost", None).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
