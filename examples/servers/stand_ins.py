"""A scripted model and a shop for the example servers, on one port. Usage: python stand_ins.py [HOST:]PORT

The model repeats what it was last told. The shop fails for a search that has the word "broken".
"""

import contextlib
import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class StandIns(ThreadingHTTPServer):
    request_queue_size = 1024
    daemon_threads = True

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__((host, port), Handler)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        about = parse_qs(urlsplit(self.path).query).get("about", [""])[0]
        text = f"One order fits {about}" if about else "Be brief."
        self.answer(503 if "broken" in about else 200, "text/plain", text)

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        text = f"You said: {asked['messages'][-1]['content']}"
        head = {"id": "chatcmpl-1", "created": 1, "model": asked["model"]}
        if not asked.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            self.answer(200, "application/json", json.dumps({**head, "object": "chat.completion", "choices": [choice]}))
            return
        choices = ({"index": 0, "delta": {"content": word}} for word in re.split("(?= )", text))
        events = [json.dumps({**head, "object": "chat.completion.chunk", "choices": [each]}) for each in choices]
        self.answer(200, "text/event-stream", *(f"data: {event}\n\n" for event in [*events, "[DONE]"]))

    def answer(self, status: int, media: str, *pieces: str) -> None:
        self.send_response_only(status)
        self.send_header("content-type", media)
        if len(pieces) == 1:
            self.send_header("content-length", str(len(body := pieces[0].encode())))
            self.end_headers()
            self.wfile.write(body)
            return
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in map(str.encode, [*pieces, ""]):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            self.wfile.flush()


if __name__ == "__main__":
    host, _, port = sys.argv[1].rpartition(":")
    StandIns(host or "127.0.0.1", int(port)).serve_forever()
