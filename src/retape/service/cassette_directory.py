"""The folder or bucket of a service's cassettes. No name leads out of it."""

from __future__ import annotations

import os
import re
from http import HTTPStatus
from pathlib import Path

from retape.errors import InputError
from retape.service.refusal import Refusal
from retape.store.library import is_remote, open_library

SUFFIX = ".tape"
_NAME_LIMIT, _PART_LIMIT = 1024, 255
_UNSAFE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]|^[A-Za-z]:")
_NOT_A_FILE_ON_WINDOWS = re.compile(r'(?i)[<>:"|?*]|[. ]/|(^|/)(con|prn|aux|nul|com\d|lpt\d|conin\$|conout\$) *[./]')


class CassetteDirectory:
    def __init__(self, location: str, *, create: bool) -> None:
        self.remote = is_remote(location)
        self._root = location
        if not self.remote and not os.path.isdir(location):
            if not create or os.path.lexists(location):
                raise InputError(f"{location} is not a folder. Give --cassettes the folder that holds the cassettes.")
            os.makedirs(location)

    def locate(self, name: str) -> str:
        """`refund` and `refund.tape` are the same cassette."""
        file = name if name.endswith(SUFFIX) else name + SUFFIX
        if _UNSAFE.search(name) or {"", ".", ".."} & set(name.split("/")):
            raise _bad_name("it must be a relative path, with no '..', backslash or control character")
        if len(file) > _NAME_LIMIT or any(len(part.encode()) > _PART_LIMIT for part in file.split("/")):
            raise _bad_name(f"it must have at most {_NAME_LIMIT} characters, and {_PART_LIMIT} bytes between slashes")
        if self.remote:
            return open_library(self._root).location(file)
        if os.name == "nt" and _NOT_A_FILE_ON_WINDOWS.search(file):
            raise _bad_name('Windows reserves < > : " | ? *, names such as NUL, and a dot or space that ends a folder')
        path = os.path.join(self._root, file)
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self._root)):
            raise _bad_name("a symbolic link leads it out of the folder")
        return path


def _bad_name(problem: str) -> Refusal:
    return Refusal(HTTPStatus.BAD_REQUEST, "bad_name", f"that cassette name is refused: {problem}.")
