"""A trial on the terminal: what will be live, and then how the candidates did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rich.cells import cell_len

from retape.analysis import figures
from retape.analysis.screen import Screen, pad
from retape.regression.trials.plan import TrialPlan
from retape.regression.trials.scoring import Json
from retape.terminal import one_line, plural

_COLUMNS = ("candidate", "passed", "assertions", "misses", "tokens", "cost", "decisions")
_MOST_OUTCOMES = 4
_MOST_PROBLEMS = 5


def announcement(plan: TrialPlan) -> str:
    runs = len(plan.subjects) * len(plan.candidates) * plan.repeat
    lines = [
        f"trial of {plural(len(plan.candidates), 'candidate')} in {plural(runs, 'run')}. These endpoints are LIVE:"
    ]
    lines += [f"  {one_line(endpoint)}" for endpoint in plan.live]
    lines.append(
        f"At most {plural(plan.max_live_calls, 'live call')}. All else is answered from the cassette, or misses."
    )
    if plan.branch:
        lines.append(f"The model is not asked before step {plan.branch}.")
    if plan.allow_remote_tools:
        lines.append("Tools that the provider runs are LIVE too.")
    return "\n  ".join(lines)


def print_trial(report: Json, screen: Screen, *, remote_tools: bool = False) -> None:
    rows = [(_COLUMNS, "dim"), *(row for candidate in report["candidates"] for row in _rows(candidate))]
    widths = [max(cell_len(cells[at]) for cells, _ in rows) for at in range(len(_COLUMNS) - 1)]
    for cells, style in rows:
        padded = [pad(cell, width + 2) for cell, width in zip(cells, widths, strict=False)]
        screen.line(("".join(padded[:2]), style), ("".join([*padded[2:], cells[-1]]), "dim" if style == "dim" else ""))
    screen.line()
    for candidate in report["candidates"]:
        problems = Counter(problem for run in candidate["runs"] for problem in _problems(run))
        for problem, count in problems.most_common(_MOST_PROBLEMS):
            screen.line((f"{candidate['name']}: ", "bold"), problem, (f" ({count} runs)" * (count > 1), "dim"))
    for warning in report["warnings"]:
        screen.line(("warning: ", "yellow"), warning)
    tools = "none to the agent's tools; the provider may have run its own" if remote_tools else "none to tools"
    screen.line(f"{plural(report['liveCalls'], 'live call')} to models, and {tools}")


def _rows(candidate: Json) -> Iterator[tuple[tuple[str, ...], str]]:
    runs = candidate["runs"]
    checks = [check["passed"] for run in runs for check in run["assertions"]]
    outcomes = Counter(run["decisions"] for run in runs).most_common(_MOST_OUTCOMES)
    decisions = [f"{count}× {text}" if len(runs) > 1 else text for text, count in outcomes] or ["not run"]
    cells = (
        candidate["name"],
        f"{sum(run['passed'] for run in runs)}/{len(runs)}",
        f"{sum(checks)}/{len(checks)}" if checks else "-",
        str(sum(len(run["misses"]) for run in runs)),
        f"{candidate['inputTokens']:,}→{candidate['outputTokens']:,}",
        figures.dollars(candidate["cost"]) or "-",
    )
    yield (*cells, decisions[0]), "green" if candidate["passed"] else "red"
    yield from (((*[""] * len(cells), text), "") for text in decisions[1:])


def _problems(run: Json) -> Iterator[str]:
    where = f"{run['case']}: " if run["case"] else ""
    if run["timedOut"]:
        yield f"{where}timed out"
    elif run["exitCode"] and not run["assertions"]:
        yield f"{where}the command exited {run['exitCode']}"
    yield from (f"{where}{check['assertion']}: {check['problem']}" for check in run["assertions"] if check["problem"])
    yield from (f"{where}not in the cassette, so not sent: {miss['operation']}" for miss in run["misses"])
