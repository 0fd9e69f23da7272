"""A WSGI server whose routes each do one thing that a test needs. Usage: server.py PORT ORIGIN"""

import json
import os
import socketserver
import sys
import threading
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import retape
from retape.middleware import WSGIMiddleware, keep

ORIGIN = sys.argv[2]


def get(path, body=None, **headers):
    request = urllib.request.Request(ORIGIN + path, body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        return response.read()


@cache
def token():
    return json.loads(get("/oauth/token", {"grant_type": "client_credentials"}))["access_token"]


@retape.boundary("state")
def look_up(name):
    get(f"/inside/{name}")
    return {"name": name, "pid": os.getpid()}


def streamed(name):
    for number in range(2):
        yield b"data: %b\n\n" % get(f"/piece/{name}/{number}")


def app(environ, start_response):
    route, _, name = environ["PATH_INFO"][1:].partition("/")
    status, headers, body = "200 OK", [("content-type", "application/json")], b"{}"
    match route:
        case "call":
            body = get(f"/call/{name}")
        case "echo":
            sent = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"] or 0)).decode()
            body = get("/call", {"sent": sent, "query": environ["QUERY_STRING"]})
        case "model":
            messages = [{"role": "system", "content": os.environ.get("PROMPT", "Be brief.")}]
            answer = json.loads(get("/v1/chat/completions", {"model": "gpt-4o-mini", "messages": messages}))
            get("/call/mail", {"to": name})
            body = json.dumps({"reply": answer["choices"][0]["message"]["content"]}).encode()
        case "reply":
            status, body = os.environ.get("STATUS", status), json.dumps(os.environ.get("REPLY", "hello")).encode()
            get("/call/reply")
        case "noisy":
            body = json.dumps({"id": str(uuid.uuid4()), "reply": os.environ.get("REPLY", "hello")}).encode()
        case "token":
            body = get(f"/call/{name}", authorization=f"Bearer {token()}")
        case "boundary":
            body = json.dumps(look_up(name)).encode()
        case "pool":
            body = POOL.submit(get, f"/call/{name}").result()
        case "thread":
            (thread := threading.Thread(target=get, args=[f"/call/{name}"])).start()
            thread.join()
        case "later":
            POOL.submit(lambda: time.sleep(0.3) or get(f"/call/{os.environ.get('LATER', name)}"))
        case "stream":
            start_response(status, [("content-type", "text/event-stream")])
            return streamed(name)
        case "fail":
            status = "503 Service Unavailable"
        case "cut":
            headers.append(("content-length", "100"))
        case "header":
            headers.append(("Retape-Keep", "thumbs down"))
        case "keep":
            keep("refused twice")
        case "large":
            body = bytes(33 << 20)
        case "headers":
            body = json.dumps({key: value for key, value in environ.items() if key.startswith("HTTP_")}).encode()
    start_response(status, headers)
    return [body]


class Server(socketserver.ThreadingMixIn, WSGIServer):
    request_queue_size = 128
    daemon_threads = True

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # the base class would look its own name up
        self.server_name, self.server_port = self.server_address
        self.setup_environ()


class Quiet(WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


POOL = ThreadPoolExecutor(2)
get("/startup")
make_server("127.0.0.1", int(sys.argv[1]), WSGIMiddleware(app), Server, Quiet).serve_forever()
