"""A command on macOS or Windows: no namespace and no supervisor, so Retape itself watches its descendants."""

import contextlib
import os
import shutil
import socket

from retape.sandbox.process import GRACE, Command
from retape.sandbox.signals import KEYBOARD
from retape.sandbox.watching import Descendants

_WATCH_EVERY = 0.25


class PortableProcess:
    network = None

    def __init__(self, command: Command) -> None:
        program, *arguments = command.argv
        if os.name == "nt":
            # Windows itself finds only .exe files, and `npx` is a .cmd.
            program = shutil.which(program, path=command.environment.get("PATH")) or program
        self._group = command.own_group and os.name == "posix"
        self._child = command.spawn([program, *arguments])
        self._descendants = Descendants(self._child.pid, self._group)

    async def wait(self) -> int:
        import asyncio

        exited = asyncio.ensure_future(asyncio.to_thread(self._child.wait))
        while not exited.done():
            self._descendants.find()
            await asyncio.wait([exited], timeout=_WATCH_EVERY)
        await asyncio.to_thread(self._descendants.end, GRACE)
        return exited.result()

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            if number not in KEYBOARD:
                self._child.send_signal(number)
            elif self._group:
                os.killpg(self._child.pid, number)

    def kill(self) -> None:
        self._descendants.find()
        self._child.kill()
        self._descendants.end(0)

    def idle(self) -> None:
        return None

    def listening(self, port: int) -> list[str]:
        return self._descendants.listening(port)

    def host_listening(self, port: int) -> None:
        return None

    def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        return socket.socket(family)

    def close(self) -> None:
        if self._child.poll() is None:
            self.kill()
            self._child.wait()
