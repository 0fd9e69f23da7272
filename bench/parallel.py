"""How often an agent whose next prompt depends on the finishing order of 20 tools replays, on a busy machine.

One spinning process for each core runs meanwhile. Every tenth replay is of a new recording.
Usage: python bench/parallel.py [REPLAYS]
"""

import contextlib
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RETAPE = str(Path(sys.executable).with_name("retape"))
AGENT = str(Path(__file__).resolve().with_name("parallel_agent.py"))
REPLAYS = int(sys.argv[1]) if len(sys.argv) > 1 else 200
ENVIRON = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}


class Origin(ThreadingHTTPServer):
    request_queue_size = 64


class Tools(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        answer = self.path.encode() + self.rfile.read(int(self.headers["content-length"]))
        time.sleep(random.uniform(0, 0.05))
        self.send_response_only(200)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


def count_matches(style: str, url: str, tape: str) -> int:
    def run(*arguments: str) -> subprocess.CompletedProcess[str]:
        command = [RETAPE, *arguments, tape, "--", sys.executable, "-S", AGENT, style, url]
        return subprocess.run(command, env=ENVIRON, capture_output=True, text=True)

    matches = 0
    for number in range(REPLAYS):
        if number % 10 == 0:
            recorded = run("record", "--force")
            assert recorded.stdout.count("/tool") == 20, recorded.stderr
        replayed = run("replay")
        if replayed.returncode == 0 and replayed.stdout == recorded.stdout:
            matches += 1
        else:
            print(f"replay {number}: {replayed.stderr}", file=sys.stderr)
    return matches


def main() -> None:
    with contextlib.ExitStack() as stack:
        tape = f"{stack.enter_context(tempfile.TemporaryDirectory())}/parallel.tape"
        origin = stack.enter_context(Origin(("127.0.0.1", 0), Tools))
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        for _ in range(os.cpu_count() or 1):
            spin = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", spin])).kill)
        counts = []
        for style in ("threads", "tasks"):
            counts.append(count_matches(style, f"http://127.0.0.1:{origin.server_port}", tape))
            print(f"20 tools on {style}: {counts[-1]} of {REPLAYS} replays matched", flush=True)
    sys.exit(min(counts) < REPLAYS)


if __name__ == "__main__":
    main()
