"""The pytest plugin's entry point. Every pytest run loads this, so the rest waits until a test is marked."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterable
from pathlib import Path

import pytest

from retape.pytest_plugin.folders import folder_of, folders_for_arguments, folders_under

_RETRYING = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("retape")
    group.addoption(
        "--retape",
        choices=("replay", "update", "accept", "missing", "record"),
        default="replay",
        help="For the tests marked retape: replay them (the default); update what changed, with the live model; "
        "accept today's prompts, offline; record those with a missing cassette; or record them all.",
    )
    group.addoption(
        "--retape-allow",
        metavar="'METHOD host/path'",
        action="append",
        default=[],
        help="In an update, send new calls like this one for real.",
    )
    group.addoption(
        "--retape-max-live-calls",
        metavar="N",
        type=int,
        default=200,
        help="The cap for a whole update: 200 by default.",
    )
    group.addoption(
        "--retape-allow-remote-tools", action="store_true", help="In an update, let the provider run its own tools."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "retape(order=None, pace=None, match=None, allow=()): replay this test from a cassette of its own."
    )


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    options = early_config.known_args_namespace
    replays = getattr(options, "retape", "replay") != "record"
    arguments = options.file_or_dir or [early_config.rootpath / each for each in early_config.getini("testpaths")]
    folders = folders_for_arguments(arguments, early_config.rootpath) if replays else []
    with _keys_for(folders, early_config, thorough=False):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """A client that is built at import time wants its key before any test has begun."""
    config, is_module = collector.config, isinstance(collector, pytest.Module)
    folders: Iterable[Path] = ()
    if config.option.retape != "record":
        if is_module:
            folders = filter(Path.is_dir, [folder_of(collector.path)])
        elif isinstance(collector, pytest.Directory) and _has_unloaded_conftest(collector):
            folders = folders_under(collector.path)
    with _keys_for(folders, config, thorough=is_module):
        report = yield
    # A file with no cassettes gets no placeholders, as it may skip live tests for want of a key. But it may be
    # the first to import a client that marked tests share.
    if report.failed and is_module and config.option.retape != "record" and _RETRYING not in collector.stash:
        collector.stash[_RETRYING] = True
        with _keys_for(folders_under(config.rootpath), config, thorough=False) as added:
            if added:
                report = collector.ihook.pytest_make_collect_report(collector=collector)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
    collected = list(items)
    yield
    if any(item.get_closest_marker("retape") for item in collected) or any(
        folder_of(path).parent.is_dir() for path in {item.path for item in collected}
    ):
        from retape.pytest_plugin.hooks import start

        start(config, collected, items)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: object) -> None:
    """Under xdist the workers collect, so it is they who know what the summary should say."""
    if notes := getattr(node, "workeroutput", {}).get("retape"):
        from retape.pytest_plugin.summary import summary_of

        summary_of(node.config).merge(notes)  # type: ignore[attr-defined]


def _has_unloaded_conftest(directory: pytest.Directory) -> bool:
    conftest = directory.path / "conftest.py"
    return conftest.is_file() and not directory.config.pluginmanager.has_plugin(str(conftest))


def _keys_for(
    folders: Iterable[Path], config: pytest.Config, *, thorough: bool
) -> contextlib.AbstractContextManager[dict[str, str]]:
    if not (found := list(folders)):
        return contextlib.nullcontext({})
    from retape.pytest_plugin.keys import standing_in

    return standing_in(found, config.rootpath, thorough=thorough)
