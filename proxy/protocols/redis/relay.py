"""The connection to a real Redis server."""

from __future__ import annotations

from typing import Any

from retape.proxy.dialling import Dialler
from retape.proxy.protocols.calls import Call
from retape.proxy.protocols.redis import resp
from retape.proxy.protocols.redis.commands import SUBSCRIBES, UNSUBSCRIBES
from retape.proxy.protocols.redis.server import RedisServer
from retape.proxy.protocols.relay import AnswerWriter, Relay

_MESSAGES = ("message", "pmessage", "smessage")
_CONFIRMATIONS = tuple(name.lower() for name in (*SUBSCRIBES, *UNSUBSCRIBES))


class RedisRelay(Relay[RedisServer, Any]):
    def __init__(self, server: RedisServer, dialler: Dialler) -> None:
        super().__init__(server, dialler)
        self._parser = resp.ReplyParser()
        self._awaited = 0
        self._subscribed = False
        self._queued: list[list[bytes]] | None = None
        """The commands in the real server's open transaction."""

    def parse(self, data: bytes) -> None:
        for value in self._parser.feed(data):
            if not self._awaited or self._is_push(value):
                self.pushes.append(("push", value))
            else:
                self._awaited = 0 if _is_error(value) else self._awaited - 1
                self.replies.append(value)

    async def relay(self, call: Call, writer: AnswerWriter) -> None:
        command, words = call.sent
        server, name = self.server, command.name
        if self.upstream is None:
            await self.dial(tls=server.tls)
        await self._catch_up()
        count = 1
        if server.transaction is None and name in (*SUBSCRIBES, *UNSUBSCRIBES):
            count = len(words[1:] or server.subscriptions[name.replace("UN", "")]) or 1
        self._subscribed = server.is_subscribed or name in SUBSCRIBES
        replies = await self._exchange(words, count)
        failed = _is_error(replies[-1])
        if name in ("EXEC", "DISCARD", "RESET"):
            self._queued = None
        elif self._queued is not None and name not in ("MULTI", "WATCH"):
            self._queued.append(words)
        elif name == "MULTI" and not failed:
            self._queued = []
        if name in UNSUBSCRIBES or (server.listening is None and name not in (*SUBSCRIBES, "MONITOR")):
            self.add_pushes(writer)
        for reply in replies:
            if _is_error(reply):
                writer.add("error", reply["error"])
            elif name == "HGETALL" and isinstance(reply, list) and (fields := resp.named(reply)):
                writer.add("reply", {"fields": fields})
            else:
                writer.add("reply", reply)
        await writer.finish(failed=failed)

    async def _catch_up(self) -> None:
        """Send what was answered from a cassette, as far as the next command depends on it."""
        server = self.server
        if self._queued is not None and (
            server.transaction is None or server.transaction[: len(self._queued)] != self._queued
        ):
            await self._exchange([b"DISCARD"])
            self._queued = None
        for name in list(server.unsent):
            await self._exchange(server.unsent.pop(name))
        if server.transaction is not None:
            if self._queued is None:
                await self._exchange([b"MULTI"])
                self._queued = []
            for words in server.transaction[len(self._queued) :]:
                await self._exchange(words)
                self._queued.append(words)

    async def _exchange(self, words: list[bytes], count: int = 1) -> list[Any]:
        self._awaited = count
        self.send(resp.command(words))
        replies = [await self.reply()]
        while len(replies) < count and not _is_error(replies[-1]):
            replies.append(await self.reply())
        return replies

    def _is_push(self, value: Any) -> bool:
        if isinstance(value, dict) and "push" in value:
            return not (value["push"] and value["push"][0] in _CONFIRMATIONS)
        return self._subscribed and isinstance(value, list) and len(value) > 2 and value[0] in _MESSAGES


def _is_error(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("error"), str)


open_relay = RedisRelay
