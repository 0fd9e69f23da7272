"""Retape, stock mitmdump, vcrpy, cassetter, proxay, WireMock and a bare asyncio server, side by side on the same work.

It prints a Markdown table. It needs Linux; proxay needs npm, and WireMock needs Java too.
"""

import argparse
import itertools
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

from peers import Cassetter, Limit, Proxay, Vcrpy, WireMock
from rows import Row, table
from stage import Stage, ToolError
from tools import Mitmdump, Retape, Tool

TOOLS = {tool.key: tool for tool in (Retape, Mitmdump, Vcrpy, Cassetter, Proxay, WireMock, Limit)}

type Figures = dict[tuple[str, str], float]
"""The median for each row and tool that has one. It is NaN if the tool failed."""


def measure(rows: dict[str, Row], tools: list[Tool], rounds: int | None) -> Figures:
    """Tools and rows take turns, so that a slow minute of the machine falls on all of them."""
    samples: dict[tuple[str, str], list[float]] = {}
    began = time.monotonic()
    for number in range(rounds or max(row.rounds for row in rows.values())):
        for (key, row), tool in itertools.product(rows.items(), tools):
            if number >= (rounds or row.rounds_for(tool)) or not isinstance(tool, row.tools):
                continue
            try:
                value = row.figure(tool)
            except ToolError as error:
                print(f"{tool.name}, {key}: {error}", file=sys.stderr)
                value = math.nan
            if value is not None:
                samples.setdefault((key, tool.key), []).append(value)
                print(f"{time.monotonic() - began:4.0f} s  {tool.name}, {key}: {spelled(value)}", file=sys.stderr)
    return {place: math.nan if math.isnan(sum(all_)) else statistics.median(all_) for place, all_ in samples.items()}


def spelled(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(rows: dict[str, Row], tools: list[Tool], figures: Figures) -> None:
    print("| row | |", " | ".join(tool.name for tool in tools), "| Retape's ratio | target |")
    print("| --- " * (len(tools) + 4) + "|")
    for key, row in rows.items():
        own, base = figures.get((key, Retape.key)), figures.get((row.base_row or key, row.base_tool.key))
        ratio = own / base if own and base else None
        divisor = " ".join(filter(None, [row.base_tool is not Retape and row.base_tool.name, row.base_row]))
        cells = [key, row.title, *(spelled(figures.get((key, tool.key))) for tool in tools)]
        print("|", " | ".join([*cells, f"{ratio:.3g} of {divisor}" if ratio else "", _verdict(row, own, ratio)]), "|")


def _verdict(row: Row, own: float | None, ratio: float | None) -> str:
    if row.most_ms and own is not None:
        return f"≤ {row.most_ms:g} ms: {'met' if own <= row.most_ms else 'missed'}"
    return f"≤ {row.most:g}: {'met' if ratio <= row.most else 'missed'}" if row.most and ratio else ""


def main() -> None:
    keys = list(table(1))
    names = f"Rows: {', '.join(keys)}. Tools: {', '.join(TOOLS)}."
    parser = argparse.ArgumentParser("bench/compare", description=__doc__, epilog=names)
    parser.add_argument("names", nargs="*", metavar="ROW|TOOL", help="by default all, but for the rows of 50,000")
    parser.add_argument("--quick", action="store_true", help="a fiftieth of the work, to check that it runs")
    parser.add_argument("--rounds", type=int, help="measure each figure this many times")
    given = parser.parse_args()
    if unknown := set(given.names) - {*keys, *TOOLS}:
        parser.error(f"no row or tool is named {', '.join(sorted(unknown))}. {names}")
    everything = table(50 if given.quick else 1)
    chosen = set(given.names) & set(keys) or {key for key in keys if everything[key].by_default}
    chosen |= {everything[key].base_row or key for key in chosen}
    rows = {key: row for key, row in everything.items() if key in chosen}
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(Path(folder), given.quick)
        tools = [TOOLS[key](stage) for key in [key for key in TOOLS if key in given.names] or TOOLS]
        figures = measure(rows, tools, given.rounds or (1 if given.quick else None))
    print_table(rows, tools, figures)
    if any(map(math.isnan, figures.values())):
        sys.exit("A tool failed, where the table has nan. Its errors are above.")


main()
