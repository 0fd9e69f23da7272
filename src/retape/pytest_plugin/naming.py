"""A cassette's file name. Any two tests get different ones, on any file system."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from retape.pytest_plugin.folders import CASSETTES, folder_of

FIXTURE = "fixture."

_PLAIN = re.compile(r"test[a-z0-9_]{0,76}")
_READABLE = 64


def file_name(parts: Sequence[str]) -> str:
    """A plain name stands as it is. Any other is shortened, and told from its like by a digest."""
    if len(parts) == 1 and _PLAIN.fullmatch(parts[0]):
        return f"{parts[0]}.tape"
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", "-".join(parts))[:_READABLE].strip("-")
    digest = hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:10]
    return f"{readable or 'test'}-{digest}.tape"


def cassette_of_test(item: pytest.Item) -> Path:
    """The one that its marker names; or else its own; or, if only that exists, one imported under vcrpy's name."""
    marker = item.get_closest_marker("retape")
    if name := marker and (marker.args[0] if marker.args else marker.kwargs.get("cassette")):
        return item.path.parent / CASSETTES / f"{str(name).removesuffix('.tape')}.tape"
    own = folder_of(item.path) / file_name(below_file(item))
    return next(filter(os.path.lexists, itertools.chain([own], _imported(item))), own)


def _imported(item: pytest.Item) -> Iterator[Path]:
    """pytest-recording keeps a folder for each file, and replaces some characters. pytest-vcr does neither."""
    cls = getattr(item, "cls", None)
    name = f"{cls.__name__}.{item.name}" if cls else item.name
    safe = re.sub(r"""[<>?%*:|\\"'/]""", "-", name)
    for top in (CASSETTES, "tapes"):
        yield item.path.parent / top / item.path.stem / f"{safe}.tape"
        yield item.path.parent / top / f"{name}.tape"


def cassette_of_fixture(fixture: pytest.FixtureDef[object], request: pytest.FixtureRequest, phase: str) -> Path:
    """For a fixture that outlives a test. `phase` is `setup` or `teardown`."""
    node = request.node
    if node.getparent(pytest.File) is not None:
        folder, place = folder_of(node.path), below_file(node)
    else:
        home = request.config.rootpath / fixture.baseid.partition("::")[0]
        folder, place = folder_of(home) if home.is_file() else home / CASSETTES, []
    parameter = [str(getattr(request, "param_index", 0))] if hasattr(request, "param") else []
    return folder / (FIXTURE + file_name([fixture.argname, *place, *parameter, phase]))


def below_file(node: pytest.Item | pytest.Collector) -> list[str]:
    """Not the node id: that depends on the root folder, and xdist adds to it."""
    chain = node.listchain()
    file = max((at for at, each in enumerate(chain) if isinstance(each, pytest.File)), default=len(chain) - 2)
    return [each.name for each in chain[file + 1 :]]
