"""The files and the clock around a command, as any platform can arrange them. Linux does better, in a subclass."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Sequence

from retape.errors import RetapeError
from retape.sandbox.copies import copy_folders
from retape.sandbox.covers import FilesSpec, FolderCover, settle
from retape.sandbox.file_log import FileLog
from retape.sandbox.process import Arranged, Command, Settled
from retape.store.snapshot import Area


class Surroundings:
    def __init__(self, files: FilesSpec | None) -> None:
        self.arranged = Arranged()
        self._files = files
        self._log = FileLog(files.areas, contents=files.contents) if files and files.watch else None
        self._covers: Sequence[FolderCover] = []
        self._scratch: str | None = None
        self._warnings: list[str] = []

    def cover(self, command: Command) -> Command:
        """Cover the folders that need it, and return the command as it is to be run."""
        files = self._files
        if files is None or not (files.discard or files.rewound):
            return command
        try:
            scratch = os.path.join(files.areas.roots[Area.TEMP], f"retape-{os.urandom(6).hex()}")
            os.mkdir(scratch, 0o700)
            self._scratch = scratch
            command, self._covers = copy_folders(files, command, scratch)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}"
            if os.name == "nt":
                cause += "; it takes symbolic links, which Windows allows in Developer Mode"
            if files.discard:
                raise RetapeError(
                    f"cannot make the copy to replay on ({cause}). Correct that, or let the writes through with "
                    "`retape replay --files real`."
                ) from None
            self.arranged.warnings.append(f"cannot hide the caches that the recording filled ({cause}).")
            return command
        self.arranged.cover, self.arranged.moved = "copy", {cover.root: cover.view for cover in self._covers}
        if files.discard:
            self.arranged.warnings.append(
                "no overlay, so the command runs in a copy of its folder, which is weaker: "
                "what it writes to an absolute path, or outside that folder, is really written"
            )
        return command

    def scan(self) -> None:
        """Note the files now, since nothing will tell of each change as it comes."""
        if self._files and self._log and not self._log.scan() and self._files.contents:
            self.arranged.warnings.append(
                f"{self._files.areas.project} has too many files to scan, so the snapshot may miss changes to "
                "those deepest in it. Record in a smaller folder."
            )

    def move_clock(self, offset: float) -> None:
        raise NotImplementedError("a clock that was never moved has no offset to change")

    def finish(self) -> Settled:
        try:
            if self._log:
                return Settled(self._log.changes(), self._warnings)
            return Settled(settle(self._files, self._covers, self._warnings) if self._files else [], self._warnings)
        finally:
            self.close()

    def close(self) -> None:
        if self._scratch is not None:
            shutil.rmtree(self._scratch, onexc=_remove_read_only)


def _remove_read_only(_: object, path: str, __: BaseException) -> None:
    """Windows removes no read-only file, such as git's objects. What cannot be removed stays."""
    with contextlib.suppress(OSError):
        if os.name == "nt" and not os.path.islink(path):
            os.chmod(path, stat.S_IWRITE)
            os.unlink(path)
