"""Which files of a folder are imported, and what their cassettes are called."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path

_SUFFIX = re.compile(r"\.(?:ya?ml|jsonl?|ndjson|z?har|mitm|flows?)(?:\.gz|\.zst)?$", re.IGNORECASE)


def cassette_names(folder: str) -> dict[str, str]:
    """Each file's path, with its cassette's name below the new folder. Names that would clash keep their suffix."""
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        found += [path for name in sorted(files) if _SUFFIX.search(name) and (path := Path(parent, name)).is_file()]
    names = {str(path): path.relative_to(folder).as_posix() for path in found}
    stems = Counter(_SUFFIX.sub("", name).lower() for name in names.values())
    return {
        path: f"{stem if stems[(stem := _SUFFIX.sub('', name)).lower()] == 1 else name}.tape"
        for path, name in names.items()
    }
