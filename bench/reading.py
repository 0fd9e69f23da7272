"""How quick it is to read a run of 5,000 events, in the terminal and as a page, and to identify a request.

It also takes the CPU time and peak memory of `show`, `diff` and the page on a coding agent's long chats.
In those a cache marker moves every turn, and the system prompt holds the time.

Usage: python bench/reading.py    (needs Chromium: scripts/install-browser)
"""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from compare import chat as coding_chat
from playwright.sync_api import sync_playwright

from retape.dialects.identify import identify
from retape.store.body import Body
from retape.store.events import Event, Keys, Kind, Request, Response
from retape.store.metadata import Header, Seal
from retape.store.writer import write_cassette

RETAPE = str(Path(sys.executable).with_name("retape"))
EVENTS = 5000
CHATS = {"short": (250, 1), "long": (1000, 1), "interleaved": (1000, 4)}
"""The turns in all, and how many conversations share them."""
JSON = [("content-type", "application/json")]
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def chat(text: str) -> Request:
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
    return Request.at("POST", "https://api.openai.com/v1/chat/completions", JSON, json.dumps(body).encode())


def event(seq: int, changed: int) -> Event:
    """A model call with a prompt of 1 KB, and then the request that it decided on."""
    order = f"A-{(seq + 1) // 2}" + "x" * (changed in (seq, seq - 1))
    call = {"id": f"call_{seq}", "function": {"name": "get_order", "arguments": json.dumps({"order": order})}}
    usage = {"prompt_tokens": 250, "completion_tokens": 20}
    answer = {"choices": [{"message": {"tool_calls": [call]}}], "usage": usage} if seq % 2 else {"paid": seq}
    request = chat(f"Where is order {order}? " * 40) if seq % 2 else Request.at("GET", f"https://shop.test/{order}/")
    response = Response(200, JSON, Body.of(json.dumps(answer).encode()))
    kind, operation, model = identify(request)
    key = seq.to_bytes(32)
    return Event(seq, kind, operation, request, response, Keys(key, key, key, False), seq, seq + 0.5, model=model)


def write_chat(path: str, turns: int, conversations: int) -> int:
    """Return how many bytes its requests come to."""
    chats = [coding_chat.turns(turns // conversations, dated=True, seed=seed) for seed in range(conversations)]
    sizes = []

    def events() -> Iterator[Event]:
        for seq, (asked, answer) in enumerate(itertools.chain.from_iterable(zip(*chats, strict=True)), 1):
            request = Request.at("POST", f"https://gateway.test{coding_chat.PATH}", JSON, asked)
            response, key = Response(200, JSON, Body.of(answer)), seq.to_bytes(32)
            sizes.append(len(asked))
            yield Event(seq, Kind.MODEL, "anthropic.messages", request, response, Keys(key, key, key, False), seq, seq)

    write_cassette(path, Header(), events(), Seal())
    return sum(sizes)


def measure_command(folder: str, arguments: str, size: int) -> None:
    child = subprocess.Popen([RETAPE, *arguments.split()], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0
    seconds = used.ru_utime + used.ru_stime
    figures = f"{seconds:.1f} s of CPU, {seconds / size * 1e9:.1f} ns a byte, {used.ru_maxrss * 1024 / 1e6:.0f} MB"
    print(f"retape {arguments}: {figures}")


def measure_chats(folder: str) -> None:
    for name, (turns, conversations) in CHATS.items():
        # A child's peak memory starts from its parent's, so the cassettes are made in another process.
        with ProcessPoolExecutor(1) as pool:
            size, _ = (pool.submit(write_chat, f"{folder}/{name}{n}.tape", turns, conversations).result() for n in "12")
        print(f"{turns:,} turns in {conversations} conversation(s), with {size / 1e6:,.0f} MB of requests:")
        measure_command(folder, f"show {name}1.tape", size)
        measure_command(folder, f"diff {name}1.tape {name}2.tape", 2 * size)
        measure_command(folder, f"show {name}1.tape --html {name}.html", size)


def median_ms(act: Callable[[], object]) -> float:
    return 1000 * statistics.median(timeit.repeat(act, number=1, repeat=3))


def time_command(folder: str, arguments: str, expected: str) -> None:
    def run() -> None:
        done = subprocess.run([RETAPE, *arguments.split()], cwd=folder, capture_output=True, text=True)
        assert expected in done.stdout and not done.stderr, done.stderr

    print(f"retape {arguments}: {median_ms(run):,.0f} ms")


def time_page(path: Path, last: int, words: str, found: int) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        acts: list[tuple[str, Callable[[], object], str]] = [
            (f"opens ({path.stat().st_size / 1e6:.1f} MB)", lambda: page.goto(path.as_uri()), "1"),
            ("jumps to the end", lambda: page.keyboard.press("End"), str(last)),
            ("searches", lambda: page.fill("#search", words), str(found)),
        ]
        for title, act, chosen in acts:
            began = time.perf_counter()
            act()
            page.wait_for_selector(".row")
            page.evaluate(PAINTED)
            print(f"the page {title}: {1000 * (time.perf_counter() - began):,.0f} ms")
            assert page.text_content('.row[aria-selected="true"] .seq') == chosen


def main() -> None:
    for title, request, kind in [
        ("a tool call", Request.at("POST", "https://shop.test/refund", JSON, b'{"amount": 40}'), "tool"),
        ("a chat of 1 KB", chat("word " * 200), "model"),
        ("a chat of 100 KB", chat("word " * 20_000), "model"),
    ]:
        assert identify(request).kind == kind
        each = min(timeit.repeat("identify(request)", globals={"identify": identify, "request": request}, number=200))
        print(f"identify, {title}: {each / 200 * 1e6:.1f} µs")
    with tempfile.TemporaryDirectory() as folder:
        for name, changed in (("a", -1), ("b", 2501)):
            events = (event(seq, changed) for seq in range(1, EVENTS + 1))
            write_cassette(f"{folder}/{name}.tape", Header(), events, Seal())
        measure_chats(folder)
        print("the page of the long chat:")
        time_page(Path(folder, "long.html"), 1000, "Fix git.example.com/acme/app/issues/0.", 1)
        print(f"{EVENTS:,} events, half of them model calls:")
        time_command(folder, "show a.tape", "5,000 steps")
        time_command(folder, "diff a.tape b.tape", "decisions differ in 1 place")
        time_command(folder, "show a.tape --html a.html", "")
        time_page(Path(folder, "a.html"), EVENTS, "shop.test/A-1234/", 2468)


if __name__ == "__main__":
    main()
