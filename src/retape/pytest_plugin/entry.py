"""The pytest plugin's entry point. Every pytest run loads this, so the rest waits until a test is marked."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

import pytest

from retape.pytest_plugin.compatibility import DIRECTORY, hook_wrapper
from retape.pytest_plugin.folders import folder_of, folders_for_arguments, folders_under, has_left_vcrpy

_RETRYING = pytest.StashKey[bool]()
_MIGRATED = pytest.StashKey[bool]()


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
        "markers",
        "retape(cassette=None, order=None, pace=None, match=None, allow=(), isolate=None, local=(), "
        "record_databases=None): replay this test from a cassette.",
    )
    if _is_migrated(config):
        from retape.pytest_plugin.vcr_cassettes import take_over

        config.addinivalue_line("markers", "vcr: replay this test from the cassette that came from vcrpy.")
        take_over(config)


@pytest.fixture
def retape_requests(request: pytest.FixtureRequest) -> Sequence[object]:
    """The HTTP requests that this test has made so far, each with `method`, `url`, `headers`, `body` and `json()`."""
    from retape.pytest_plugin.hooks import hooks_of

    return hooks_of(request.config).made_requests()


@hook_wrapper()
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    options = early_config.known_args_namespace
    replays = getattr(options, "retape", "replay") != "record"
    arguments = options.file_or_dir or [early_config.rootpath / each for each in early_config.getini("testpaths")]
    folders = folders_for_arguments(arguments, early_config.rootpath) if replays else []
    with _keys_for(folders, early_config, thorough=False):
        return (yield)


@hook_wrapper()
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """A client that is built at import time wants its key before any test has begun."""
    config, is_module = collector.config, isinstance(collector, pytest.Module)
    folders: Iterable[Path] = ()
    if config.option.retape != "record":
        if is_module:
            folders = filter(Path.is_dir, [folder_of(collector.path)])
        elif isinstance(collector, DIRECTORY) and _has_unloaded_conftest(collector):
            folders = folders_under(collector.path)
        elif not DIRECTORY and isinstance(collector, pytest.Session):  # which loads every conftest.py in pytest 7
            folders = [each for each in folders_under(config.rootpath) if _is_below_a_conftest(each, config)]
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


@hook_wrapper()
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
    collected = list(items)
    if _is_migrated(config):
        from retape.pytest_plugin.vcr_marker import adopt_marked_tests

        adopt_marked_tests(config, items)
    yield
    if any(item.get_closest_marker("retape") for item in collected) or any(
        folder_of(path).parent.is_dir() for path in {item.path for item in collected}
    ):
        from retape.pytest_plugin.hooks import start

        start(config, collected, items, migrated=_is_migrated(config))


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: object) -> None:
    """Under xdist the workers collect, so it is they who know what the summary should say."""
    if notes := getattr(node, "workeroutput", {}).get("retape"):
        from retape.pytest_plugin.summary import summary_of

        summary_of(node.config).merge(notes)  # type: ignore[attr-defined]


def _is_migrated(config: pytest.Config) -> bool:
    if _MIGRATED not in config.stash:
        start, arguments = config.invocation_params.dir, config.known_args_namespace.file_or_dir
        places = [start / each.partition("::")[0] for each in arguments]
        places += [start, config.rootpath, *(config.rootpath / each for each in config.getini("testpaths"))]
        config.stash[_MIGRATED] = "RETAPE_MIGRATION" in os.environ or has_left_vcrpy(places)
    return config.stash[_MIGRATED]


def _is_below_a_conftest(folder: Path, config: pytest.Config) -> bool:
    above = (each / "conftest.py" for each in folder.parents if each.is_relative_to(config.rootpath))
    return any(each.is_file() and not config.pluginmanager.has_plugin(str(each)) for each in above)


def _has_unloaded_conftest(directory: pytest.Collector) -> bool:
    conftest = directory.path / "conftest.py"
    return conftest.is_file() and not directory.config.pluginmanager.has_plugin(str(conftest))


def _keys_for(
    folders: Iterable[Path], config: pytest.Config, *, thorough: bool
) -> contextlib.AbstractContextManager[dict[str, str]]:
    found = [each for each in folders if any(each.glob("*.tape"))]
    if found and _is_migrated(config):  # Under vcrpy, a suite has had its own ways to do without keys.
        found = [each for each in found if b"retape" in (each.parent.parent / f"{each.name}.py").read_bytes()]
    if not found:
        return contextlib.nullcontext({})
    from retape.pytest_plugin.keys import standing_in

    return standing_in(found, config.rootpath, thorough=thorough)
