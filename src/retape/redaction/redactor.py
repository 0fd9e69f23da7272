"""One run's redaction. It remembers each secret that it meets, so events must pass through it in order."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from retape.jsontext.edits import edited
from retape.redaction import names
from retape.redaction.exposure import Exposure
from retape.redaction.placeholders import NUMBERS, for_variable, is_placeholder, unpadded
from retape.redaction.policy import Action, Author, RedactRule
from retape.redaction.values import JWT
from retape.store.body import Body, Chunk
from retape.store.events import Event, Headers, Kind, Message, Request, Response, Role, header
from retape.store.framing import NEW_FORMAT

if TYPE_CHECKING:
    from retape.redaction.contents import ContentRedactor
    from retape.redaction.restorer import Restorer
    from retape.redaction.scrubber import MessageRedactor, Scrubber
    from retape.redaction.vault import Vault
    from retape.store.metadata import Header

_URL_PASSWORD = re.compile(r"\w+://[^\s/:@]*:([^\s/@]+)@")
_MAY_BE_CREDENTIAL = re.compile("(?i)auth|key|token|secret|pass|pw|signature|jwt|assertion|cookie|credential|pat$")


class Redactor:
    def __init__(
        self,
        rules: Sequence[RedactRule],
        environ: Mapping[str, str],
        *,
        secret_variables: Collection[str] = (),
        plain_variables: Collection[str] = (),
        parent: Header | None = None,
        key: Callable[[], bytes] | None = None,
        wary: bool = False,
    ) -> None:
        """`parent` heads the cassette that is replayed or copied. Its format decides what is a secret by default.

        `key` gives a key that is in no cassette, for the fingerprints of passwords. `wary` is for `scan`: it takes
        out what is doubtful too, and what the cassette has in the clear already.
        """
        self._key, self._wary = key, wary
        self._format = parent.format if parent and not wary else NEW_FORMAT
        # The parent's placeholders keep their numbers, so new ones start far from those.
        spread = zlib.crc32(parent.run_id.encode(errors="replace")) % (NUMBERS // 2) if parent else 0
        self._first = NUMBERS // 4 + spread if parent else 0
        self.variables: dict[str, str] = {}
        """The placeholder for each secret variable that is set."""
        self._rules = rules
        self._exposure = Exposure(remembered=0) if wary else Exposure()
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
        new = self._from_environment.setdefault(secret, (name, for_variable(name, secret, self._format)))[1]
        if self._rules and self._format > 1 and JWT.fullmatch(secret):  # whose claims are subject to the rules
            from retape.redaction.contents import ContentRedactor
            from retape.redaction.finder import Finder
            from retape.redaction.vault import Label, Vault

            finder = ContentRedactor(Finder(Vault(format_=self._format), self._rules)).finder
            return finder.secret(new.encode(), Label("")).decode()
        return new

    @cached_property
    def _machinery(self) -> ContentRedactor:
        """A replay whose requests all come as they were recorded never needs it."""
        from retape.redaction.contents import ContentRedactor
        from retape.redaction.defaults import DEFAULTS, WARY_DEFAULTS
        from retape.redaction.finder import Finder
        from retape.redaction.format1 import FORMAT_1_DEFAULTS
        from retape.redaction.vault import Label, Vault

        vault = Vault(self._exposure, self._format, self._key, self._first)
        for secret, (name, placeholder) in self._from_environment.items():
            new = placeholder.encode()
            if self._format > 1:  # which keeps a JWT's claims, and padding
                jwt = JWT.fullmatch(secret)
                secret = jwt[2] if jwt else unpadded(secret)[0]
                new = new.rpartition(b".")[2] if jwt else new.rstrip(b"=")
            vault.keep(secret, Label(f"variable {name}"), new)
        defaults = WARY_DEFAULTS if self._wary else DEFAULTS if self._format > 1 else FORMAT_1_DEFAULTS
        return ContentRedactor(Finder(vault, self._rules, defaults))

    def _contents(self, author: Author) -> ContentRedactor:
        contents = self._machinery
        if self._noticed:
            from retape.redaction.heads import credential_header

            contents.finder.vault.author = Author.AGENT
            for name, value in self._noticed:
                credential_header(contents.finder, name, value)
            self._noticed = {}
        contents.finder.vault.author = author
        return contents

    def forget_chats(self) -> None:
        self._exposure.clear()
        if "_machinery" in vars(self):
            self._machinery.forget_chats()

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

    @cached_property
    def restorer(self) -> Restorer:
        """In replay, gives the agent its own values back where the cassette has placeholders or markers for them."""
        from retape.redaction.restorer import Restorer

        return Restorer(self, has_markers=self.own_markers is not None)

    def notice(self, request: Request) -> None:
        """Remember the credentials in the headers of a request that may need no redacting."""
        self._exposure.add(request.body, own=True)
        for pair in request.headers:
            if pair not in self._seen:
                if len(self._seen) > 10_000:
                    self._seen.clear()
                self._seen.add(pair)
                if _MAY_BE_CREDENTIAL.search(pair[0]):
                    self._noticed[pair] = None
                elif self._rules and any(rule.header == pair[0].lower() for rule in self._rules):
                    self.headers([pair], Author.AGENT)

    def request(self, request: Request) -> Request:
        from retape.redaction.heads import for_changed_body

        request.body.join()
        finder = self._contents(Author.AGENT).finder
        generation = finder.vault.generation
        target, headers = self._target(request.target), self.headers(request.headers, Author.AGENT)
        self._exposure.current = request.body
        finder.authorized = header(request.headers, "authorization") is not None
        try:
            body = self._request_body(request)
        finally:
            self._exposure.current, finder.authorized = None, False
        self._exposure.add(request.body, own=True)
        if self.vault.generation != generation:
            target, headers = self._target(request.target), self.headers(request.headers, Author.AGENT)
        if body is not request.body:
            headers = for_changed_body(headers, body.size)
        return Request(request.method, request.origin, target, headers, body)

    def headers(self, headers: Headers, author: Author = Author.HOST) -> Headers:
        from retape.redaction.heads import redacted_headers

        return redacted_headers(self._contents(author), headers)

    def body(self, headers: Headers, author: Author = Author.HOST) -> Scrubber:
        """For an answer with these headers."""
        from retape.redaction.scrubber import Scrubber

        return Scrubber(self._contents(author), headers, author)

    def response(self, response: Response, author: Author = Author.HOST) -> Response:
        return self._response(response, author)[0]

    def _response(self, response: Response, author: Author) -> tuple[Response, list[str]]:
        from retape.redaction.heads import for_changed_body

        headers, scrubber = self.headers(response.headers), self.body(response.headers, author)
        body = Body(_scrubbed(response.body, scrubber))
        if scrubber.changed:
            headers = for_changed_body(self.headers(response.headers), body.size)
        reason, trailers = self.text(response.reason), self.headers(response.trailers)
        altered = [*scrubber.altered] if self._format > 1 else []
        return replace(response, headers=headers, body=body, reason=reason, trailers=trailers), altered

    def file(self, data: bytes) -> bytes:
        """For the content of one of the agent's files. Its secrets are the agent's own, as if it had sent them."""
        return self._contents(Author.MACHINE).redacted(data)

    def conversation(self) -> MessageRedactor:
        from retape.redaction.scrubber import MessageRedactor

        return MessageRedactor(self._contents(Author.HOST))

    def message(self, message: Message) -> Message:
        from retape.redaction.scrubber import redacted_message

        return redacted_message(self._contents(Author.AGENT), message)

    def event(self, event: Event) -> Event:
        """The caller derives the keys, operation and model anew from the redacted request."""
        request = self.request(event.request)
        response, altered = self._response(event.response, answerer(event)) if event.response else (None, [])
        conversation = self.conversation()
        messages = [each for message in event.messages for each in conversation.feed(message)] + conversation.finish()
        operation, detail = self.text(event.operation), self.text(event.detail)
        event = replace(event, altered=[*dict.fromkeys([*event.altered, *altered])])
        return replace(event, request=request, response=response, messages=messages, operation=operation, detail=detail)

    def text(self, text: str) -> str:
        from retape.jsontext.escapes import to_bytes, to_text

        edits = self._contents(Author.MACHINE).finder.text(data := to_bytes(text)) if text else []
        return to_text(edited(data, edits)) if edits else text

    def command(self, command: Sequence[str]) -> list[str]:
        from retape.redaction.contents import redacted_command

        return redacted_command(self._contents(Author.MACHINE), command)

    def _target(self, target: str) -> str:
        from retape.redaction.heads import wire_bytes

        contents = self._contents(Author.AGENT)
        if not contents.finder.suspects(data := wire_bytes(target)):
            return target
        path, mark, query = data.partition(b"?")
        query = contents.fields(query)
        new = edited(path, contents.finder.text(path)) + (mark + query if query or data.endswith(b"?") else b"")
        return target if new == data else new.decode("latin-1")

    def _request_body(self, request: Request) -> Body:
        from retape.redaction.scrubber import Scrubber

        contents, body = self._contents(Author.AGENT), request.body
        if not body.is_large:
            data = body.read()
            new = contents.redacted(data, header(request.headers, "content-type") or "")
            return body if new == data else Body.of(new)
        # Most large bodies hold no secret, and a second copy would be a waste.
        trial = Scrubber(contents, [], Author.AGENT)
        for _ in _scrubbed(body, trial):
            if trial.changed:
                return Body(_scrubbed(body, Scrubber(contents, [], Author.AGENT)))
        return body


def answerer(event: Event) -> Author:
    if event.kind is Kind.INPUT and event.role is Role.KEPT:
        return Author.MACHINE
    return Author.MODEL if event.kind is Kind.MODEL else Author.HOST


def _scrubbed(body: Body, scrubber: Scrubber) -> Iterator[Chunk]:
    for chunk in body.chunks():
        yield from scrubber.feed(chunk)
    yield from scrubber.finish()
