"""Makes cassettes, and rules for the filtered parts, from what vcrpy loaded and played."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from retape.interchange.capture import ImportedRun
from retape.interchange.importing import Choice, import_file
from retape.interchange.source import Fields, SourceFile
from retape.interchange.vcr_reader import read_vcr
from retape.jsontext.paths import spell
from retape.matching.differences import differences
from retape.regression.cases.comparing import ANY_ORDER
from retape.sandbox.addresses import is_local
from retape.settings.schema import Settings
from retape.store.events import Role
from retape.store.metadata import Seal
from retape.store.reader import open_cassette
from retape.store.writer import write_cassette

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_NO_ANSWER = {"status": {"code": 200, "message": ""}, "headers": {}, "body": {"string": ""}}


@dataclass(slots=True)
class Opened:
    """One use of a vcrpy cassette."""

    log: Path
    tests: list[str]
    source: str
    shared: str
    own: str
    interactions: list[dict[str, Any]]
    played: list[int]
    filtered: list[list[dict[str, Any]]]
    """Each request as it was sent, and as the suite's filters left it."""
    missed: list[str]
    ignored: list[str]
    callers: list[str]

    @classmethod
    def read(cls, log: Path) -> Opened:
        def with_bytes(value: dict[str, Any]) -> Any:
            return base64.b64decode(value["$bytes"]) if value.keys() == {"$bytes"} else value

        return cls(log, **json.loads(log.read_bytes(), object_hook=with_bytes))

    @property
    def closed_ports(self) -> list[int]:
        """Those on localhost that it asked for and got no answer from, as in a test of a connection error."""
        urls = [urlsplit(uri) for uri in self.missed]
        return sorted(
            {url.port or (443 if url.scheme == "https" else 80) for url in urls if is_local(url.hostname or "")}
        )

    @property
    def unused(self) -> list[int]:
        return sorted(set(range(len(self.interactions))) - set(self.played))

    def write(self, location: str, settings: Settings) -> None:
        """The played calls are steps, in the order and as often as they came. The others are optional."""
        source, draft = self.log.with_suffix(".yaml"), self.log.with_suffix(".tape")
        interactions = [self.interactions[index] for index in (*self.played, *self.unused)]
        source.write_text(yaml.dump({"interactions": interactions}, Dumper=_DUMPER), "utf-8")
        import_file(str(source), str(draft), replace(settings, recipients=(), sign_key=None), Choice())
        imported = open_cassette(str(draft))
        events = (
            replace(each, role=Role.OPTIONAL) if each.seq > len(self.played) else each for each in imported.events()
        )
        header = replace(
            imported.header,
            labels=imported.header.labels | ({ANY_ORDER: "any"} if len(set(self.callers)) > 1 else {}),
            # The suite has run without the others, and may test what happens then.
            secret_variables={
                name: text for name, text in imported.header.secret_variables.items() if name in os.environ
            },
            expires=None,
        )
        seal = replace(imported.seal or Seal(), refused=self.closed_ports)
        Path(location).parent.mkdir(parents=True, exist_ok=True)
        write_cassette(location, header, events, seal, settings.access)

    def filter_rules(self, settings: Settings) -> Iterator[dict[str, Any]]:
        """An `[[ignore]]` table for each part that counts for Retape and that a filter removed or replaced."""
        redactor = settings.redactor({})
        keyer = settings.keyer(redactor)
        for pair in (pair for pair in self.filtered if pair[0] != pair[1]):
            calls = self._read([{"request": request, "response": _NO_ANSWER} for request in pair]).calls
            sent, kept = (keyer.read(redactor.request(call.request)).form for call in calls)
            for difference in differences(kept, sent):
                part, *below = difference.steps
                if below and part in ("query", "headers", "body"):
                    field = {"json": spell(below)} if part == "body" else {str(part).removesuffix("s"): below[0]}
                    yield {"host": calls[0].request.origin.host, **field, "reason": "filtered under vcrpy"}

    def _read(self, interactions: list[dict[str, Any]]) -> ImportedRun:
        return read_vcr(Fields({"interactions": interactions}), SourceFile(str(self.log)))
