"""A scriptable HTTP/1.1 origin on loopback, which counts what reaches it.

    origin.handler = lambda request: {"ok": True}                     # JSON; str and bytes work too
    origin.handler = lambda request: Reply(b"slow down", 429, [("retry-after", "0")])
    origin.handler = lambda request: Reply(iter([b"a", b"b", RESET]))  # chunked, then a TCP reset

It also acts as a corporate proxy that serves every host itself. Recording with `origin.as_proxy`
in the environment therefore lets an agent call real host names, none of which is ever dialled.
"""

import contextlib
import json
import socket
import struct
import threading
from dataclasses import dataclass, field
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RESET, CUT = object(), object()
"""Returned by a handler, or yielded in a body: end the connection with a reset, or with a plain close."""


@dataclass
class Received:
    method: str
    target: str
    headers: HTTPMessage
    body: bytes

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: object = b""
    """bytes, str, a dict or list for JSON, or an iterator of chunks."""
    status: int = 200
    headers: list = field(default_factory=list)
    trailers: list = field(default_factory=list)


def sse(*events):
    """A streamed reply. An event is a JSON document, the text of its data, or a (name, document) pair."""

    def spell(event):
        name, data = event if isinstance(event, tuple) else (None, event)
        text = data if isinstance(data, str) else json.dumps(data)
        return f"{f'event: {name}\n' if name else ''}data: {text}\n\n".encode()

    return Reply(map(spell, events), headers=[("content-type", "text/event-stream")])


def echo(request):
    return {"method": request.method, "target": request.target, "body": request.body.decode("latin-1")}


class Origin(ThreadingHTTPServer):
    request_queue_size = 1024
    daemon_threads = True
    block_on_close = False

    def __init__(self, authority, *, tls=False, host="127.0.0.1", handler=echo):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), _Handler)
        self.authority, self.tls, self.host, self.handler = authority, tls, host, handler
        self.connections = 0
        self.requests = []
        self.tunnels = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # the base class would look its own name up
        self.port = self.socket.getsockname()[1]

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @property
    def as_proxy(self):
        return {"HTTPS_PROXY": self.url, "HTTP_PROXY": self.url}

    def stop(self):
        self.shutdown()
        self.server_close()

    def process_request(self, request, client_address):
        self.connections += 1
        super().process_request(request, client_address)

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            self.serve(request, self.host if self.tls else None)

    def serve(self, connection, tls_name):
        if tls_name:
            connection = self.authority.server_context(tls_name, None).wrap_socket(connection, server_side=True)
        with connection:
            _Handler(connection, ("", 0), self)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._answer
        raise AttributeError(name)

    def do_CONNECT(self):
        self.server.tunnels.append(Received("CONNECT", self.path, self.headers, b""))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        self.server.serve(self.connection.dup(), self.path.rpartition(":")[0].strip("[]"))

    def log_message(self, *arguments):
        pass

    def _read_body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline().strip() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _answer(self):
        target = "/" + self.path.split("/", 3)[-1] if self.path.startswith("http://") else self.path
        request = Received(self.command, target, self.headers, self._read_body())
        self.server.requests.append(request)
        reply = self.server.handler(request)
        if self._breaks(reply):
            return
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        body, headers = reply.body, list(reply.headers)
        names = {name.lower() for name, _ in headers}
        if isinstance(body, dict | list):
            body = json.dumps(body)
            headers += [] if "content-type" in names else [("content-type", "application/json")]
        body = body.encode() if isinstance(body, str) else body
        chunked = not isinstance(body, bytes) and "content-length" not in names
        if chunked:
            headers.append(("transfer-encoding", "chunked"))
        elif "content-length" not in names and reply.status not in (204, 304):
            headers.append(("content-length", str(len(body))))
        self.send_response_only(reply.status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        for chunk in [body] if isinstance(body, bytes) else body:
            if self._breaks(chunk):
                return
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk)
        if chunked:
            self.wfile.write("".join(["0\r\n", *[f"{n}: {v}\r\n" for n, v in reply.trailers], "\r\n"]).encode())

    def _breaks(self, instruction):
        if instruction is RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection |= instruction is RESET or instruction is CUT
        return instruction is RESET or instruction is CUT
