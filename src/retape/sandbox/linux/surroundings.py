"""A command's files and clock on Linux. The supervisor arranges them, and Retape reaches them through a socket."""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
from pathlib import Path
from typing import Any

from retape.sandbox.areas import ancestors, is_within
from retape.sandbox.covers import FilesSpec
from retape.sandbox.file_log import differs, read_state
from retape.sandbox.linux.alias import Alias
from retape.sandbox.linux.clock import MovedClock
from retape.sandbox.linux.file_calls import ALL_CHANGES, RENAMES, FileCalls, Target
from retape.sandbox.linux.overlay import Overlays, bound_sockets
from retape.sandbox.linux.seccomp import SystemCall, Trap
from retape.sandbox.process import Arranged, Command, Settled
from retape.sandbox.surroundings import Surroundings
from retape.store.snapshot import FileState

_PLAIN_RENAME = 0


class KernelSurroundings(Surroundings):
    """Make it before the namespace is entered, while the host's sockets can still be listed."""

    def __init__(self, command: Command, certificate: Path | None) -> None:
        """There is a `certificate` if there is to be a namespace."""
        super().__init__(files := command.files)
        self._start = command.clock
        self._clock: MovedClock | None = None
        self._overlays: Overlays | None = None
        self._alias: Alias | None = None
        self._has_namespace = certificate is not None
        covered = files is not None and (files.discard or files.rewound)
        self._mount_point = str(certificate.with_name("scratch")) if certificate and covered else None
        self._sockets = bound_sockets() if self._mount_point else []
        self._uncovered: dict[str, FileState | None] = {}
        """What each file was, that a write may really have reached."""

    def cover(self, command: Command) -> Command:
        command, files = self._with_covers(command), self._files
        if not (files and files.alias and self._has_namespace) or self.arranged.cover == "copy":
            return command
        # The command may use what is there now, such as another checkout's virtual environment.
        used = (*command.argv, *command.environment.get("PATH", "").split(os.pathsep))
        if any(each.startswith("../") or (is_within(each, files.alias) and os.path.exists(each)) for each in used):
            return command
        cwd = os.path.realpath(command.cwd or ".")
        try:
            self._alias = alias = Alias(files.areas.project, files.alias)
        except OSError:  # If the replay then diverges, its advice names the folder.
            return command
        self.arranged.has_alias = True
        if self._overlays:
            self._overlays.foreign.append(alias.stand_in or alias.path)
        return command._replace(
            argv=[command.argv[0], *map(alias.to_alias, command.argv[1:])],
            environment={**command.environment, "PWD": alias.to_alias(cwd)},
            cwd=alias.to_alias(cwd),
        )

    def _with_covers(self, command: Command) -> Command:
        if self._files is None or self._mount_point is None:
            return super().cover(command)
        cwd = os.path.realpath(command.cwd or ".")
        try:
            self._overlays = self._mount(self._files, self._mount_point)
        except OSError:
            return super().cover(command)
        self._covers, self.arranged.cover = self._overlays.covers, "overlay"
        # This process is still in the real folder, and the command must enter the covered one.
        return command._replace(cwd=cwd)

    def traps(self) -> list[Trap]:
        traps: list[Trap] = []
        if self._log:
            traps += FileCalls(self._note).traps(ALL_CHANGES)
        if self._files and self._overlays:
            traps += FileCalls(self._steer).traps(ALL_CHANGES if self._files.discard else RENAMES)
        if self._start is not None:
            try:
                self._clock = MovedClock(self._start)
            except OSError as error:
                self.arranged.clock_refused = error.strerror or str(error)
            else:
                self.arranged.clock_offset = self._clock.offset
                traps += self._clock.traps()
        return traps

    def do_without_traps(self, error: OSError) -> None:
        self._clock = self.arranged.clock_offset = None
        self.arranged.clock_refused = f"the kernel will not let Retape stop system calls ({error.strerror})"
        self.scan()

    def move_clock(self, offset: float) -> None:
        if self._clock:
            self._clock.move(offset)

    def finish(self) -> Settled:
        if self._alias and self._files:
            try:
                self._alias.finish(self._files.lets_through)
            except OSError as error:
                self._warnings.append(f"cannot keep what the command made in {self._alias.stand_in}: {error.strerror}.")
        if written := [path for path, before in self._uncovered.items() if differs(before, read_state(path))]:
            more = f" and {len(written) - 1:,} more" if len(written) > 1 else ""
            self._warnings.append(
                f"the command really wrote to {written[0]}{more}, outside the folders that could be covered. "
                "If that is meant, list it under `writable` in retape.toml."
            )
        if self._clock and self._clock.missed:
            self._warnings.append("a program that Retape may not trace, such as a setuid one, saw the real time.")
        return super().finish()

    def _mount(self, files: FilesSpec, mount_point: str) -> Overlays:
        """Raises OSError if the project cannot be covered, or nothing can."""
        overlays, project = Overlays(files, mount_point, self._sockets), files.areas.project
        if files.discard and not files.is_writable(project):
            overlays.add(project)
        failures = {}
        for root in files.roots():
            try:
                if not overlays.hold(root) and not files.is_writable(root):
                    overlays.add(root)
            except OSError as error:
                failures[root] = error
        if failures and not overlays.covers:
            raise failures.popitem()[1]
        self.arranged.warnings += [
            f"cannot cover {root} ({failure.strerror}; is another file system mounted inside it?), "
            "so what the recording left there is still seen."
            for root, failure in failures.items()
            if any(root in ancestors(path) and not overlays.hold(path) for path in files.rewound)
        ]
        return overlays

    def _note(self, _call: SystemCall, targets: list[Target]) -> None:
        assert self._log is not None
        if len(targets) == 1:
            self._log.touch(targets[0].path, is_new=targets[0].is_new)
        else:
            self._log.touch_move(targets[0].path, targets[1].path)

    def _steer(self, call: SystemCall, targets: list[Target]) -> None:
        assert self._files is not None and self._overlays is not None
        if alias := self._alias:
            targets = [target._replace(path=alias.to_real(target.path)) for target in targets]
        for target in targets if self._files.discard else ():
            if not self._overlays.hold(target.path) and not (
                call.name.startswith("mkdir") and os.path.exists(target.path)
            ):
                self._cover_late(call, target, self._files, self._overlays)
        if len(targets) == 2 and (call.name != "renameat2" or call.integer(4) == _PLAIN_RENAME):
            try:
                if self._overlays.rename(targets[0].path, targets[1].path):
                    call.succeed()
            except OSError as error:
                call.fail(error.errno or 1)

    def _cover_late(self, call: SystemCall, target: Target, files: FilesSpec, overlays: Overlays) -> None:
        """For a write to a folder that the recording never wrote to."""
        path = target.path
        if path in self._uncovered or files.is_writable(path) or files.areas.locate(path) is None:
            return
        # To open a folder for writing is to make an unnamed file in it, as SQLite does in /var/tmp.
        nearest = [path] if call.name.startswith("open") else []
        folder = next(filter(os.path.isdir, (*nearest, *ancestors(path))))
        if not os.path.lexists(path) and not os.access(folder, os.W_OK):
            return  # The kernel refuses it, as it did when recording. In an overlay the folder would be the user's.
        if self._alias and folder == self._alias.stand_in and not os.path.lexists(path):
            return  # It is made in memory.
        # A relative path starts from the folder as it was when the caller entered it, which no mount changes.
        if target.from_root and not (self._alias and folder == self._alias.stand_in):
            with contextlib.suppress(OSError):
                overlays.add(folder)
        if not overlays.hold(path):
            self._uncovered[path] = read_state(path)


class RemoteSurroundings:
    """Retape's end. The supervisor sends `Arranged`, then None for each offset that it is sent, then `Settled`."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._settled: Settled | None = None
        self.arranged: Arranged = self._receive() or Arranged()

    def move_clock(self, offset: float) -> None:
        with contextlib.suppress(OSError):
            if self._settled is None:
                send(self._link, offset)
                self._settled = self._receive()

    def finish(self) -> Settled:
        lost = Settled([], ["the process that watched the command's files was killed, so its changes are not known."])
        return self._settled or self._receive() or lost

    def _receive(self) -> Any:
        try:
            return receive(self._link)
        except (OSError, EOFError):
            return None


def send(link: socket.socket, value: object) -> None:
    data = pickle.dumps(value)
    link.sendall(len(data).to_bytes(8) + data, socket.MSG_NOSIGNAL)


def receive(link: socket.socket) -> Any:
    """Raises EOFError if the other end has gone."""
    return pickle.loads(_exactly(link, int.from_bytes(_exactly(link, 8))))


def _exactly(link: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (piece := link.recv(min(size - len(data), 1 << 20))):
            raise EOFError
        data += piece
    return data
