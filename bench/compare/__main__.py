"""Retape, stock mitmdump, vcrpy, proxay and a bare asyncio server, side by side on the same work.

Usage: python bench/compare [--quick] [TOOL...]    (Linux; proxay needs npm)

It prints a Markdown table. --quick does a fiftieth of the work, to check that the benchmark runs.
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from stage import Cost, Stage, Work
from tools import Limit, Mitmdump, Proxay, Retape, Tool, Vcrpy

TOOLS: dict[str, type[Tool]] = {
    "retape": Retape,
    "mitmdump": Mitmdump,
    "vcrpy": Vcrpy,
    "proxay": Proxay,
    "limit": Limit,
}
QUICK = "--quick" in sys.argv
SCALE, ROUNDS = (50, 1) if QUICK else (1, 3)
ONE, MANY, MOST = Work("small", 1), Work("small", 5000 // SCALE), Work("small", 50_000 // SCALE)
CHAT, DATED = Work("chat", 200 // SCALE), Work("dated", 200 // SCALE)

ROWS: dict[str, tuple[str, float | None]] = {
    "replay": (f"replay CPU per request, {MANY.count:,} recorded, ms", 1 / 10),
    "replay most": (f"the same, {MOST.count:,} recorded, ms", None),
    "start one": ("start to first answer, 1 recorded, s", 1 / 2),
    "start many": (f"the same, {MANY.count:,} recorded, s", 1 / 10),
    "chat": (f"replay CPU per turn of a {CHAT.count}-turn chat, ms", 1 / 2),
    "dated": ("the same, with the time in its prompt, ms", None),
    "record": ("record CPU per request, ms", 1),
    "record chat": ("record CPU per turn of the chat, ms", 1),
    "lag": ("lag added to a streamed chunk, ms", None),
    "size": ("cassette of the chat, MB", 1 / 100),
    "memory": (f"replay memory, {MOST.count:,} recorded, MB", 1 / 4),
}
"""Each row's title, and the most that Retape's figure may be of mitmdump's."""


class Results:
    def __init__(self) -> None:
        self._samples: dict[tuple[str, str], list[float]] = defaultdict(list)

    def add(self, row: str, tool: Tool, value: float | Cost | None) -> None:
        if value is not None:
            self._samples[row, tool.name].append(value.cpu if isinstance(value, Cost) else value)
            print(f"{tool.name}, {ROWS[row][0]}: {self._samples[row, tool.name][-1]:.3g}", file=sys.stderr)

    def median(self, row: str, name: str) -> float | None:
        return statistics.median(samples) if (samples := self._samples[row, name]) else None


def measure(stage: Stage, tools: list[Tool]) -> Results:
    results = Results()
    proxies = [tool for tool in tools if isinstance(tool, Retape | Mitmdump)]

    def in_turns(row: str, among: list[Tool], figure: Callable[[Tool], float | Cost | None], rounds: int) -> None:
        """Tools take turns, so that a slow minute of the machine falls on all of them."""
        for number in range(rounds):
            for tool in among:
                if not number or not isinstance(tool, Vcrpy | Proxay):
                    results.add(row, tool, figure(tool))

    def added_lag(tool: Tool) -> float | None:
        with stage.origin(ONE):
            direct, through = float(stage.output(stage.client(Work("ticks", 0)))), tool.lag()
        return None if through is None else (through - direct) * 1000

    for tool in tools:
        tool.record(ONE)
        tool.first_answer(ONE)  # makes certificates and byte code, as any earlier use would have
    in_turns("start one", tools, lambda tool: tool.start_up(ONE), ROUNDS * 5)
    in_turns("record", tools, lambda tool: tool.record(MANY), ROUNDS)
    in_turns("start many", tools, lambda tool: tool.start_up(MANY), ROUNDS * 3)
    indexed = [tool for tool in tools if not isinstance(tool, Vcrpy | Proxay)]
    for tool in indexed:
        tool.record(MOST)
    for number in range(ROUNDS * 2 - 1):  # the two sizes take turns as well, since they are compared
        for tool in indexed if number else tools:
            results.add("replay", tool, tool.replay(MANY))
            if tool in indexed and not (number and isinstance(tool, Mitmdump)):
                results.add("replay most", tool, cost := tool.replay(MOST))
                results.add("memory", tool, cost.memory)
    in_turns("record chat", tools, lambda tool: tool.record(CHAT), ROUNDS)
    in_turns("chat", tools, lambda tool: tool.replay(CHAT), ROUNDS)
    in_turns("lag", [*proxies], added_lag, ROUNDS)
    for tool in tools:
        if not isinstance(tool, Limit):
            results.add("size", tool, tool.cassette(CHAT).stat().st_size / 1e6)
        if isinstance(tool, Retape):  # to the others, a new time is a miss
            tool.record(DATED)
            in_turns("dated", [tool], lambda tool: tool.replay(DATED), ROUNDS)
    return results


def spelled(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(results: Results, names: list[str]) -> None:
    print("| |", " | ".join(names), "| Retape ÷ mitmdump | target |")
    print("| --- " * (len(names) + 3) + "|")
    for row, (title, most) in ROWS.items():
        own, stock = results.median(row, Retape.name), results.median(row.replace("dated", "chat"), Mitmdump.name)
        ratio = own / stock if own and stock else None
        target = f"≤ {most:g}: {'met' if ratio <= most else 'missed'}" if ratio and most else ""
        if row == "lag" and own is not None:
            target = f"< 2 ms: {'met' if own < 2 else 'missed'}"
        if row == "replay most" and own and (before := results.median("replay", Retape.name)):
            target = f"{own / before:.2f}× the row above, ≤ 1.2: {'met' if own <= before * 1.2 else 'missed'}"
        figures = [spelled(results.median(row, name)) for name in names]
        print("|", " | ".join([title, *figures, f"{ratio:.2g}" if ratio else "", target]), "|")


def main() -> None:
    chosen = [word for word in sys.argv[1:] if word != "--quick"] or list(TOOLS)
    if not set(chosen) <= TOOLS.keys():
        sys.exit(f"{__doc__}\nThe tools are: {', '.join(TOOLS)}.")
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(Path(folder))
        tools = [TOOLS[name](stage) for name in chosen]
        print_table(measure(stage, tools), [tool.name for tool in tools])


main()
