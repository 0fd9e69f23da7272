"""Who may ask what of the service."""

from __future__ import annotations

import base64
import hmac
from http import HTTPStatus

from retape.proxy.exchange import Exchange
from retape.proxy.route import is_loopback
from retape.service.refusal import Refusal


class Guards:
    def __init__(self, token: str | None, *, exposed: bool) -> None:
        self.token = token
        self.exposed = exposed
        """Whether the service listens beyond loopback."""

    def is_token(self, text: str) -> bool:
        return self.token is not None and hmac.compare_digest(text.encode(), self.token.encode())

    def check_not_a_page(self, exchange: Exchange) -> None:
        """A browser marks what a page sends. A page whose own name resolves to this machine shows it in Host."""
        fields = exchange.fields
        if "origin" in fields or fields.get("sec-fetch-site", "none") != "none":
            raise _forbidden("web pages cannot use this service.")
        if not self.exposed and self.token is None and not is_loopback(exchange.origin.host):
            raise _forbidden("with no token, the service answers only to localhost or a loopback address.")

    def check_control(self, exchange: Exchange) -> None:
        if self.token is None:
            if self.exposed:
                raise _forbidden("the control API is closed: beyond loopback it needs a token. Set RETAPE_TOKEN.")
            return
        scheme, _, given = exchange.fields.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not self.is_token(given.strip()):
            raise Refusal(
                HTTPStatus.UNAUTHORIZED, "bad_token", "send the service's token, as `Authorization: Bearer TOKEN`."
            )


def credentials(exchange: Exchange) -> tuple[str, str]:
    """The user and password that select a run, or two empty strings. An origin's own are never read."""
    fields = exchange.fields
    value = fields.get("proxy-authorization") or (fields.get("authorization", "") if exchange.direct else "")
    scheme, _, encoded = value.partition(" ")
    try:
        user, _, password = base64.b64decode(encoded if scheme.lower() == "basic" else "").decode().partition(":")
    except ValueError:
        return "", ""
    return user, password


def _forbidden(message: str) -> Refusal:
    return Refusal(HTTPStatus.FORBIDDEN, "forbidden", message)
