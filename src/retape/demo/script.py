"""The demo: three runs of the `retape` command against a scripted model and a shop, served over TLS on loopback."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from retape.errors import DIVERGED, RetapeError
from retape.proxy.authority import Authority
from retape.proxy.certificates import create_authority
from retape.terminal import plural


def run_demo(folder: Path) -> None:
    shutil.copy(Path(__file__).with_name("agent.py"), folder)
    create_authority(authority := Authority(folder / "ca"))
    # The user's own settings and proxy have no part in it.
    (folder / "retape.toml").touch()
    environ = {name: value for name, value in os.environ.items() if not _is_setting(name)}
    environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), environ.get("PATH", os.defpath)])
    python = "python" if shutil.which("python", path=os.path.dirname(sys.executable)) else sys.executable

    def step(title: str, expected: int, *arguments: str, **variables: str) -> None:
        print(f"\n{title}\n$ {shlex.join(['retape', *arguments])}", flush=True)
        code = subprocess.call([sys.executable, "-m", "retape", *arguments], cwd=folder, env=environ | variables)
        if code != expected:
            raise RetapeError(f"that step exited {code}, not {expected}. `retape doctor` checks this machine.")

    agent = ("refund.tape", "--", python, "agent.py")
    with _serving(authority) as model, _serving(authority) as shop:
        environ |= {"DEMO_MODEL_URL": model.url, "DEMO_SHOP_URL": shop.url}
        live = {"DEMO_API_KEY": f"sk-demo-{os.urandom(12).hex()}", "RETAPE_UPSTREAM_CA": str(authority.certificate)}
        step("1. Record a refund agent against a live model and shop.", 0, "record", *agent, **live)
    step("2. Both APIs are now stopped, and the key is gone. Replay.", 0, "replay", *agent)
    step("3. Give the agent a bug: it sends cents for dollars. Replay.", DIVERGED, "replay", *agent, "--cents")
    size = (folder / "refund.tape").stat().st_size
    print(
        f"\nThe agent hid the error and exited 0; Retape exited {DIVERGED}. "
        f"Three runs, {plural(shop.refunds, 'real refund')}, and a cassette of {size:,} bytes.\n"
        "Now yours: retape record run.tape -- python your_agent.py"
    )


def _is_setting(name: str) -> bool:
    return name.lower().endswith("_proxy") or (name.startswith("RETAPE_") and name != "RETAPE_HOME")


class _DemoServer(ThreadingHTTPServer):
    refunds = 0

    @property
    def url(self) -> str:
        return f"https://localhost:{self.server_port}"


class _DemoHandler(BaseHTTPRequestHandler):
    server: _DemoServer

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
def _serving(authority: Authority) -> Iterator[_DemoServer]:
    with _DemoServer(("127.0.0.1", 0), _DemoHandler) as server:
        server.socket = authority.server_context("localhost", None).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
