"""What `retape test` adds to each case on a warm worker, and whether 500 cases with two bugs give two groups.

The agent is a shell script that makes three calls with curl, so that its own time is small and steady. The overhead
is the time that one more case adds to `retape test --jobs 1`, less the agent's time against plain loopback servers.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from retape.settings.schema import Settings
from retape.store.body import Body
from retape.store.events import Request, Response
from retape.store.metadata import Header, Seal
from retape.store.writer import write_cassette

CASES, FEW, ROUNDS = 500, 10, 3
JSON = [("content-type", "application/json")]
AGENT = """\
order=$1 amount=$2 verb=Refund
case "$BUGS:$3" in on:0) amount=${amount}00 ;; on:1) verb=Repay ;; esac
exec curl -sf -H content-type:application/json "$BASE/v1/chat/completions" \\
    -d '{"model":"m","messages":[{"role":"user","content":"'"$verb $order"'"}]}' \\
  --next -sf "$BASE/orders/$order" \\
  --next -sf -H content-type:application/json "$BASE/orders/$order/refund" -d '{"amount":'"$amount"'}'
"""
CASE = """\
cassette = "{n}.tape"
command = ["sh", "agent.sh", "A-{n}", "{amount}", "{bug}"]
tags = ["baseline"]

[[assert]]
called = "refund"
with = {{ amount = {amount} }}

[[assert]]
arguments_of = "POST */refund"
schema = {{ type = "object", required = ["amount"] }}

[[assert]]
never = "DELETE *"

[[assert]]
output = "refunded"
"""


class Plain(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")

    do_POST = do_GET


def write_cases(folder: Path, count: int, base: str) -> None:
    folder.mkdir()
    (folder / "agent.sh").write_text(AGENT)
    keyer = Settings().keyer(Settings().redactor({}))
    for n in range(count):
        amount = 10 + n
        call = {"id": "c", "function": {"name": "refund", "arguments": json.dumps({"amount": amount})}}
        prompt = {"model": "m", "messages": [{"role": "user", "content": f"Refund A-{n}"}]}
        steps = [
            ("POST", "/v1/chat/completions", prompt, {"choices": [{"message": {"tool_calls": [call]}}]}),
            ("GET", f"/orders/A-{n}", None, {"paid": amount}),
            ("POST", f"/orders/A-{n}/refund", {"amount": amount}, {"state": "refunded"}),
        ]
        events = []
        for seq, (method, path, body, answer) in enumerate(steps, 1):
            sent = json.dumps(body, separators=(",", ":")).encode() if body else b""
            request = Request.at(method, base + path, JSON if body else [], sent)
            response = Response(200, [*JSON, ("content-length", "1")], Body.of(json.dumps(answer).encode()))
            events.append(keyer.event(seq, request, response, seq, seq + 0.5))
        write_cassette(str(folder / f"{n}.tape"), Header(normalisation=keyer.name), events, Seal([], 0))
        (folder / f"{n}.toml").write_text(CASE.format(n=n, amount=amount, bug=n % 2))


def run_suite(folder: Path, *flags: str, bugs: str = "off") -> tuple[float, dict]:
    report = folder / "report.json"
    command = [sys.executable, "-m", "retape", "test", str(folder), "--report", str(report), *flags]
    began = time.perf_counter()
    subprocess.run(command, env=os.environ | {"BUGS": bugs}, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began, json.loads(report.read_text())


def agent_alone(folder: Path) -> float:
    times = []
    for _ in range(100):
        began = time.perf_counter()
        subprocess.run(["sh", "agent.sh", "A-1", "11", "0"], cwd=folder, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Plain)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    base = f"http://127.0.0.1:{server.server_port}"
    os.environ |= {"BASE": base, "no_proxy": "127.0.0.1"}
    with tempfile.TemporaryDirectory() as temporary:
        many, few = Path(temporary, "many"), Path(temporary, "few")
        write_cases(many, CASES, base)
        write_cases(few, FEW, base)
        alone = agent_alone(few)
        server.shutdown()
        server.server_close()
        print(f"the agent alone                    {alone * 1000:6.1f} ms a case")
        for isolate in ("auto", "off"):
            each = []
            for _ in range(ROUNDS):
                (short, _), (long, report) = (run_suite(one, "-j1", "--isolate", isolate) for one in (few, many))
                assert report["passed"] == CASES, report["groups"]
                each.append((long - short) / (CASES - FEW))
            isolation = report["cases"][0]["isolation"]
            print(f"overhead, isolation by {isolation:11} {(statistics.median(each) - alone) * 1000:6.1f} ms a case")
        seconds, report = run_suite(many, bugs="on")
        sizes = [len(group["cases"]) for group in report["groups"]]
        assert sizes == [CASES // 2] * 2 and report["liveCalls"] == 0, [group["summary"] for group in report["groups"]]
        print(f"{CASES} cases broken by two bugs       {seconds:6.1f} s, {len(sizes)} groups, on {os.cpu_count()} CPUs")


if __name__ == "__main__":
    main()
