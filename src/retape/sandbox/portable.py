"""Running and watching a command on any platform, without a namespace. psutil loads only when first needed."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time
from typing import TYPE_CHECKING

from retape.paths import as_a_shell_finds
from retape.sandbox.peers import sockets_of
from retape.sandbox.process import GRACE, Command
from retape.sandbox.signals import KEYBOARD
from retape.sandbox.surroundings import Surroundings

if TYPE_CHECKING:
    import psutil

_WATCH_EVERY = 0.25


class PortableProcess:
    """A command on macOS or Windows. It has no supervisor, so Retape itself watches its descendants."""

    network = None
    socket_calls = None

    def __init__(self, command: Command) -> None:
        argv = as_a_shell_finds(command.argv, command.environment.get("PATH"))
        self._group = command.own_group and os.name == "posix"
        self.surroundings = Surroundings(command.files)
        try:
            self.surroundings.scan()
            self._child = self.surroundings.cover(command).spawn(argv)
        except BaseException:
            self.surroundings.close()
            raise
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
            elif sys.platform != "win32" and self._group:
                os.killpg(self._child.pid, number)

    def kill(self) -> None:
        self._descendants.find()
        self._child.kill()
        self._descendants.end(0)

    def idle(self, timers: float) -> None:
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
        self.surroundings.close()


class Descendants:
    """A process and its descendants, as psutil sees them."""

    def __init__(self, root: int, leads_group: bool = False) -> None:
        self._root = root
        self._leads_group = leads_group
        # An orphan has no link to the command any more, so each process is remembered once seen.
        self._seen: set[psutil.Process] | None = None

    def find(self) -> list[psutil.Process]:
        """The root and all that descend from it, or once did."""
        import psutil

        if self._seen is None:
            self._seen = set()
            with contextlib.suppress(psutil.Error):
                self._seen.add(psutil.Process(self._root))
        found: set[psutil.Process] = set()
        for process in list(self._seen):
            with contextlib.suppress(psutil.Error):
                if process not in found and _alive(process):
                    found |= {process, *process.children(recursive=True)}
        self._seen = found
        return list(found)

    def listening(self, port: int) -> list[str]:
        listeners = (each for each in sockets_of(self.find(), "tcp") if each.status == "LISTEN")
        return [each.laddr.ip for each in listeners if each.laddr.port == port]

    def end(self, grace: float) -> None:
        import psutil

        self._adopt_group()
        for process in self.find():
            with contextlib.suppress(psutil.Error):
                process.terminate()
        deadline = time.monotonic() + grace
        while self.find() and time.monotonic() < deadline:
            time.sleep(0.02)
        for process in self.find():
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _adopt_group(self) -> None:
        import psutil

        members = set(self.find())
        for pid in psutil.pids() if self._leads_group else ():
            with contextlib.suppress(psutil.Error, OSError):
                if sys.platform != "win32" and os.getpgid(pid) == self._root:
                    members.add(psutil.Process(pid))
        self._seen = members


def _alive(process: psutil.Process) -> bool:
    return process.is_running() and process.status() != "zombie"
