"""A command's processes as psutil sees them on any platform. psutil loads only when first needed."""

from __future__ import annotations

import contextlib
import os
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil


class Descendants:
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
        import psutil

        addresses = []
        for process in self.find():
            with contextlib.suppress(psutil.Error):
                listeners = [each for each in process.net_connections("tcp") if each.status == "LISTEN"]
                addresses += [each.laddr.ip for each in listeners if each.laddr.port == port]
        return addresses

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
                if os.getpgid(pid) == self._root:
                    members.add(psutil.Process(pid))
        self._seen = members


def _alive(process: psutil.Process) -> bool:
    return process.is_running() and process.status() != "zombie"
