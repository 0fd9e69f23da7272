"""A scripted model and a shop, for docker-compose.record.yml to record. It writes its certificate to argv[1]."""

import json
import os
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


def next_message(last: dict[str, Any]) -> dict[str, Any]:
    if last["role"] == "tool":
        result = json.loads(last["content"])
        return {"role": "assistant", "content": f"I have refunded ${result['amount']}, as {result['refund']}."}
    function = {"name": "refund", "arguments": json.dumps({"order": "A-1001", "amount": 40})}
    return {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": function}]}


class Apis(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/refund":
            reply = {"refund": f"re_{os.urandom(3).hex()}", "amount": request["amount"]}
        else:
            choice = {"index": 0, "message": next_message(request["messages"][-1])}
            reply = {"object": "chat.completion", "model": request["model"], "choices": [choice]}
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


certificate, key = sys.argv[1], "/tmp/key.pem"
names = ["-subj", "/CN=apis", "-addext", "subjectAltName=DNS:model.example,DNS:shop.example"]
subprocess.run(["openssl", "req", "-x509", "-nodes", "-quiet", *names, "-keyout", key, "-out", certificate], check=True)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate, key)
server = ThreadingHTTPServer(("", 443), Apis)
server.socket = context.wrap_socket(server.socket, server_side=True)
Path("/tmp/listening").touch()
server.serve_forever()
