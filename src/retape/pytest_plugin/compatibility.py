"""What differs between the versions of pytest and pluggy that the plugin supports."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import pytest

_Hook = TypeVar("_Hook", bound=Callable[..., Any])

DIRECTORY: tuple[type, ...] = (pytest.Directory,) if hasattr(pytest, "Directory") else ()
"""For `isinstance`. pytest 7 has no node for a folder."""


def hook_wrapper(**options: bool) -> Callable[[_Hook], _Hook]:
    """`pytest.hookimpl(wrapper=True)`, which came in pluggy 1.1."""
    mark: Callable[..., Callable[[Any], Any]] = pytest.hookimpl
    if "wrapper" in inspect.signature(mark).parameters:
        return mark(wrapper=True, **options)
    return lambda hook: mark(hookwrapper=True, **options)(_in_old_style(hook))


def _in_old_style(hook: Callable[..., Generator[None, Any, Any]]) -> Callable[..., Generator[None, Any, None]]:
    @functools.wraps(hook)
    def wrapper(*arguments: Any) -> Generator[None, Any, None]:
        next(steps := hook(*arguments))
        outcome = yield
        try:
            if outcome.excinfo:
                steps.throw(outcome.excinfo[1])
            else:
                steps.send(outcome.get_result())
        except StopIteration as stop:
            outcome.force_result(stop.value)
        except BaseException as error:
            outcome._excinfo = type(error), error, error.__traceback__

    vars(wrapper)["__signature__"] = inspect.signature(hook)  # pluggy passes the arguments that it names
    return wrapper
