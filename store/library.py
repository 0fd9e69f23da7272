"""A library: the cassettes below a local folder, or below an s3:// URL."""

from __future__ import annotations

import io
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from retape.errors import CassetteError
from retape.store.files import is_remote as is_remote
from retape.store.files import opened, private, refuse_other_urls

SUFFIX = ".tape"
_NEVER_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}


def open_library(location: str) -> Library:
    refuse_other_urls(location)
    return _Bucket(location) if is_remote(location) else Library(location)


def cassettes_at(location: str) -> list[str]:
    """The cassette that `location` names, or all those below it if it is a folder."""
    if not os.path.isdir(location) and (location.endswith(SUFFIX) or os.path.exists(location)):
        return [location]
    library = open_library(location)
    return [library.location(name) for name in library.names()]


def exists(location: str) -> bool:
    if not is_remote(location):
        return os.path.lexists(location)
    from retape.store import s3

    return s3.exists(location)


def beside(file: str, reference: str) -> str:
    """The location that `reference` means when it is written in `file`."""
    if "://" in reference:
        return reference
    if is_remote(file):
        return file[:5] + posixpath.normpath(posixpath.join(posixpath.dirname(file[5:]), reference))
    return os.path.join(os.path.dirname(file), reference)


def files_below(folder: str, suffixes: str | tuple[str, ...], *, strict: bool = True) -> Iterator[str]:
    """Links to folders are not followed. Unless `strict`, a folder that cannot be listed is passed over."""

    def fail(error: OSError) -> None:
        if strict:
            raise CassetteError(f"cannot list {error.filename}: {error.strerror}. Check the path.")

    for here, folders, files in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if name not in _NEVER_SEARCHED]
        paths = (os.path.join(here, name) for name in files if name.endswith(suffixes))
        yield from filter(os.path.isfile, paths)


class Library:
    """The files below a local folder, by their relative names with `/` between folders."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def names(self, suffix: str = SUFFIX) -> list[str]:
        return sorted(Path(path).relative_to(self._folder).as_posix() for path in files_below(self._folder, suffix))

    def location(self, name: str) -> str:
        return str(Path(self._folder, name))

    def fetch(self, name: str) -> bytes:
        with opened(self.location(name)) as file:
            return file.read()

    def put(self, name: str, data: bytes) -> None:
        """Create a file. Never overwrites."""
        path = Path(self._folder, name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "xb", opener=private) as file:
                try:
                    file.write(data)
                    file.flush()
                except BaseException:
                    path.unlink()
                    raise
        except OSError as error:
            raise CassetteError(f"cannot write {path}: {error.strerror}. Choose another path.") from None

    def remove(self, name: str) -> None:
        try:
            os.unlink(self.location(name))
        except OSError as error:
            raise CassetteError(f"cannot remove {error.filename}: {error.strerror}. Check the folder.") from None


class _Bucket(Library):
    def __init__(self, url: str) -> None:
        from retape.store import s3

        self._url, self._s3 = url.removesuffix("/"), s3

    def names(self, suffix: str = SUFFIX) -> list[str]:
        return [name for name in self._s3.names(self._url) if name.endswith(suffix)]

    def location(self, name: str) -> str:
        return f"{self._url}/{name}"

    def fetch(self, name: str) -> bytes:
        if name.endswith(SUFFIX):
            return super().fetch(name)  # with its marks
        self._s3.download(self.location(name), copy := io.BytesIO())
        return copy.getvalue()

    def put(self, name: str, data: bytes) -> None:
        self._s3.put(self.location(name), data)

    def remove(self, name: str) -> None:
        self._s3.remove(self.location(name))
