"""One run's redaction. It remembers each secret that it meets, so events must pass through it in order."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from retape.jsontext.edits import edited
from retape.redaction import names
from retape.redaction.exposure import Exposure
from retape.redaction.placeholders import for_variable, is_placeholder
from retape.redaction.policy import Action, RedactRule
from retape.store.body import Body, Chunk
from retape.store.events import Event, Headers, Message, Request, Response, header

if TYPE_CHECKING:
    from retape.redaction.contents import ContentRedactor
    from retape.redaction.rewrite import Rewriter
    from retape.redaction.scrubber import MessageRedactor, Scrubber
    from retape.redaction.vault import Vault

_URL_PASSWORD = re.compile(r"\w+://[^\s/:@]*:([^\s/@]+)@")


class Redactor:
    def __init__(
        self,
        rules: Sequence[RedactRule],
        environ: Mapping[str, str],
        *,
        secret_variables: Collection[str] = (),
        plain_variables: Collection[str] = (),
    ) -> None:
        self.variables: dict[str, str] = {}
        """The placeholder for each secret variable that is set."""
        self._rules = rules
        self._exposure = Exposure()
        self._restorer: Rewriter | None = None
        self._from_environment: dict[bytes, tuple[str, str]] = {}
        self._noticed: dict[tuple[str, str], None] = {}
        self._seen: set[tuple[str, str]] = set()
        for name, value in sorted(environ.items()):
            if not value or name in plain_variables:
                continue
            if name in secret_variables or (names.is_secret_variable(name) and not names.is_setting(value)):
                self.variables[name] = self._variable(name, value.strip() or value)
            elif "@" in value and (found := _URL_PASSWORD.match(value)):
                self._variable(name, found[1])

    def _variable(self, name: str, value: str) -> str:
        secret = value.encode(errors="surrogateescape")
        if is_placeholder(secret):
            return value
        return self._from_environment.setdefault(secret, (name, for_variable(name, secret)))[1]

    @cached_property
    def _machinery(self) -> ContentRedactor:
        """A replay whose requests all come as they were recorded never needs it."""
        from retape.redaction.contents import ContentRedactor
        from retape.redaction.finder import Finder
        from retape.redaction.vault import Vault

        vault = Vault(self._exposure)
        for secret, (name, placeholder) in self._from_environment.items():
            vault.secret(secret, f"variable {name}", new=placeholder.encode())
        return ContentRedactor(Finder(vault, self._rules))

    def _contents(self, *, own: bool) -> ContentRedactor:
        contents = self._machinery
        if self._noticed:
            from retape.redaction.heads import credential_header

            contents.finder.vault.own = True
            for name, value in self._noticed:
                credential_header(contents.finder, name, value)
            self._noticed = {}
        contents.finder.vault.own = own
        return contents

    @property
    def vault(self) -> Vault:
        return self._machinery.finder.vault

    @cached_property
    def own_markers(self) -> re.Pattern[str] | None:
        """Finds the markers that are numbered in the order in which the agent sends their values."""
        if not any(rule.action is Action.MARKER for rule in self._rules):
            return None
        from retape.redaction.markers import marker_pattern

        return marker_pattern("1")

    def renumber_markers(self) -> None:
        """For a cassette that has been redacted before. Call it first."""
        if self.own_markers is not None:
            from retape.redaction.markers import marker_pattern

            pattern = rf"(?:\+(?=1555))?{marker_pattern().pattern}(?:T00:00:00Z)?"
            self._rules = (*self._rules, RedactRule.read({"pattern": pattern}, "markers"))
            self.vault.renumbers = True

    def forget_exposure(self) -> None:
        """Treat a value as a secret even if the cassette has it in the clear already. Call it first."""
        self._exposure = Exposure(remembered=0)

    def restorer(self) -> Rewriter | None:
        """In replay, gives the agent its own values back where the recorded answers have markers for them."""
        if self.own_markers is None or not self.vault.originals:
            return None
        from retape.redaction.rewrite import Rewriter

        self._restorer = self._restorer or Rewriter(self.vault.originals)
        return self._restorer

    def notice(self, request: Request) -> None:
        """Remember the credentials in the headers of a request that may need no redacting."""
        self._exposure.add(request.body, own=True)
        for pair in request.headers:
            if pair not in self._seen:
                if len(self._seen) > 10_000:
                    self._seen.clear()
                self._seen.add(pair)
                if names.is_credential_header(pair[0]) or pair[0].lower() == "cookie":
                    self._noticed[pair] = None
                elif self._rules and any(rule.header == pair[0].lower() for rule in self._rules):
                    self.headers([pair], own=True)

    def request(self, request: Request) -> Request:
        from retape.redaction.heads import for_changed_body

        generation = self._contents(own=True).finder.vault.generation
        target, headers = self._target(request.target), self.headers(request.headers, own=True)
        self._exposure.current = request.body
        body = self._request_body(request)
        self._exposure.current = None
        self._exposure.add(request.body, own=True)
        if self.vault.generation != generation:
            target, headers = self._target(request.target), self.headers(request.headers, own=True)
        if body is not request.body:
            headers = for_changed_body(headers, body.size)
        return Request(request.method, request.origin, target, headers, body)

    def headers(self, headers: Headers, *, own: bool = False) -> Headers:
        from retape.redaction.heads import redacted_headers

        return redacted_headers(self._contents(own=own), headers)

    def body(self, headers: Headers) -> Scrubber:
        """For an answer with these headers."""
        from retape.redaction.scrubber import Scrubber

        return Scrubber(self._contents(own=False), headers)

    def response(self, response: Response) -> Response:
        from retape.redaction.heads import for_changed_body

        headers, scrubber = self.headers(response.headers), self.body(response.headers)
        body = Body(_scrubbed(response.body, scrubber))
        if scrubber.changed:
            headers = for_changed_body(self.headers(response.headers), body.size)
        reason, trailers = self.text(response.reason), self.headers(response.trailers)
        return replace(response, headers=headers, body=body, reason=reason, trailers=trailers)

    def conversation(self) -> MessageRedactor:
        from retape.redaction.scrubber import MessageRedactor

        return MessageRedactor(self._contents(own=False))

    def message(self, message: Message) -> Message:
        from retape.redaction.scrubber import redacted_message

        return redacted_message(self._contents(own=True), message)

    def event(self, event: Event) -> Event:
        """The caller derives the keys, operation and model anew from the redacted request."""
        request, response = self.request(event.request), event.response and self.response(event.response)
        conversation = self.conversation()
        messages = [each for message in event.messages for each in conversation.feed(message)] + conversation.finish()
        operation, detail = self.text(event.operation), self.text(event.detail)
        return replace(event, request=request, response=response, messages=messages, operation=operation, detail=detail)

    def text(self, text: str) -> str:
        from retape.jsontext.escapes import to_bytes, to_text

        edits = self._contents(own=False).finder.text(data := to_bytes(text)) if text else []
        return to_text(edited(data, edits)) if edits else text

    def command(self, command: Sequence[str]) -> list[str]:
        from retape.redaction.contents import redacted_command

        return redacted_command(self._contents(own=False), command)

    def _target(self, target: str) -> str:
        from retape.redaction.heads import wire_bytes

        contents = self._contents(own=True)
        if not contents.finder.suspects(data := wire_bytes(target)):
            return target
        path, mark, query = data.partition(b"?")
        query = contents.fields(query)
        new = edited(path, contents.finder.text(path)) + (mark + query if query or data.endswith(b"?") else b"")
        return target if new == data else new.decode("latin-1")

    def _request_body(self, request: Request) -> Body:
        from retape.redaction.scrubber import Scrubber

        contents, body = self._contents(own=True), request.body
        if not body.is_large:
            data = body.read()
            new = contents.redacted(data, header(request.headers, "content-type") or "")
            return body if new == data else Body.of(new)
        # Most large bodies hold no secret, and a second copy would be a waste.
        trial = Scrubber(contents, [], own=True)
        for _ in _scrubbed(body, trial):
            if trial.changed:
                return Body(_scrubbed(body, Scrubber(contents, [], own=True)))
        return body


def _scrubbed(body: Body, scrubber: Scrubber) -> Iterator[Chunk]:
    for chunk in body.chunks():
        yield from scrubber.feed(chunk)
    yield from scrubber.finish()
