"""What a cassette costs: time to write and open, memory once open, and size on disk.

Each opening is measured in a fresh process, as a replay would meet it, and the best of several counts.
"""

import hashlib
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from retape.store.access import NO_KEYS, Access
from retape.store.body import Body
from retape.store.events import Event, Keys, Kind, Request, Response
from retape.store.metadata import Header, Seal
from retape.store.reader import open_cassette
from retape.store.writer import write_cassette

ROUNDS = 5
REQUEST_HEADERS = [("content-type", "application/json"), *((f"x-client-{n}", "python/3.12 linux") for n in range(12))]


def event(seq: int, asked: object, answered: object) -> Event:
    body = json.dumps(asked).encode()
    digest = hashlib.sha256(body).digest()
    request = Request.at("POST", "https://model.test/v1/chat/completions", REQUEST_HEADERS, body)
    headers = [("content-type", "application/json"), ("x-request-id", digest.hex()[:24])]
    response = Response(200, headers, Body.of(json.dumps(answered).encode()))
    keys = Keys(digest, digest[::-1], digest, False)
    return Event(seq, Kind.MODEL, "chat", request, response, keys, seq / 10, seq / 10 + 0.05, model="m-1")


def small_calls(count: int) -> Iterator[Event]:
    return (event(seq, {"order": seq}, {"order": seq, "note": "shipped " * 30}) for seq in range(1, count + 1))


def chat(turns: int) -> Iterator[Event]:
    """Each request repeats the history. A turn adds about 4 KB, drawn from 5,000 random words."""
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(5000)]
    history = []
    for seq in range(1, turns + 1):
        history.append({"role": "user", "content": " ".join(chance.choices(words, k=400))})
        answer = {"role": "assistant", "content": " ".join(chance.choices(words, k=300))}
        yield event(seq, {"model": "m-1", "messages": history}, {"choices": [{"message": answer}]})
        history.append(answer)


def measure_opening(path: str, *identity: str) -> None:
    before, start = psutil.Process().memory_info().rss, time.process_time()
    cassette = open_cassette(path, Access(identity=identity))
    print(time.process_time() - start, psutil.Process().memory_info().rss - before, len(cassette.entries))


def report(title: str, events: list[Event], path: Path, access: Access = NO_KEYS) -> None:
    start = time.process_time()
    write_cassette(str(path), Header(), events, Seal(), access, force=True)
    writing = time.process_time() - start
    assert [each.request for each in open_cassette(str(path), access).events()] == [each.request for each in events]
    command = [sys.executable, __file__, str(path), *access.identity]
    opening, memory, count = min(tuple(map(float, subprocess.check_output(command).split())) for _ in range(ROUNDS))
    assert count == len(events)
    bodies = sum(each.request.body.size + (each.response.body.size if each.response else 0) for each in events)
    size = path.stat().st_size
    print(
        f"{title:34} {writing / count * 1e6:9.1f} {opening / count * 1e6:9.1f} {opening * 1e3:8.0f}"
        f" {memory / 1e6:10.0f} {size / 1e3:9,.0f} {bodies / size:12.0f}"
    )


def main() -> None:
    print(f"{'':34} {'write µs':>9} {'open µs':>9} {'open ms':>8} {'memory MB':>10} {'file KB':>9} {'bodies/file':>12}")
    with tempfile.TemporaryDirectory() as folder:
        path, key = Path(folder, "run.tape"), f"{folder}/key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        report("5,000 small calls", list(small_calls(5000)), path)
        report("50,000 small calls", many := list(small_calls(50_000)), path)
        report("50,000, signed and encrypted", many, path, Access(key, (f"{key}.pub",), (key,)))
        report("200-turn chat", list(chat(200)), path)
    print("The µs are CPU time for each event. Memory is what opening adds to the process.")


if __name__ == "__main__":
    measure_opening(*sys.argv[1:]) if sys.argv[1:] else main()
