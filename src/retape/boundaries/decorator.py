"""`@retape.boundary`: a function whose calls are events."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar, cast

from retape.boundaries import exchange
from retape.boundaries.address import run_url
from retape.boundaries.exchange import Asked, BoundaryError, Document
from retape.boundaries.raised import decode_error, encode_error
from retape.boundaries.values import decode, encode

KINDS = ("model", "tool", "retrieval", "state", "clock", "random", "id", "input", "output")

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_KEPT = "JSON values, dataclasses, pydantic models and the other types that docs/boundaries.md lists"
_CANCEL_GRACE = 5.0
_enclosing: ContextVar[_Call | None] = ContextVar("retape_boundary", default=None)


def boundary(
    kind: str, *, name: str | None = None, version: int | str = 1, ignore: Collection[str] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Record the function's arguments and its result or exception. In replay its body never runs.

    Raise `version` when the meaning or the shape of either changes: old cassettes then diverge.
    `ignore` names parameters that are no part of the call, such as a connection. `self` and `cls` never are.
    """
    if kind not in KINDS:
        raise ValueError(f'retape.boundary takes a kind, as in @retape.boundary("tool"): one of {", ".join(KINDS)}.')

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        described = _Boundary(function, kind, name, version, [ignore] if isinstance(ignore, str) else ignore)

        @functools.wraps(function)
        def call_sync(*args: P.args, **kwargs: P.kwargs) -> Any:
            if (call := described.begin(args, kwargs)) is None:
                return function(*args, **kwargs)
            if not call.is_recorded():
                return call.replayed()
            try:
                with call.running():
                    result = call.keeps(function(*args, **kwargs))
            finally:
                call.report().answer()
            return result

        @functools.wraps(function)
        async def call_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            if (call := described.begin(args, kwargs)) is None:
                return await cast(Any, function(*args, **kwargs))
            await call.arrival()
            if not call.is_recorded():
                await call.await_cancellation()
                return call.replayed()
            try:
                with call.running():
                    result = call.keeps(await cast(Any, function(*args, **kwargs)))
            except GeneratorExit:  # the coroutine is being destroyed, and may not wait
                raise
            except BaseException:
                await call.reported()
                raise
            await call.reported()
            return result

        return cast(Callable[P, R], call_async if inspect.iscoroutinefunction(function) else call_sync)

    return decorate


class _Boundary:
    def __init__(
        self, function: Callable[..., Any], kind: str, name: str | None, version: int | str, ignore: Collection[str]
    ) -> None:
        self._name = name or getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        self._head = {"kind": str(kind), "version": version}
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self._name} is a generator, which cannot be a boundary. Make it return a list.")
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # as for many functions written in C
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        parameters = list(self._signature.parameters)
        if unknown := [each for each in ignore if each not in parameters]:
            raise ValueError(f"{self._name} has no parameter {unknown[0]!r} to ignore.")
        self._ignored = {*ignore, *(each for each in parameters[:1] if each in ("self", "cls"))}

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | None:
        """None for a plain call: outside a run, or inside another boundary, to which it then belongs."""
        url, enclosing = run_url(), _enclosing.get()
        if url is None or (enclosing is not None and enclosing.is_running):
            return None
        document = {**self._head, "arguments": self._arguments(args, kwargs)}
        caller = f"{os.getpid()}.{threading.get_ident()}"
        return _Call(url, self._name, exchange.call(url, self._name, document, caller=caller, alone=_is_alone()))

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Document:
        bound = self._signature.bind(*args, **kwargs)
        given = set(bound.arguments)
        bound.apply_defaults()
        arguments = {}
        for name, value in bound.arguments.items():
            try:
                if name not in self._ignored:
                    arguments[name] = encode(value, to_compare=True)
            except TypeError as error:
                if name in given:
                    raise BoundaryError(
                        f"Retape cannot keep {error}, in the argument {name!r} of {self._name}. "
                        f"If it is no part of the call, pass ignore=[{name!r}] to @retape.boundary."
                    ) from None
        return arguments


class _Call:
    def __init__(self, url: str, name: str, asked: Asked) -> None:
        self._url, self._name, self._asked = url, name, asked
        self._began = time.monotonic()
        self._outcome: Document = {}
        self.is_running = False

    @functools.cached_property
    def _answer(self) -> Document:
        return self._asked.answer()

    def is_recorded(self) -> bool:
        return self._answer.keys() == {"call"}

    async def arrival(self) -> None:
        try:
            await self._asked.arrival()
        except BaseException as error:
            # A recorder has opened the call by now, and all that came while it was open would belong to it.
            threading.Thread(target=self._give_up, args=(error,), daemon=True).start()
            raise

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token, self.is_running = _enclosing.set(self), True
        try:
            yield
        except BaseException as error:
            self._keep_error(error)
            raise
        finally:
            self.is_running = False
            _enclosing.reset(token)

    def keeps(self, result: T) -> T:
        try:
            self._outcome = {"result": encode(result)}
            exchange.spelled(self._outcome)
        except TypeError as error:
            raise BoundaryError(
                f"Retape cannot keep {error}, in the result of {self._name}. It keeps {_KEPT}."
            ) from None
        return result

    def report(self) -> Asked:
        return exchange.report(self._url, self._answer["call"], self._outcome)

    async def reported(self) -> None:
        """The recorder lets one of several parallel calls go on at a time, so the event loop must not block."""
        asked = self.report()
        await asked.arrival()
        asked.answer()

    async def await_cancellation(self) -> None:
        """A call that was cancelled, as by a time-out, waits for that to happen again."""
        if isinstance(seconds := self._answer.get("cancelledAfter"), int | float):
            import asyncio

            await asyncio.sleep(seconds * 2 + _CANCEL_GRACE)

    def replayed(self) -> Any:
        if "error" in self._answer:
            raise decode_error(self._answer["error"])
        try:
            return decode(self._answer["result"])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise BoundaryError(f"Retape cannot rebuild the recorded result of {self._name}: {error}.") from None

    def _keep_error(self, error: BaseException) -> None:
        self._outcome = {"error": encode_error(error)}
        if type(error).__name__ == "CancelledError" and not isinstance(error, Exception):
            self._outcome["cancelledAfter"] = round(time.monotonic() - self._began, 3)

    def _give_up(self, error: BaseException) -> None:
        with contextlib.suppress(BoundaryError):
            if self.is_recorded():
                self._keep_error(error)
                self.report().answer()


def _is_alone() -> bool:
    """Whether nothing else in the agent could make a request while this call runs."""
    if threading.active_count() > 1:
        return False
    processes = sys.modules.get("multiprocessing")
    if processes and (processes.parent_process() or processes.active_children()):
        return False
    if "asyncio" in sys.modules:
        with contextlib.suppress(RuntimeError):
            return len(sys.modules["asyncio"].all_tasks()) == 1
    return not {"trio", "gevent"} & sys.modules.keys()
