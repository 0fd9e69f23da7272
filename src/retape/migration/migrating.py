"""The steps of a migration: observe under vcrpy, convert, learn the noise, settle the drift, verify."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import tomlkit

from retape.errors import InputError, RetapeError
from retape.interchange.source import Malformed
from retape.learn.proposals import Attempt, Table, merged, propose
from retape.learn.rulefile import add_rules
from retape.matching.report import Report
from retape.migration.conversion import Opened, redaction_rules
from retape.migration.drift import accept, by_field, cassette_of
from retape.migration.suite import SuiteRun, run_suite
from retape.regression.cases.comparing import Compared
from retape.sandbox.addresses import is_local
from retape.session.replay_plan import ReplayPlan
from retape.session.spec import SessionSpec
from retape.settings.loading import FILE_NAME, find_file, load_settings
from retape.terminal import one_line, plural, say
from retape.textfile import read_text

_LISTED = 200


class Migration:
    def __init__(self, command: Sequence[str], scratch: Path) -> None:
        self._command, self._scratch = command, scratch
        self._written: dict[str, list[Opened]] = {}
        """The cassettes that this migration has made, with their uses."""
        self._left: list[str] = []
        """What could not be carried over, a line each."""

    def run(self, wants_drift: Callable[[], bool]) -> bool:
        """Whether every test that passed under vcrpy passes now. `wants_drift` is asked if there is any."""
        say("running the suite under vcrpy, offline")
        before = run_suite(self._command, self._scratch, "observe")
        if not before.users:
            raise InputError("no test opened a vcrpy cassette. Give the pytest command that runs those tests.")
        opened = [Opened.read(log) for log in before.files("opened")]
        self._file = _settings_file(opened)
        _turn_on(self._file)
        if count := self._add_rules("redact", list(redaction_rules(opened))):
            say(f"added {plural(count, 'rule')} to redact what vcrpy's filters name")
        self._convert(opened, before)
        # A test that failed on a cassette of Retape's may have drift that an earlier migration left.
        on_vcrpy = {test for each in opened for test in each.tests}
        self._tests = {test for test in before.users if before.outcomes.get(test) == "passed" or test not in on_vcrpy}
        self._tests -= {test for test, outcome in before.outcomes.items() if outcome == "skipped"}
        failed = self._settle(wants_drift) if self._tests else []
        if self._written:
            say(f"wrote {plural(len(self._written), 'cassette')} beside vcrpy's, and settings to {_shown(self._file)}")
        self._left += _unopened(opened)
        _list("not carried over:", self._left)
        _list(
            "these filters will not run on new recordings. If they take out secrets, add [[redact]] rules:",
            sorted({name for each in opened for name in each.own_filters}),
        )
        _list(f"{_tests(len(failed), 'fail')} now:", failed)
        if self._tests and not failed:
            say(f"{_tests(len(self._tests), 'use')} cassettes, and none fails. The command now replays with Retape.")
        elif not failed:
            say("no test with a cassette passes under vcrpy when offline, so there is nothing to move.")
        return not failed and bool(self._tests)

    def _convert(self, opened: list[Opened], before: SuiteRun) -> None:
        tables: list[Table] = []
        plays: dict[str, object] = {}
        for each in opened:
            if problem := _why_not(each, before):
                self._left.append(f"{each.tests[0] if each.tests else _shown(each.source)}: {problem}")
                continue
            if not (each.interactions or each.closed_ports or os.path.exists(each.source)):
                continue
            settings = load_settings(folder=Path(each.shared).parent)
            play = each.interactions, each.played, each.closed_ports
            location = each.shared if plays.setdefault(each.shared, play) == play else each.own
            try:
                if location not in self._written:
                    each.write(location, settings)
                tables += [table for table in each.filter_rules(settings) if table not in tables]
            except (RetapeError, Malformed) as error:
                self._left.append(f"{_shown(each.source)}: {error}")
            else:
                self._written.setdefault(location, []).append(each)
        if count := self._add_rules("ignore", tables):
            say(f"{plural(count, 'part')} that vcrpy's filters change will not count")

    def _settle(self, wants_drift: Callable[[], bool]) -> list[str]:
        """Returns a line for each test that fails."""
        say(f"comparing the requests of {plural(len(self._tests), 'test')} with their cassettes")
        run, compared = self._compare_without_noise()
        gave_back = self._give_back(run)
        compared = [each for each in compared if each.tape.exists()]
        drifted = {each.test for each in compared if each.requests}
        if drifted:
            _list(f"{_tests(len(drifted), 'send', 'no longer ')} what was recorded:", list(by_field(compared)))
            if not wants_drift():
                say("the cassettes keep the recorded requests. To accept today's: retape migrate --accept -- …")
                return sorted(drifted | set(self._failed(run)))
            say(
                f"accepted in {plural(accept(compared), 'cassette')}, marked as stale. To renew: pytest --retape update"
            )
        if (drifted or gave_back) and self._tests:
            run = run_suite(self._command, self._scratch, "verify", self._tests)
        # Noise in a field that the recording lacked could not be learned until that field was accepted.
        if drifted.intersection(self._failed(run)):
            self._compare_without_noise()
            run = run_suite(self._command, self._scratch, "verify", self._tests)
        return [test + run.error_of(test) for test in self._failed(run)]

    def _compare_without_noise(self) -> tuple[SuiteRun, list[Compared]]:
        run, compared = self._compare()
        if not any(each.changes for each in compared):
            return run, compared
        run, again = self._compare()
        if count := self._add_rules("ignore", _noise(compared, again)):
            say(f"learned {plural(count, 'rule')} for values that are new in every run")
            return self._compare()
        return run, again

    def _compare(self) -> tuple[SuiteRun, list[Compared]]:
        run = run_suite(self._command, self._scratch, "compare", self._tests)
        return run, [pickle.loads(file.read_bytes()) for file in run.files("compared")]

    def _failed(self, run: SuiteRun) -> list[str]:
        return sorted(test for test in self._tests if run.outcomes.get(test) in (None, "failed"))

    def _give_back(self, run: SuiteRun) -> bool:
        """Leave to vcrpy the tests that fail even when every request is answered, so that the suite stays green."""
        failed, count = set(self._failed(run)), len(self._written)
        for location, uses in list(self._written.items()):
            tests = sorted(failed.intersection(test for each in uses for test in each.tests))
            if tests and os.path.exists(uses[0].source):
                os.unlink(location)
                del self._written[location]
                problem = f"it fails under Retape{run.error_of(tests[0])}"
                self._left.append(f"{tests[0]}: {problem}, so {_shown(uses[0].source)} stays with vcrpy")
        return len(self._written) < count

    def _add_rules(self, kind: str, tables: list[Table]) -> int:
        known = load_settings(folder=self._file.parent).rule_tables[kind]
        if new := [table for at, table in enumerate(tables) if table not in known and table not in tables[:at]]:
            add_rules(self._file, {kind: new})
        return len(new)


def _why_not(opened: Opened, before: SuiteRun) -> str | None:
    outcomes = {before.outcomes.get(test, "failed") for test in opened.tests}
    if "failed" in outcomes:
        return "it fails under vcrpy when offline" + next(filter(None, map(before.error_of, opened.tests)), "")
    if outcomes == {"skipped"}:
        return "it was skipped" if opened.interactions else None
    for problem, uris in (("expects vcrpy to refuse", opened.missed), ("has vcrpy ignore", opened.ignored)):
        if hosts := sorted({host for uri in uris if not is_local(host := urlsplit(uri).hostname or "")}):
            return f"it {problem} a request to {hosts[0]}"
    return None


def _noise(first: list[Compared], second: list[Compared]) -> list[Table]:
    """Rules for the values that differ between two runs of one test."""
    later = {(each.test, each.own): each for each in second}
    tables: list[Table] = []
    for one in first:
        if one.changes and (other := later.get((one.test, one.own))):
            cassette = cassette_of(one)
            keyer = ReplayPlan(cassette, SessionSpec(load_settings(folder=one.tape.parent))).keyer
            attempts = [Attempt(Report("", divergences=each.changes), each.asked, 0) for each in (one, other)]
            tables += [table for found in propose(cassette, keyer, attempts) for table in found]
    return merged(tables)


def _settings_file(opened: list[Opened]) -> Path:
    """The one that the cassettes are under, or else a new one above them all: here, if that is."""
    here = Path.cwd()
    top = Path(os.path.commonpath([Path(each.shared).parent for each in opened] or [here]))
    return find_file(top) or Path(os.path.commonpath([top, here])) / FILE_NAME


def _turn_on(file: Path) -> None:
    """Set `vcrpy`, and leave the rest of the file as it is."""
    if not file.exists() or not load_settings(folder=file.parent, environ={}).vcrpy:
        document = tomlkit.parse(read_text(file) if file.exists() else "")
        document["vcrpy"] = True
        file.write_bytes(tomlkit.dumps(document).encode())


def _unopened(opened: list[Opened]) -> Iterator[str]:
    sources = {Path(each.source) for each in opened}
    for folder, suffix in sorted({(source.parent, source.suffix) for source in sources if source.suffix}):
        for file in sorted(set(folder.glob(f"*{suffix}")) - sources):
            if not file.with_suffix(".tape").exists():
                yield f"{_shown(file)}: no test opened it by its own name"


def _tests(count: int, verb: str, adverb: str = "") -> str:
    return f"{plural(count, 'test')} {adverb}{verb}{'s' * (count == 1)}"


def _list(title: str, lines: Sequence[str]) -> None:
    if lines:
        more = [f"and {len(lines) - _LISTED:,} more"] * (len(lines) > _LISTED)
        say("\n  ".join([title, *map(one_line, lines[:_LISTED]), *more]))


def _shown(path: str | Path) -> str:
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else str(path)
