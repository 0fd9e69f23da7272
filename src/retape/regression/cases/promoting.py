"""Writing a case file from a cassette. The command is replayed, so that the case asserts only what was seen to hold."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from retape.analysis.story import read_story
from retape.errors import CommandError, InputError
from retape.paths import relative_path
from retape.regression.cases.case import Allowance, Case, MatchMode, read_case
from retape.regression.cases.drafting import Draft, draw
from retape.regression.cases.judging import Judged, judge
from retape.regression.cases.observed_calls import ObservedRun, calls_of
from retape.regression.cases.stripping import STRIPPED, spare_fields, stripped
from retape.regression.forks.fork import check_is_not
from retape.regression.lineage import fork_header, inherited_settings, is_saved_miss
from retape.settings.schema import Settings
from retape.store.access import Access, access_for_copy
from retape.store.cassette import Cassette
from retape.store.library import is_remote
from retape.store.metadata import Seal
from retape.store.reader import open_cassette
from retape.store.snapshot import pack_changes, unpack_changes
from retape.store.writer import write_cassette
from retape.terminal import plural

_NOISE_LENGTH = 4


@dataclass(frozen=True, slots=True)
class PromoteOptions:
    tags: Sequence[str] = ()
    behaviour: bool = False
    never: Sequence[str] = ()
    env: dict[str, str] = field(default_factory=dict)
    stdin: str = ""
    timeout: float | None = None
    run: bool = True
    strip: bool = False
    force: bool = False


@dataclass(slots=True)
class Promoted:
    text: str
    assertions: int
    failures: list[str] | None
    """Why the case fails as things stand. None if it was not run."""
    remarks: list[str]


def promote(
    cassette: Cassette, path: Path, command: Sequence[str], options: PromoteOptions, settings: Settings
) -> Promoted:
    document = _heading(cassette, path, command, options, settings)
    remarks = [
        f"step {entry.seq} is a miss that a trial saved, and the case will replay it as that error. "
        f"To give it an answer: retape fork {cassette.name} NEW --at {entry.seq} --status 200 --body ..."
        for entry in cassette.entries
        if is_saved_miss(entry)
    ]
    if document["command"] != list(command) or document.get("env", {}) != options.env:
        remarks.append("secrets in the command or its variables were left out of the case.")

    def run(drafts: list[Draft], tape: Cassette = cassette) -> Judged:
        return judge(_case(document, drafts, path), tape, settings)

    story, forbidden = read_story(cassette), [{"never": name} for name in options.never]
    first, failures = None, None
    if options.run:
        try:
            first = run([])
        except CommandError as error:
            failures = [str(error)]
    if first is not None and first.has_consequences:
        document["allow"] = [Allowance.CONSEQUENCES.value]
        first = run([])
    if first is None or first.divergences or first.replayed.timed_out:
        # A run that went astray is no model of what should happen, but the recording is.
        recorded = ObservedRun(
            calls_of((event, True) for event in cassette.events()), (cassette.seal or Seal()).exit_code
        )
        drafts = draw(story, recorded) + forbidden
        failures = first.failures[:1] if first else failures
        if options.strip:
            raise InputError(f"--strip needs a command that replays, and this one does not: {(failures or [''])[0]}")
        return Promoted(_spelled(document, drafts), len(drafts), failures, remarks)

    if cassette.seal and cassette.seal.exit_code is not None and not first.has_consequences:
        first.conduct.exit_code = cassette.seal.exit_code
    drafts = draw(story, first.conduct, _noise(first))
    # What does not hold in a second run changes from run to run.
    second = run(drafts + forbidden)
    drafts = [
        draft for draft, check in zip(drafts, second.checks, strict=False) if not check.problem or "exit_code" in draft
    ]
    drafts += [draft for draft in forbidden if draft not in drafts]
    case = _case(document, drafts, path)
    failures = second.failures[:1] if second.divergences else _problems(case, second.conduct)
    if options.strip:
        location = str(path.with_suffix(".tape"))
        remarks.append(_strip(cassette, location, case, second, settings, options.force))
        document["cassette"] = os.path.basename(location)
    return Promoted(_spelled(document, drafts), len(drafts), failures, remarks)


def _heading(
    cassette: Cassette, path: Path, command: Sequence[str], options: PromoteOptions, settings: Settings
) -> dict[str, Any]:
    redactor = inherited_settings(cassette, settings).redactor({**os.environ, **options.env})
    here = os.path.realpath(path.parent)

    def relative(place: str) -> str:
        return relative_path(os.path.realpath(place), here)

    optional = {
        "timeout": options.timeout,
        "stdin": redactor.text(options.stdin),
        "env": {name: redactor.text(value) for name, value in options.env.items()},
    }
    return {
        "cassette": cassette.name if is_remote(cassette.name) else relative(cassette.name),
        "command": redactor.command(command),
        "folder": relative("."),
        "tags": list(options.tags),
        "match": (MatchMode.BEHAVIOUR if options.behaviour or options.strip else MatchMode.EXACT).value,
    } | {key: value for key, value in optional.items() if value}


def _case(document: dict[str, Any], drafts: list[Draft], path: Path) -> Case:
    return replace(read_case(document | {"assert": drafts}, path, path.stem), folder=Path.cwd())


def _problems(case: Case, conduct: ObservedRun) -> list[str]:
    return [f"{each}: {problem}" for each in case.assertions if (problem := each.problem(conduct))]


def _noise(judged: Judged) -> set[str]:
    differences = [each.difference for each in judged.replayed.report.tolerated]
    values = {str(value) for each in differences for value in (each.expected, each.received) if value is not None}
    return {value for value in values if len(value) >= _NOISE_LENGTH}


def _strip(cassette: Cassette, location: str, case: Case, before: Judged, settings: Settings, force: bool) -> str:
    check_is_not(cassette, location)
    keyer, output = before.replayed.session.matcher.keyer, before.conduct.output
    header = fork_header(cassette, "stripped to what a case needs")
    header = replace(header, normalisation=keyer.name, labels={STRIPPED: "true"})
    seal = cassette.seal or Seal()
    # A replay needs the files only as they were before the run.
    files = (
        each._replace(after=each.after and each.after._replace(content=None)) for each in unpack_changes(seal.files)
    )
    seal = replace(seal, command=[], files=pack_changes(files))

    def write(place: str, fields: set[str], access: Access, force: bool) -> None:
        events = stripped(cassette, output, fields, keyer, settings.match_headers)
        write_cassette(place, header, events, seal, access_for_copy(cassette, access), force=force)

    def outcome(judged: Judged) -> object:
        divergences = [(each.operation, each.reason) for each in judged.replayed.report.divergences]
        return divergences, sorted(call.name for call in judged.conduct.calls), _problems(case, judged.conduct)

    def passes_without(fields: set[str]) -> bool:
        own = Access(identity=settings.identity)
        with tempfile.TemporaryDirectory(prefix="retape-") as folder:
            write(place := os.path.join(folder, "trying.tape"), fields, own, False)
            return outcome(judge(case, open_cassette(place, own), settings)) == outcome(before)

    if not passes_without(set()):
        raise InputError("this run does not replay without its prompts, so it cannot be stripped. Leave out --strip.")
    fields = spare_fields(cassette, output, passes_without)
    write(location, fields, settings.access, force)
    named = f" ({', '.join(sorted(fields)[:12])})" if fields else ""
    return f"{location} is a fork without prompts, inputs, or the unused text of {plural(len(fields), 'field')}{named}."


def _spelled(document: dict[str, Any], drafts: list[Draft]) -> str:
    lines = [_line(key, value) for key, value in document.items()]
    for draft in drafts:
        lines += ["", "[[assert]]"]
        for key, value in draft.items():
            if key == "schema" and isinstance(value, dict):
                lines += [_line(name, inner, "schema.") for name, inner in value.items() if name != "properties"]
                lines += [_line(name, inner, "schema.properties.") for name, inner in value["properties"].items()]
            else:
                lines.append(_line(key, value))
    return "\n".join(lines) + "\n"


def _line(key: str, value: Any, prefix: str = "") -> str:
    return f"{prefix}{key if re.fullmatch('[A-Za-z0-9_-]+', key) else _inline(key)} = {_inline(value)}"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_line(key, inner) for key, inner in value.items())} }}" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    # JSON's escapes are all TOML 1.0's too.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
