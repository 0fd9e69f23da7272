"""A run that lasts as long as the mitmdump that hosts it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from mitmproxy import ctx

from retape.errors import FAILED, RetapeError, SettingsError
from retape.proxy.authority import Authority
from retape.proxy.hosting import take_over
from retape.proxy.listener import Listener
from retape.session.session import Session
from retape.session.spec import Outcome, SessionSpec
from retape.settings.loading import load_settings
from retape.terminal import say

if TYPE_CHECKING:
    from mitmproxy.addonmanager import Loader
    from mitmproxy.connection import Client
    from mitmproxy.proxy.server_hooks import ServerConnectionHookData


class Hosted[T: Session](ABC):
    """The methods without an underscore are mitmproxy's hooks."""

    def __init__(self) -> None:
        self._serving: tuple[T, Listener] | None = None

    @abstractmethod
    def _open(self, cassette: str, spec: SessionSpec) -> T: ...

    @abstractmethod
    def _finish(self, session: T) -> int:
        """Gives mitmdump's exit code."""

    def load(self, loader: Loader) -> None:
        loader.add_option("cassette", str, "", "The path of Retape's cassette.")

    def running(self) -> None:
        self._serve()

    async def client_connected(self, client: Client) -> None:
        client.error = "served by Retape"
        session, listener = self._serve()
        try:
            await take_over(client, listener)
        except Exception as error:
            session.fail(error)

    def server_connect(self, data: ServerConnectionHookData) -> None:
        data.server.error = "Retape makes its own connections, if any"

    async def done(self) -> None:
        if self._serving is not None:
            session, listener = self._serving
            await listener.close()
            try:
                await session.finish(Outcome())
                code = self._finish(session)
            except RetapeError as error:
                say(str(error))
                code = error.exit_code
            if code:
                os._exit(code)  # mitmproxy gives an addon no say in its exit code

    def _serve(self) -> tuple[T, Listener]:
        if self._serving is None:
            try:
                if not ctx.options.cassette:
                    raise SettingsError("no cassette is named. Pass --set cassette=PATH.")
                authority = Authority.load()
                session = self._open(ctx.options.cassette, SessionSpec(load_settings()))
            except (RetapeError, OSError) as error:
                say(str(error))
                os._exit(FAILED)
            self._serving = session, Listener(authority, session)
            say(f"clients must trust {authority.certificate}")
        return self._serving
