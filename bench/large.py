"""Retape's peak resident memory while curl moves a large body over HTTPS, in both modes and HTTP versions.

The body is random, and is checked by its digest. Usage: python bench/large.py [MEGABYTES]
"""

import asyncio
import contextlib
import hashlib
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hypercorn.asyncio import serve
from hypercorn.config import Config

from retape.proxy.authority import Authority
from retape.proxy.certificates import create_authority, issue

RETAPE = str(Path(sys.executable).with_name("retape"))
MEGABYTES = int(sys.argv[1]) if len(sys.argv) > 1 else 400
LIMIT = 200


def blocks() -> Iterator[bytes]:
    source = random.Random(0)
    return (source.randbytes(1 << 20) for _ in range(MEGABYTES))


async def origin(scope: Any, receive: Any, send: Any) -> None:
    """Gives the body to a GET, and its digest to a PUT."""
    if scope["type"] != "http":
        return
    digest, more = hashlib.sha256(), True
    while more:
        message = await receive()
        digest.update(message.get("body", b""))
        more = message.get("more_body", False)
    await send({"type": "http.response.start", "status": 200})
    for block in blocks() if scope["method"] == "GET" else [digest.hexdigest().encode()]:
        await send({"type": "http.response.body", "body": block, "more_body": True})
    await send({"type": "http.response.body"})


def start_origin(folder: Path) -> tuple[str, Path]:
    create_authority(authority := Authority(folder / "ca"))
    (pem := folder / "origin.pem").write_bytes(issue(authority, "127.0.0.1"))
    sock = socket.create_server(("127.0.0.1", 0))
    url = f"https://127.0.0.1:{sock.getsockname()[1]}/body"
    config = Config.from_mapping(bind=f"fd://{sock.detach()}", certfile=str(pem), keyfile=str(pem), errorlog=None)
    serving = serve(origin, config, shutdown_trigger=asyncio.Event().wait)
    threading.Thread(target=asyncio.run, args=(serving,), daemon=True).start()
    return url, authority.certificate


def measure(arguments: list[str], folder: Path, environ: dict[str, str]) -> tuple[str, float, float]:
    """The output, Retape's peak megabytes (Linux's VmHWM) and the seconds taken."""
    began, peak = time.monotonic(), 0.0
    pipe = subprocess.PIPE
    with subprocess.Popen([RETAPE, *arguments], cwd=folder, env=environ, stdout=pipe, stderr=pipe, text=True) as run:
        while run.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                peak = int(Path(f"/proc/{run.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
            time.sleep(0.02)
        output, errors = run.communicate()
    assert run.returncode == 0, errors
    return output, peak, time.monotonic() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, digest, peaks = Path(name), hashlib.sha256(), []
        with open(folder / "body", "wb") as file:
            for block in blocks():
                file.write(block)
                digest.update(block)
        url, ca = start_origin(folder)
        environ = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        environ |= {"RETAPE_UPSTREAM_CA": str(ca)}
        # The reader of a download sleeps first, so that a proxy without back-pressure would fill up.
        for direction, script in (("upload", f"-T body {url}"), ("download", f"{url} | (sleep 3; sha256sum)")):
            for version in ("--http1.1", "--http2"):
                for mode in ("record", "replay"):
                    command = [mode, "large.tape", "--", "sh", "-c", f"curl -fsS {version} {script}"]
                    output, peak, seconds = measure(command, folder, environ)
                    assert output.startswith(digest.hexdigest()), "the body did not arrive whole"
                    print(f"{MEGABYTES} MB {direction:8} {version[2:]:7} {mode}: {peak:3.0f} MB, {seconds:.1f} s")
                    peaks.append(peak)
                (folder / "large.tape").unlink()
    assert max(peaks) < LIMIT, f"over {LIMIT} MB"


if __name__ == "__main__":
    main()
