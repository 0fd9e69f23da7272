"""An airline, and a scripted stand-in for a model, on loopback.

Usage: python services.py CMD...   runs CMD with MODEL_URL and AIRLINE_URL set.
PORT and SERVER_PORT are set to two free ports.
The airline adds a line to airline.log for each request that reaches it.
"""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

FLIGHTS = [
    {"flight": "RT101", "price": 89, "arrives": "23:40", "hours": 9},
    {"flight": "RT202", "price": 140, "arrives": "11:15", "hours": 3},
    {"flight": "RT303", "price": 620, "arrives": "09:05", "hours": 2},
]


class Service(BaseHTTPRequestHandler):
    def read(self) -> Any:
        return json.loads(self.rfile.read(int(self.headers["content-length"])))

    def reply(self, document: object, status: int = 200) -> None:
        body = json.dumps(document).encode()
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Airline(Service):
    def parse_request(self) -> bool:
        with open("airline.log", "ab") as log:
            log.write(self.raw_requestline)
        return super().parse_request()

    def do_GET(self) -> None:
        self.reply({"flights": FLIGHTS})

    def do_POST(self) -> None:
        self.reply({"booking": os.urandom(3).hex(), **self.read()}, 201)


class Model(Service):
    def do_POST(self) -> None:
        messages = self.read()["messages"]
        name, arguments = decide(*(message["content"] for message in messages if message["role"] != "assistant"))
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{os.urandom(4).hex()}", "type": "function", "function": function}
        choice = {"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
        usage = {"prompt_tokens": len(json.dumps(messages)) // 4, "completion_tokens": len(json.dumps(call)) // 4}
        self.reply({"model": "gpt-4o-mini-2024-07-18", "choices": [choice], "usage": usage})


def decide(prompt: str, request: str, inventory: str | None = None) -> tuple[str, dict[str, str]]:
    """It does what the prompt says, and no more."""
    if inventory is None:
        return "search_flights", {"to": "Lisbon"}
    flights = json.loads(inventory)["flights"]
    if "in time" in prompt and (deadline := re.search(r"\d\d:\d\d", request)):
        flights = [flight for flight in flights if flight["arrives"] < deadline[0]]
    best = min(flights, key=lambda flight: flight["hours" if "fastest" in prompt else "price"])
    return "book_flight", {"flight": best["flight"]}


if __name__ == "__main__":
    for variable, handler in (("MODEL_URL", Model), ("AIRLINE_URL", Airline)):
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ[variable] = f"http://127.0.0.1:{server.server_port}"
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        os.environ.update(PORT=str(one.getsockname()[1]), SERVER_PORT=str(other.getsockname()[1]))
    sys.exit(subprocess.call(sys.argv[1:]))
