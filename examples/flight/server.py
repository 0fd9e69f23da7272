"""The booking agent as an HTTP server: POST it a request. It listens on SERVER_PORT."""

import os
from collections.abc import Iterable
from typing import Any
from wsgiref.simple_server import make_server

from agent import book

from retape.middleware import WSGIMiddleware


def app(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    said, failed = book(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"] or 0)).decode())
    print(said, flush=True)
    start_response("502 Bad Gateway" if failed else "200 OK", [("content-type", "text/plain")])
    return [f"{said}\n".encode()]


make_server("127.0.0.1", int(os.environ["SERVER_PORT"]), WSGIMiddleware(app)).serve_forever()
