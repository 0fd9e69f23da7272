"""Giving a replayed agent its own values back. What it has not sent, it is not given."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

from retape.redaction.placeholders import own_placeholders
from retape.redaction.policy import Author
from retape.store.events import Headers, Message, Request, Response

if TYPE_CHECKING:
    from retape.redaction.rewrite import Rewriter
    from retape.redaction.vault import Vault

# Each stem less its R, which may be escaped; gzip; and the stems in base64, at each of the three alignments.
_PLAIN_SIGNS = (b"etapeSecret", b"tpC", b"tpE", b"tpG", b"7e7a9e5e")
_WRAPPED_SIGNS = b"\x1f\x8b\x08 H4sI UmV0YXBl JldGFwZV SZXRhcGV UnRwQ UnRwR J0cE SdHBD SdHBF SdHBH".split()
_SIGNS = (*_PLAIN_SIGNS, *_WRAPPED_SIGNS)


class RunRedaction(Protocol):
    """What a restorer needs of the run's redactor."""

    @property
    def vault(self) -> Vault: ...

    def headers(self, headers: Headers, author: Author) -> Headers: ...


class Restorer:
    def __init__(self, redactor: RunRedaction, *, has_markers: bool) -> None:
        self._redactor, self._has_markers = redactor, has_markers
        self._bound: dict[bytes, bytes] = {}
        self._replacements: dict[str, str] = {}
        self._rewriter: Rewriter | None = None

    def bind(self, pairs: Mapping[bytes, bytes]) -> None:
        """For each recorded placeholder, the one that this run's request had in its place."""
        for old, new in pairs.items():
            # An agent may hold a variable's placeholder and also read the real value from a file, which it will quote.
            if new in self._redactor.vault.sent or self._bound.get(old) not in self._redactor.vault.sent:
                self._bound[old] = new

    def response(self, response: Response, recorded: Callable[[], Request], sent: Request) -> Response:
        """`recorded` gives the request that this answer was recorded for, and `sent` is the one that it answers now."""
        if response.body.is_large:
            return response
        headers = "\n".join([value for _, value in response.headers]).encode(errors="replace")
        if holds := _may_hold_own(b"%b\n%b" % (headers, response.body.read())):
            self._bind_headers(recorded().headers, self._redactor.headers(sent.headers, Author.AGENT))
        rewriter = self._current() if holds or self._has_markers else None
        return rewriter.response(response) if rewriter else response

    def messages(self, messages: list[Message]) -> list[Message]:
        holds = self._has_markers or any(_may_hold_own(message.data) for message in messages)
        return rewriter.messages(messages) if holds and (rewriter := self._current()) else messages

    def _bind_headers(self, recorded: Headers, sent: Headers) -> None:
        values = {name.lower(): value for name, value in sent}
        for name, value in recorded:
            self.bind(
                dict(_paired(value.encode(errors="replace"), values.get(name.lower(), "").encode(errors="replace")))
            )

    def _current(self) -> Rewriter | None:
        from retape.redaction.rewrite import Rewriter

        vault = self._redactor.vault
        secrets = {new: value for new, value in vault.sent.items() if _is_own(new)}
        secrets |= {old: vault.sent.get(new, new) for old, new in self._bound.items()}
        wanted = vault.originals | {
            old.decode(): value.decode(errors="surrogateescape") for old, value in secrets.items() if old != value
        }
        # A rewriter learns more values, and forgets none.
        if self._rewriter is None or any(wanted.get(old) != new for old, new in self._replacements.items()):
            self._replacements = {}
            self._rewriter = Rewriter(self._replacements)
        self._replacements |= wanted
        return self._rewriter if wanted else None


def _may_hold_own(data: bytes) -> bool:
    """Quick, since every answer of a replay is asked."""
    return max(map(data.find, _SIGNS)) >= 0


@functools.lru_cache(4096)
def _is_own(placeholder: bytes) -> bool:
    return bool(own_placeholders(placeholder))


def _paired(recorded: bytes, sent: bytes) -> Iterable[tuple[bytes, bytes]]:
    old, new = ([text for text, _ in own_placeholders(side)] for side in (recorded, sent))
    return zip(old, new, strict=True) if len(old) == len(new) else ()
