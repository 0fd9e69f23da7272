"""Finding the cases in folders, and choosing among them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from retape.errors import InputError, RetapeError
from retape.regression.cases.case import Case, read_case, read_document

_OTHER_FILES = ("retape.toml", "pyproject.toml", "Cargo.toml")
_OTHER_FOLDERS = ("node_modules", "site-packages", "__pycache__")


@dataclass(frozen=True, slots=True)
class Broken:
    """A case that cannot be read. It fails, and the others run."""

    name: str
    problem: str


def find_cases(paths: Sequence[str]) -> list[Case | Broken]:
    """Sorted by name, which is the file's path below the folder that was given, less `.toml`."""
    given = [Path(path) for path in paths]
    for path in given:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give a folder of cases, or a case.")
        if path.suffix == ".tape" and path.is_file():
            raise InputError(
                f"{path} is a cassette, not a case. To make one: retape promote {path} CASE.toml -- CMD..."
            )
    root = os.path.commonpath([os.path.abspath(path if path.is_dir() else path.parent) for path in given])
    found: dict[str, Case | Broken] = {}
    for path in given:
        for file in _toml_files(path) if path.is_dir() else [path]:
            name = Path(os.path.relpath(file, root)).as_posix().removesuffix(".toml")
            try:
                document = read_document(file)
                if file == path or document.keys() & {"cassette", "command", "assert"}:
                    found[name] = read_case(document, file, name)
            except RetapeError as error:
                found[name] = Broken(name, str(error))
    if not found:
        raise InputError(f"no case found in {', '.join(paths)}. To make one: retape promote TAPE CASE.toml -- CMD...")
    return [found[name] for name in sorted(found)]


def chosen(
    cases: list[Case | Broken], names: Sequence[str], tags: Sequence[str], skipped: Sequence[str]
) -> list[Case | Broken]:
    """A broken case has no tags to go by, so only its name can leave it out."""

    def is_chosen(case: Case | Broken) -> bool:
        if names and not any(name in case.name or fnmatchcase(case.name, name) for name in names):
            return False
        return isinstance(case, Broken) or (
            (not tags or not set(tags).isdisjoint(case.tags)) and set(skipped).isdisjoint(case.tags)
        )

    if left := list(filter(is_chosen, cases)):
        return left
    known = sorted({tag for case in cases if isinstance(case, Case) for tag in case.tags})
    raise InputError(
        f"no case found: the filters leave none of {len(cases)}. The tags are: {', '.join(known) or 'none'}."
    )


def is_case_name(name: str) -> bool:
    return name.endswith(".toml") and not name.startswith(".") and name not in _OTHER_FILES


def _toml_files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot look for cases in {error.filename}: {error.strerror}. Check its permissions.")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _OTHER_FOLDERS]
        for name in files:
            if is_case_name(name):
                yield Path(parent, name)
