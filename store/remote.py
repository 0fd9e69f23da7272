"""A cassette in a bucket. An object cannot be appended to, so each mark is an object of its own:

    NAME.tape.marks/BOUNDARY/000001-hold

The boundary ties marks to one recording, and the mark's name in the key lets a policy grant each kind apart.
"""

from __future__ import annotations

import contextlib
import io
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from retape.errors import CassetteError, RetapeError
from retape.store.cassette import RELEASE
from retape.store.envelope import explaining_damage, read_cover, read_mark
from retape.store.framing import MARK, Damage, Front
from retape.terminal import warn

_MARK_KEY = re.compile(r"(\d{6})-(.+)")


@contextlib.contextmanager
def fetched(url: str, *, apart: bool) -> Iterator[IO[bytes]]:
    """A nameless local copy, with the marks appended as they would be in a folder."""
    with tempfile.TemporaryFile(prefix="retape-") as copy:
        if apart:
            # obstore keeps threads and connections, and a process that has either cannot be sealed off.
            command = [sys.executable, "-P", "-m", __name__, url]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=copy, stderr=subprocess.PIPE)
            if done.returncode:
                raise CassetteError(done.stderr.decode(errors="replace").strip() or f"fetching {url} was stopped.")
        else:
            _download(url, copy)
        copy.seek(0)
        yield copy


def check_vacant(url: str) -> None:
    """Before a recording. A recorder need not be allowed to read, and an outage must not cost the run."""
    from retape.store import s3

    try:
        if s3.exists(url):
            raise s3.taken(url)
    except s3.DeniedError:
        pass
    except s3.UnreachableError as error:
        warn(f"{error} Recording goes ahead: if the upload fails too, the cassette stays on this machine.")


def upload(path: Path, url: str) -> None:
    from retape.store import s3

    s3.put(url, path)


def put_mark(url: str, front: Front, name: str, frame: bytes) -> None:
    from retape.store import s3

    folder = _marks_folder(url, front)
    number = max((number for number, _ in _marks(folder)), default=0) + 1
    while True:
        try:
            return s3.put(f"{folder}/{number:06}-{name}", frame)
        except s3.TakenError:
            number += 1


def remove(url: str) -> None:
    """The marks go last, so that no cassette is ever there without them."""
    from retape.store import s3

    marks = s3.names(f"{url}.marks")
    s3.delete(url)
    for name in marks:
        s3.delete(f"{url}.marks/{name}")


def _marks_folder(url: str, front: Front) -> str:
    return f"{url}.marks/{front.boundary.hex()}"


def _marks(folder: str) -> list[tuple[int, str]]:
    """Oldest first. Of a hold and a release made at the same moment, the hold stands."""
    from retape.store import s3

    marks = [(int(found[1]), found[2]) for name in s3.names(folder) if (found := _MARK_KEY.fullmatch(name))]
    return sorted(marks, key=lambda mark: (mark[0], mark[1] != RELEASE))


def _download(url: str, copy: IO[bytes]) -> None:
    from retape.store import s3

    s3.download(url, copy)
    front = read_cover(copy, url)[0]
    folder = _marks_folder(url, front)
    if not (marks := _marks(folder)):
        return
    with explaining_damage(url):
        copy.truncate(copy.seek(front.read_tail(copy, front.find_tail(copy)).end))
        for number, name in marks:
            s3.download(f"{folder}/{number:06}-{name}", frame := io.BytesIO())
            [(type_, payload)], end, _ = front.read_tail(frame, 0)
            if type_ != MARK or end < len(frame.getvalue()) or read_mark(front, payload)[0].name != name:
                raise Damage(f"its mark {number:06}-{name} is not what its name says")
            copy.write(frame.getvalue())


if __name__ == "__main__":
    try:
        with open(sys.stdout.fileno(), "r+b") as output:
            _download(sys.argv[1], output)
    except (RetapeError, OSError) as failure:
        sys.exit(str(failure))
