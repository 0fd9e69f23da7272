"""The causes of a divergence that lie outside the traffic: files, caches, credentials and the clock."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator, Sequence

from retape.matching.causes import is_telemetry
from retape.matching.downloads import download_advice, find_download
from retape.matching.report import Reason, Report
from retape.runner.restoration import Restoration
from retape.sandbox.areas import is_cache, is_disposable
from retape.session.credentials import DOTENV, missing
from retape.session.replay_plan import ReplayPlan
from retape.settings.schema import Clock, Files
from retape.store.snapshot import FileChange
from retape.terminal import plural

_DAY = 86400
_ADDRESSED = re.compile(r"(GET|POST) ([^/\s]+)(/\S*)")


def likely_causes(plan: ReplayPlan, restoration: Restoration, report: Report, run: str) -> Iterator[str]:
    """A line for each, with what mends it. `run` is the cassette and the command, as the user would type them."""
    first = report.divergences[0]
    if first.operation.startswith(("GET ", "HEAD ")) and first.reason is not Reason.UNCONSUMED:
        yield from _download(plan, first.operation, run)
    if restoration.lacked_folder and "embed" in first.operation.lower():
        yield (
            "The chunks name their file, so a folder with a longer or shorter path moves the cuts. Replay in "
            f"{restoration.lacked_folder}, or keep the path out of the chunks' metadata and record again."
        )
    yield from _side_call(report)
    yield from _credentials(plan, restoration, run)
    yield from _files(plan, restoration, run)
    if plan.clock.kind is Clock.REAL and time.time() - plan.cassette.header.time > _DAY and first.differences:
        if plan.clock.refused:
            yield f"If it depends on the date: it saw today's, since {plan.clock.refused}. `retape doctor` has the fix."
        elif any("20" in str(each.expected) or "17" in str(each.expected) for each in first.differences):
            yield f"If it depends on the date: retape replay --clock recorded {run}"


def file_notes(report: Report) -> Iterator[str]:
    """For a replay that matched: what it did to the files, if those writes were thrown away."""
    files = report.files or {}
    if changes := files.get("changes"):
        yield f"Changes to {plural(len(changes), 'file')} were thrown away. --save-files DIR keeps them."
    others = [each["path"] for each in changes or () if each["asRecorded"] is False] + files.get("notRepeated", [])
    if others:
        yield f"Not as the recording left them: {_listed(others)}."


def _download(plan: ReplayPlan, operation: str, run: str) -> Iterator[str]:
    download, host = find_download(operation), operation.split(" ")[1].partition("/")[0].partition(":")[0]
    if download or (plan.addresses and all(host != known for known, _ in plan.addresses)):
        yield download_advice(download, f"retape record --force {run}")


def _side_call(report: Report) -> Iterator[str]:
    first = report.divergences[0]
    if (address := _ADDRESSED.fullmatch(first.operation)) is None:
        return
    method, host, path = address.groups()
    rule = f'[[background]] with method = "{method}" and host = {json.dumps(host)} and path = {json.dumps(path)}'
    is_alone = all(each.operation == first.operation for each in report.divergences)
    if method == "POST" and is_telemetry(first.operation):
        yield f"If this is telemetry, this rule in retape.toml leaves it out: {rule}"
    elif (
        method == "GET" and first.reason is Reason.UNEXPECTED and not first.cause and is_alone and not report.exit_code
    ):
        yield (
            "All else went as recorded. If this call does not matter, such as a check on a timer, this rule in "
            f"retape.toml leaves it out: {rule} and status = 404"
        )


def _credentials(plan: ReplayPlan, restoration: Restoration, run: str) -> Iterator[str]:
    seal, given = plan.cassette.seal, {**plan.spec.environ, **plan.placeholders}
    for file in missing(seal.credentials if seal else [], plan.spec):
        if file.kind != DOTENV:
            yield f"The recording had the credential file {file.name}, which is missing here."
            continue
        if unset := [name for name in file.sections.get("variables", {}) if name not in given]:
            yield f"The recording had a .env file, which is missing here. You may need to set {_listed(unset, 8)}."
        if not restoration.discards:
            yield f"If the agent opens .env itself, this gives it a stand-in: retape replay --files discard {run}"


def _files(plan: ReplayPlan, restoration: Restoration, run: str) -> Iterator[str]:
    def is_filled_cache(change: FileChange) -> bool:
        return is_cache(change.area, change.path) and (change.before is None or is_disposable(change.area, change.path))

    caches = [change.name for change in restoration.left if is_filled_cache(change)]
    others = [change for change in restoration.left if not (is_filled_cache(change) or change.is_folder)]
    files = [change.name for change in sorted(others, key=lambda change: change.before is None)]
    if plan.settings.files is Files.REAL and (caches or (files and restoration.has_snapshot)):
        yield f"The recording changed {_listed(caches + files)}. To undo that in replay, leave out --files real."
        return
    if caches:
        yield f"The recording filled {_listed(caches)}, which could not be hidden. Remove that, and replay again."
    if files and restoration.has_snapshot:
        yield f"The recording changed {_listed(files)}, which cannot be rewound. If the agent reads that, put it back."
    elif files:
        yield (
            f"The recording changed {_listed(files)}. If the agent reads that: put it back before each replay, "
            f"or record from a clean state with: retape record --force --snapshot {run}"
        )


def _listed(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
