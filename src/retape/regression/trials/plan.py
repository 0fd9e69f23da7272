"""What a trial will do, settled in full before the first live call is paid for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from retape.dialects.endpoints import endpoints_at
from retape.errors import CassetteError, InputError
from retape.regression.cases.case import Case
from retape.regression.endpoints import ModelEndpoint
from retape.regression.forks.fork import check_is_not
from retape.regression.lineage import fork_header
from retape.regression.updates.live_model import check_branch, model_endpoints
from retape.regression.updates.tokens import token_endpoints
from retape.settings.schema import Settings
from retape.store.access import Access, access_for_copy
from retape.store.cassette import Cassette
from retape.store.events import Kind, Request
from retape.store.library import exists
from retape.store.reader import open_for_replay

_CANDIDATE = re.compile(r"(\w[\w.+-]{0,99})(?::(?:([A-Za-z_]\w*)=(.*))?)?", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Subject:
    """One recorded run that the candidates are tried against."""

    case: Case
    """For a bare cassette, a case with no name and no assertions."""
    cassette: Cassette
    settings: Settings
    live: list[ModelEndpoint]
    access: Access
    """For writing its forks."""


@dataclass(frozen=True, slots=True)
class TrialPlan:
    subjects: list[Subject]
    candidates: list[Candidate]
    out: str
    reason: str
    repeat: int
    max_live_calls: int
    allow_remote_tools: bool
    force: bool
    branch: int | None = None
    also_live: Sequence[ModelEndpoint] = ()
    """What --live named."""

    @property
    def live(self) -> list[str]:
        """The models, and the token exchanges that they need."""
        endpoints = (each for subject in self.subjects for each in (*subject.live, *token_endpoints(subject.cassette)))
        return list(dict.fromkeys(map(str, endpoints)))

    @property
    def not_live(self) -> list[str]:
        """A warning for each endpoint that --live named in vain."""
        advice = 'If it is one, give it kind = "model" under [[kinds]] in retape.toml.'
        unused = (each for each in self.also_live if all(each not in subject.live for subject in self.subjects))
        return [f"{each} is not a model's endpoint, so it is not live. {advice}" for each in unused]

    def runs(self) -> Iterable[tuple[Subject, Candidate, str]]:
        """With where each is saved. Round by round, so that a trial cut short has tried all candidates alike."""
        for number in range(1, self.repeat + 1):
            for subject in self.subjects:
                for candidate in self.candidates:
                    file = f"{candidate.name}.{number}.tape" if self.repeat > 1 else f"{candidate.name}.tape"
                    yield (
                        subject,
                        candidate,
                        "/".join(filter(None, [self.out.rstrip("/") or "/", subject.case.name, file])),
                    )

    def check(self) -> None:
        if not self.live:
            raise InputError(
                "no call of a model was recorded, so nothing would be live. Name the model's endpoint with --live; "
                'if Retape takes it for a tool, give it kind = "model" under [[kinds]] in retape.toml.'
            )
        for subject, _, location in self.runs():
            check_branch(subject.cassette, self.branch)
            fork_header(subject.cassette, self.reason)
            check_is_not(subject.cassette, location)
            if not self.force and exists(location):
                raise CassetteError(f"{location} already exists. Choose another --out, or pass --force.")


def read_candidates(given: Sequence[str]) -> list[Candidate]:
    """`NAME:VAR=value`. A name that comes again gets another variable. Raises ValueError."""
    candidates: dict[str, Candidate] = {}
    for text in given:
        found = _CANDIDATE.fullmatch(text)
        if found is None:
            raise ValueError("write NAME:VAR=value, or NAME alone to change nothing. NAME is letters, digits and ._+-")
        name, variable, value = found.groups()
        candidate = candidates.setdefault(name.casefold(), Candidate(name))
        if candidate.name != name:
            raise ValueError(f"{candidate.name} and {name} would share a file on some systems. Rename one")
        if variable in candidate.variables:
            raise ValueError(f"{name} sets {variable} twice. Give each candidate a name of its own")
        if variable:
            candidate.variables[variable] = value
    return list(candidates.values())


def read_endpoint(text: str) -> ModelEndpoint:
    """A URL, perhaps after a method. Raises ValueError."""
    method, _, url = text.strip().rpartition(" ")
    request = Request.at(method.upper() or ("GET" if url.startswith("ws") else "POST"), url)
    if request.path == "/" or request.origin.scheme not in ("http", "https") or "*" in request.origin.host:
        raise ValueError("it needs a host and a path")
    return ModelEndpoint(request.method, request.origin, request.path)


def subject_of(case: Case, settings: Settings, also_live: Sequence[ModelEndpoint], plaintext: bool) -> Subject:
    cassette = open_for_replay(case.cassette, settings.access)
    access = access_for_copy(cassette, settings.access, plaintext)
    if access.recipients and not access.identity:
        raise InputError("a trial reads its forks back, and these will be encrypted. Pass --identity as well.")
    named = [each for each in also_live if _may_be_a_model(each, cassette, settings)]
    live = [*model_endpoints(cassette, in_functions=False), *named]
    return Subject(case, cassette, settings, list(dict.fromkeys(live)), access)


def _may_be_a_model(endpoint: ModelEndpoint, cassette: Cassette, settings: Settings) -> bool:
    request = Request(endpoint.method, endpoint.origin, endpoint.path)
    if rule := next((rule for rule in settings.kinds if rule.scope.covers(request)), None):
        return rule.kind is Kind.MODEL
    tools = (each for each in cassette.entries if each.kind is not Kind.MODEL and each.origin == endpoint.origin)
    if any(endpoint.covers(each.request()) for each in tools):
        return False
    # A path with a wildcard may stand for a model's.
    return "*" in endpoint.path or bool(endpoints_at(endpoint.method, endpoint.path))
