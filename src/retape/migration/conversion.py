"""Makes cassettes, and rules for the filtered parts, from what vcrpy loaded and played."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import yaml

from retape.interchange.capture import ImportedRun
from retape.interchange.importing import Choice, import_file
from retape.interchange.source import Fields, SourceFile
from retape.interchange.vcr_reader import read_vcr
from retape.jsontext.paths import spell
from retape.jsontext.values import obj
from retape.matching.differences import differences
from retape.regression.cases.comparing import ANY_ORDER
from retape.sandbox.addresses import is_local
from retape.settings.schema import Settings
from retape.store.events import Request, Role
from retape.store.metadata import Seal
from retape.store.reader import open_cassette
from retape.store.writer import write_cassette

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_NO_ANSWER = {"status": {"code": 200, "message": ""}, "headers": {}, "body": {"string": ""}}
_REASON = "filtered under vcrpy"
_ABOUT_THE_CLIENT = re.compile(
    r"(accept|content|transfer|cache|x-stainless)\b.*|host|connection|user-agent|.*date", re.I
)
"""Suites filter these headers for tidiness. Redacting one would take words such as "python" out of prompts too."""
_PASSWORD = "open-sesame-at-the-gate"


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
    filtered_names: list[list[str]]
    """A place and a name for each entry of `filter_headers` and its like."""
    own_filters: list[str]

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
        settings = replace(settings, redact=())  # A rule would also change the other places that hold its value.
        redactor = settings.redactor({})
        keyer = settings.keyer(redactor)
        for pair in (pair for pair in self.filtered if pair[0] != pair[1]):
            calls = self._read([{"request": request, "response": _NO_ANSWER} for request in pair]).calls
            sent, kept = (keyer.read(redactor.request(call.request)).form for call in calls)
            for difference in differences(kept, sent):
                part, *below = difference.steps
                if below and part in ("query", "headers", "body"):
                    field = {"json": spell(below)} if part == "body" else {str(part).removesuffix("s"): below[0]}
                    yield {"host": calls[0].request.origin.host, **field, "reason": _REASON}

    def _read(self, interactions: list[dict[str, Any]]) -> ImportedRun:
        return read_vcr(Fields({"interactions": interactions}), SourceFile(str(self.log)))


def redaction_rules(opened: Sequence[Opened]) -> Iterator[dict[str, Any]]:
    """`[[redact]]` tables, so that what the filters kept out of vcrpy's files stays out of new recordings."""
    sent = {name.lower() for each in opened for request, _ in each.filtered for name in request["headers"]}
    answered = {
        name.lower() for each in opened for call in each.interactions for name in obj(call, "response", "headers")
    }
    for place, name in dict.fromkeys((place, name) for each in opened for place, name in each.filtered_names):
        if not name or _is_a_credential(place, name):
            continue
        # vcrpy's filter does nothing to a response's header, but a rule would.
        if place == "header" and (_ABOUT_THE_CLIENT.fullmatch(name) or name.lower() in answered - sent):
            continue
        if place == "header":
            yield {"header": name.lower(), "reason": _REASON}
        else:
            yield {"query": name, "reason": _REASON}  # which covers a form's field too
        if place == "body":
            yield {"json": spell([name]), "reason": _REASON}


def _is_a_credential(place: str, name: str) -> bool:
    """Whether it is redacted by default, even with a value that does not look generated."""
    value = f"session={_PASSWORD}" if name.lower().endswith("cookie") else _PASSWORD
    headers = {"content-type": "application/json"} | ({name: value} if place == "header" else {})
    target = f"/?{urlencode({name: value})}" if place == "query" else "/"
    body = json.dumps({name: value} if place == "body" else {}).encode()
    request = Request.at("POST", f"https://example.test{target}", list(headers.items()), body)
    kept = Settings().redactor({}).request(request)
    return _PASSWORD not in f"{kept.target}{kept.headers}{kept.body.read().decode()}"
