"""The Redis server that the agent talks to."""

from __future__ import annotations

import shlex
from typing import Any

from retape.errors import InputError
from retape.proxy.connection import Connection
from retape.proxy.exchange import MESSAGE_LIMIT
from retape.proxy.protocols import blobs
from retape.proxy.protocols.calls import Call, CallServer, Items, malformed, too_large
from retape.proxy.protocols.redis import resp
from retape.proxy.protocols.redis.commands import SUBSCRIBES, UNSUBSCRIBES, RedisCommand, read_command
from retape.proxy.protocols.table import Port

_NEVER_QUEUED = ("EXEC", "DISCARD", "MULTI", "WATCH", "QUIT", "RESET")
_LASTING = ("AUTH", "HELLO", "SELECT", "READONLY")


class RedisServer(CallServer):
    name, scheme = "Redis", "redis"

    def __init__(self, connection: Connection, port: Port) -> None:
        super().__init__(connection, port)
        self.transaction: list[list[bytes]] | None = None
        """The commands since MULTI."""
        self.subscriptions: dict[str, set[bytes]] = {name: set() for name in SUBSCRIBES}
        self.unsent: dict[str, list[bytes]] = {}
        """The set-up that was answered from a cassette, and that the relay must send if a later command goes live."""
        self._version, self._database = 2, 0
        self._watches_server = False
        """Whether the server sends what no subscription asked for: invalidations, or the commands of others."""
        self._replies = 0
        self._failed = False

    @property
    def is_subscribed(self) -> bool:
        return any(self.subscriptions.values())

    def error(self, message: str) -> str:
        return f"ERR {message}"

    def say_last(self, message: str) -> None:
        self.out += resp.encode({"error": self.error(message)}, self._version)

    async def converse(self) -> None:
        while True:
            if words := await self._read_words():
                await self._run(words, read_command(words))

    async def _read_words(self) -> list[bytes]:
        line = await self.read_until(b"\n")
        try:
            if not line.startswith(b"*"):
                return [word.encode("latin-1") for word in shlex.split(line[: 64 << 10].decode("latin-1"))]
            words, size = [], 0
            for _ in range(int(line[1:])):
                head = await self.read_until(b"\r\n")
                if not head.startswith(b"$") or (length := int(head[1:])) < 0:
                    raise ValueError
                if (size := size + length + 16) > MESSAGE_LIMIT:
                    raise too_large(self.name)
                if not (word := await self.read(length + 2)).endswith(b"\r\n"):
                    raise ValueError
                words.append(word[:-2])
        except ValueError:
            raise malformed(self.name, "client", "a command is not an array of strings") from None
        return words

    async def _run(self, words: list[bytes], command: RedisCommand) -> None:
        name, request, writes, setup, default = command.name, *command[2:]
        if command.full_name == "CLIENT REPLY" or name in ("SYNC", "PSYNC"):
            raise InputError(f"Redis's {command.full_name} cannot be recorded. Mark its server as local.")
        queued = self.transaction is not None and name not in _NEVER_QUEUED
        if queued:
            request, setup, default = request | {"queued": True}, False, None
        elif name == "EXEC" and self.transaction is not None:
            # Without them, one transaction's results could answer for another's.
            commands = [read_command(each) for each in self.transaction]
            request = {"commands": [{"name": each.name, **each.request} for each in commands]}
            writes = any(each.writes for each in commands)
        elif name == "PING" and self.is_subscribed and self._version == 2:
            request, default = request | {"subscribed": True}, {"reply": ["pong", *(request["arguments"] or [""])]}
        self._replies, self._failed = 0, False
        version, sent = self._version, (command, words)
        if name == "HELLO" and words[1:] and words[1] in (b"2", b"3"):
            self._version = int(words[1])
        elif version == 3:
            request = request | {"resp": 3}
        call = Call(
            self,
            name,
            f"/{self._database}",
            request,
            self._take,
            sent=sent,
            writes=writes,
            setup=setup,
            default=default,
        )
        await self.ask(call)
        if not self._replies:
            raise InputError(f"the answer to {name} has no 'reply' or 'error'. docs/databases.md shows them.")
        if queued and self.transaction is not None:
            self.transaction.append(words)
            return
        if name in ("EXEC", "DISCARD"):
            self._end_transaction(name == "EXEC" and not self._failed)
        elif self._failed:
            self._version = version
        else:
            self._follow(command, words)
            if name in _LASTING and not call.went_live:
                self.unsent[name] = words

    def _end_transaction(self, executed: bool) -> None:
        commands, self.transaction = self.transaction or [], None
        for words in commands if executed else ():
            if words[0].upper() == b"SELECT":
                self._follow(read_command(words), words)

    def _follow(self, command: RedisCommand, words: list[bytes]) -> None:
        """Keep what a command that succeeded has changed about the connection."""
        name = command.name
        if name == "MULTI":
            self.transaction = []
        elif name == "SELECT" and words[1:] and words[1].isdigit():
            self._database = int(words[1][:9])
        elif name == "QUIT":
            raise EOFError
        elif name == "RESET":
            self.transaction, self._version, self._database, self._watches_server = None, 2, 0, False
            self.subscriptions = {each: set() for each in SUBSCRIBES}
        elif name in SUBSCRIBES:
            self.subscriptions[name].update(words[1:])
        elif name in UNSUBSCRIBES:
            channels = self.subscriptions[name.replace("UN", "")]
            channels -= set(words[1:] or channels)
        elif name == "MONITOR" or command.full_name == "CLIENT TRACKING":
            self._watches_server = name == "MONITOR" or words[-1].upper() != b"OFF"
        else:
            return
        if self.is_subscribed or self._watches_server:
            listed = sorted(channel for channels in self.subscriptions.values() for channel in channels)
            request: Items = {"channels": [blobs.to_json(channel) for channel in listed]}
            self.listen(f"/{self._database}", request, self._take_unasked)
        else:
            self.stop_listening()

    def _take(self, name: str, value: Any) -> None:
        if name in ("reply", "error", "push"):
            self.out += resp.encode({"error": value} if name == "error" else value, self._version)
            self._replies += name != "push"
            self._failed |= name == "error"

    def _take_unasked(self, name: str, value: Any) -> None:
        if name == "push":
            self.out += resp.encode(value, self._version)
        elif name == "error":
            self.out += resp.encode({"error": value}, self._version)
            self.hang_up()
