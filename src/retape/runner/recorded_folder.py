"""When a replay needs the very path of its recording's working folder, and binding the new one will not do.

An indexer such as LlamaIndex puts a file's path in each chunk of it, and counts that towards the chunk's size. Under a
path of another length, it cuts the text in other places.
"""

from __future__ import annotations

import itertools
import re

from retape.sandbox.areas import Areas
from retape.session.replay_plan import ReplayPlan
from retape.store.snapshot import Area

_FOLDER = "working folder"
_REQUESTS = 20
"""How many of the first requests for embeddings are searched."""


def needed_folder(plan: ReplayPlan) -> str | None:
    """The recorded working folder, if today's is another, and a file in it was embedded in chunks that name it."""
    old = plan.cassette.header.places.get(_FOLDER)
    if not isinstance(old, str) or old == plan.places.get(_FOLDER, old):
        return None
    entries = (entry for entry in plan.cassette.entries if "embed" in entry.operation.lower())
    bodies = (entry.request().body for entry in itertools.islice(entries, _REQUESTS))
    file = re.compile(re.escape(old.encode(errors="replace")) + rb'/[^\s"\\]+')
    named = [path for body in bodies if not body.is_large for path in file.findall(body.read())]
    return old if len(set(named)) < len(named) else None


def project_alias(folder: str, areas: Areas) -> str | None:
    """The path at which the project must stand for the working folder to be `folder`. None if it cannot."""
    inside = areas.roots[Area.WORK][len(areas.project) :]
    if not folder.startswith("/") or "\0" in folder or not folder.endswith(inside):
        return None
    alias = folder.removesuffix(inside) or "/"
    return alias if areas.may_cover(alias) else None
