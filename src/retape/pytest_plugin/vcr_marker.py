"""Keeps `@pytest.mark.vcr` working in a migrated suite whose vcrpy plugin has been uninstalled.

pytest ignores a marker that no plugin reads, so those tests would reach the live hosts.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable

import pytest

_PACKAGES = ("vcr", "pytest_recording", "pytest_vcr")


def adopt_marked_tests(config: pytest.Config, items: Iterable[pytest.Item]) -> None:
    """Mark them `retape`, which finds a cassette under vcrpy's name."""
    marked = [(item, marker) for item in items if (marker := item.get_closest_marker("vcr"))]
    if not marked or any(map(_uses_vcrpy, config.pluginmanager.get_plugins())):
        return
    for item, marker in marked:
        if not item.get_closest_marker("retape"):
            repeats = {"allow": "repeats", "order": "any"} if marker.kwargs.get("allow_playback_repeats") else {}
            item.add_marker(pytest.mark.retape(**repeats))


def _uses_vcrpy(plugin: object) -> bool:
    """A project's own conftest.py may be what reads the marker."""
    if not inspect.ismodule(plugin):
        return False
    return "vcr" in vars(plugin) or any(_package_of(each) in _PACKAGES for each in (plugin, *vars(plugin).values()))


def _package_of(value: object) -> str:
    if inspect.ismodule(value):
        return value.__name__.partition(".")[0]
    owner = value if inspect.isclass(value) or inspect.isfunction(value) else type(value)
    return str(owner.__module__).partition(".")[0]
