"""The rows of the table: what each measures, for which tools, and Retape's target."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from peers import Limit
from stage import Cost, Work
from tools import Mitmdump, Retape, Tool


class Row(NamedTuple):
    title: str
    figure: Callable[[Any], float | None]
    most: float | None = None
    """The most that Retape's figure may be of the figure of `base_tool` in `base_row`, which by default is this row."""
    base_row: str = ""
    base_tool: type[Tool] = Mitmdump
    most_ms: float | None = None
    """A target that is no ratio."""
    tools: tuple[type[Tool], ...] = (Tool,)
    rounds: int = 3
    by_default: bool = True

    def rounds_for(self, tool: Tool) -> int:
        """The peers are slow, and no target rests on their exact figures."""
        return self.rounds if isinstance(tool, Retape | Mitmdump | Limit) else max(self.rounds // 3, 1)


def table(scale: int) -> dict[str, Row]:
    one, many, most = Work("small", 1), Work("small", 5000 // scale), Work("small", 50_000 // scale)
    chat, timed, noisy, missed = (Work(name, 200 // scale) for name in ("chat", "timed", "noisy", "missed"))
    short, stream = Work("chat", 100 // scale), Work("stream", 2000 // scale)
    flood = Work("stream", 5000 // scale, 5000)
    few, crowd = 100 // scale, 800 // scale
    own, proxies = (Retape,), (Retape, Mitmdump)
    replay_most = functools.cache(lambda tool: tool.replay(most))

    def record(work: Work) -> Callable[[Tool], float | None]:
        return lambda tool: _cpu(tool.record(work))

    def replay(work: Work, recorded: Work | None = None) -> Callable[[Tool], float]:
        return lambda tool: tool.replay(work, recorded).cpu

    def bursts(kind: str) -> dict[str, Row]:
        row = functools.partial(Row, tools=own, rounds=1)
        among_few, among_crowd = (replay(Work(kind, size + crowd, size)) for size in (few, crowd))
        return {
            f"few-{kind}": row(f"replay CPU per request, among {few} at once on {kind}, ms", among_few),
            kind: row(f"the same, among {crowd}", among_crowd, 1.3, f"few-{kind}", Retape),
        }

    return {
        "record": Row("record CPU per small request, ms", record(Work("small", 2000 // scale)), 0.3),
        "replay": Row(f"replay CPU per small request, {many.count:,} recorded, ms", replay(many), 0.08),
        "start": Row("start to first answer, 1 recorded, s", lambda tool: tool.start_up(one), 0.3, rounds=9),
        "start-many": Row(f"the same, {many.count:,} recorded, s", lambda tool: tool.start_up(many), 0.1),
        "record-chat": Row(f"record CPU per turn of a {chat.count}-turn chat, ms", record(chat), 0.8),
        "chat": Row("replay CPU per turn of it, ms", replay(chat), 0.12),
        "timed": Row("the same, with the time in each tool result", replay(timed), 0.3, "chat", tools=own),
        "noisy": Row("the same, with a new duration and commit hash too", replay(noisy), None, "chat", tools=own),
        "missed": Row("the timed chat, when every turn misses", replay(missed, timed), 2, "timed", Retape, tools=own),
        "size": Row("cassette of the chat, MB", lambda tool: tool.size(chat), 0.01, rounds=1),
        "record-short": Row(
            f"CPU of all of `record`, {short.count} turns, s", lambda tool: tool.record(short).whole, tools=own
        ),
        "scan": Row(
            "CPU of all of `scan` of it, s", lambda tool: tool.scan(short), 1, "record-short", Retape, tools=own
        ),
        "token": Row(
            "record CPU per streamed token, sent with no pause, ms", record(flood), most_ms=0.107, tools=proxies
        ),
        "paced": Row("the same, sent one by one", record(stream), tools=proxies, rounds=1),
        "lag": Row(
            "lag added to a streamed token, ms", lambda tool: tool.lag(stream), most_ms=2, tools=proxies, rounds=1
        ),
        **bursts("tasks"),
        **bursts("threads"),
        "large": Row(
            f"replay CPU per small request, {most.count:,} recorded, ms",
            lambda tool: replay_most(tool).cpu,
            1.2,
            "replay",
            Retape,
            tools=proxies,
            rounds=1,
            by_default=False,
        ),
        "memory": Row(
            f"replay memory, {most.count:,} recorded, MB",
            lambda tool: replay_most(tool).memory,
            0.25,
            tools=proxies,
            rounds=1,
            by_default=False,
        ),
    }


def _cpu(cost: Cost | None) -> float | None:
    return None if cost is None else cost.cpu
