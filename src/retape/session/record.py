"""A run that writes a cassette."""

from __future__ import annotations

import asyncio
import functools
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from retape.errors import RetapeError
from retape.matching.report import Report
from retape.matching.secrets import alterations
from retape.proxy.dialling import Dialler, dialler_for
from retape.proxy.exchange import Exchange
from retape.proxy.upstream import Upstream
from retape.session.clock import zone_name
from retape.session.credentials import CredentialUse
from retape.session.handlers import SkipBackground, Switch, Unanswered
from retape.session.inputs import Inputs
from retape.session.live import Live, LivePassthrough
from retape.session.output_variables import output_variables
from retape.session.recorder import Recorder
from retape.session.session import Session
from retape.session.snapshot import kept_changes
from retape.session.spec import Outcome, SessionSpec
from retape.session.tee import Tee
from retape.session.whereabouts import places_to_keep
from retape.store.access import Access
from retape.store.body import Body
from retape.store.events import Request
from retape.store.metadata import Header, Seal
from retape.store.writer import CassetteWriter


class WritingSession(Session):
    """What all modes that write a cassette share: its header, the inputs, connections to live hosts and the seal."""

    def __init__(
        self,
        spec: SessionSpec,
        location: str,
        *,
        force: bool = False,
        header: Header | None = None,
        access: Access | None = None,
        dialler: Dialler | None = None,
        reuses_answers: bool = False,
    ) -> None:
        """A fork gives the `header` that names its parent, and the `access` that it inherits.

        With `reuses_answers`, some answers come from a cassette, and their markers must not collide with new ones.
        """
        settings = spec.settings
        header = header or new_header(spec)
        self.credentials = CredentialUse(spec)
        redactor = settings.redactor({**self.credentials.dotenv, **spec.environ})
        super().__init__(spec, redactor, Report(spec.run_id or header.run_id))
        if reuses_answers:
            redactor.renumber_markers()
        self.location, self.inputs, self.keyer = location, Inputs.to_keep(spec), settings.keyer(redactor, header.format)
        self.dialler = dialler or dialler_for(settings.upstream_ca, spec.environ, settings.client_certs)
        self.upstream = Upstream(self.dialler)
        self.files_from: Seal | None = None
        """The seal whose list of files the new one takes over, for a run on those files rewound."""
        self.unrecorded: set[str] = set()
        """The connections that were passed through because they could not be events."""
        header = replace(
            header,
            run_id=self.report.run_id,
            normalisation=self.keyer.name,
            rules=settings.rule_tables,
            places=places_to_keep(spec) if header.format > 1 else {},
            commit=_git_commit(spec.cwd),
            labels={name: redactor.text(value) for name, value in settings.labels.items()},
            secret_variables=header.secret_variables
            | {name: value for name, value in redactor.variables.items() if name in spec.environ},
        )
        writer = CassetteWriter(location, header, access or settings.access, force=force)
        self.recorder = Recorder(writer, redactor, self.keyer)
        try:
            for request, response in self.inputs.events():
                self.recorder.keep(request, response)
        except BaseException:
            self.discard()
            raise

    @property
    def calls(self) -> int:
        return self.recorder.count - len(self.inputs.values)

    async def handle(self, exchange: Exchange) -> None:
        try:
            await super().handle(exchange)
        finally:
            if self.credentials.is_looking:
                self.credentials.notice(
                    Request(
                        exchange.method, exchange.origin, exchange.target, exchange.headers, exchange.body or Body()
                    )
                )

    def discard(self) -> None:
        self.recorder.writer.discard()

    async def _conclude(self, outcome: Outcome) -> None:
        """Seal the cassette. What a run that failed has written stays, unsealed."""
        self.upstream.close()
        recorder = self.recorder
        self.report.events = recorder.count
        if recorder.under_way:
            self.fail(RetapeError(f"{recorder.under_way:,} of {recorder.count:,} events could not be written."))
        if self.error is not None:
            raise type(self.error)(f"{self.error}\n  What was recorded before that is in {recorder.writer.close()}.")
        snapshot = self.spec.settings.snapshot and outcome.files is not None
        if self.spec.settings.snapshot and not snapshot and self.files_from is None:
            self.warn("this cassette has no snapshot: only `retape record -- COMMAND` sees which files change.")
        if recorder.altered:
            self.warn(alterations(recorder.altered))
        if recorder.count and (late := [*self.redactor.vault.left_in_clear]):
            self.warn(
                f"a secret ({', '.join(late[:3])}) had already been sent as plain text, so it is in the cassette. "
                "To take it out, give it a [[redact]] rule and run `retape redact`."
            )
        seal = Seal(
            command=self.redactor.command(outcome.command),
            exit_code=outcome.exit_code,
            duration=recorder.now(),
            unrecorded=sorted(self.unrecorded),
            refused=sorted(outcome.refused),
            files=kept_changes(outcome.files, self.redactor, self.warn, snapshot=snapshot) if outcome.files else b"",
            snapshot=snapshot,
            credentials=self.credentials.files(self.redactor),
        )
        if self.files_from is not None:
            seal = replace(seal, files=self.files_from.files, snapshot=self.files_from.snapshot)
        # Other runs may share the loop, which must not wait for a disk or a bucket.
        self.location = await asyncio.to_thread(recorder.writer.seal, seal, replace=outcome.replaces)


class RecordSession(WritingSession):
    """Sends every request to its host, and records it."""

    def __init__(
        self, spec: SessionSpec, location: str, *, force: bool = False, dialler: Dialler | None = None
    ) -> None:
        super().__init__(spec, location, force=force, dialler=dialler)
        live = Live(self.upstream, self)
        forward = live if spec.settings.forward_background else None
        recorded = SkipBackground(self.keyer, self.report, Tee(live, self.recorder, self), forward)
        self.handler = Switch(_is_direct, _OwnPort(), recorded)
        self.passthrough = LivePassthrough(self.dialler, self.upstream, self.keyer, self, self.unrecorded)


class _OwnPort:
    async def handle(self, exchange: Exchange) -> Unanswered:
        return Unanswered(lambda: "Retape: this is the proxy's own port. Use it as a proxy, not as a server.")


async def _is_direct(exchange: Exchange) -> bool:
    return exchange.direct


def new_header(spec: SessionSpec) -> Header:
    keep, seed = spec.settings.keep, spec.environ.get("PYTHONHASHSEED", "")
    return Header(
        expires=None if keep is None else time.time() + keep,
        zone=zone_name(spec.environ),
        hash_seed=int(seed) if seed.isdecimal() and len(seed) <= 10 else None,
        output_variables=output_variables(spec.environ),
    )


@functools.lru_cache(16)
def _git_commit(folder: str | Path | None) -> str | None:
    command = ["git", "rev-parse", "HEAD"]
    try:
        found = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return found.stdout.decode().strip() if found.returncode == 0 else None
