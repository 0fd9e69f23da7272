"""The requests that are open, and whose call each call is. A call is never given to a request by a guess."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from retape.jsontext.values import parse, string
from retape.production.archive import Archive
from retape.production.capture import SMALL, CapturedCall, CapturedRun, CaptureTap
from retape.production.databases import DatabaseConnections
from retape.production.monitor import Drop, Monitor
from retape.production.shared_calls import StartupCalls, TokenCalls
from retape.production.trace_context import UNRECORDED, TraceContext
from retape.proxy.exchange import Exchange
from retape.session.boundary_calls import BoundaryCall
from retape.session.inbound import ATTRIBUTION_FIX, LINGER
from retape.store.commands import COMMAND_SCHEMES, is_setup
from retape.store.events import Ending, Request

_KEEP = "/retape.keep"
"""The boundary by which an agent marks its run."""
_LONGEST_TAIL = 60.0
"""How long after its response a request may go on making calls."""
_REMEMBERED_TRACES = 4096
_MOST_DOUBTS = 8


@dataclass(slots=True, eq=False)
class _InboundRequest:
    run: CapturedRun
    under_way: int = 1
    """Its exchanges that have not ended, the inbound one among them."""
    timer: asyncio.TimerHandle | None = None
    wanted: bool = True
    """False once its cassette is closed or dropped."""


class Attribution:
    def __init__(self, archive: Archive, monitor: Monitor) -> None:
        self._archive, self._monitor = archive, monitor
        self._startup, self._tokens = StartupCalls(), TokenCalls()
        self._by_key: dict[str, _InboundRequest] = {}
        self._by_trace: dict[str, list[_InboundRequest]] = {}
        self._closed_traces: dict[str, None] = {}
        self.databases = DatabaseConnections()
        self.unrecorded: set[str] = set()
        """The server's connections that cannot be events. Any request may use them."""
        self.refused: Callable[[], frozenset[int]] = frozenset
        monitor.gauges["open_runs"] = ("Requests whose cassettes are still open.", lambda: len(self._by_key))

    @property
    def idle(self) -> bool:
        return not self._by_key

    @contextlib.contextmanager
    def request(self, exchange: Exchange, key: str, trace_id: str) -> Iterator[CapturedRun]:
        """Capture an inbound request while the block serves it."""
        run = CapturedRun(key, trace_id, CapturedCall.of(exchange))
        self._by_key[key] = request = _InboundRequest(run)
        self._by_trace.setdefault(trace_id, []).append(request)
        self._monitor.counts["requests"] += 1
        tap = CaptureTap(exchange, run.inbound, partial(self._reserve, request))
        try:
            yield run
        finally:
            with self._contained([request]):
                tap.close()
            self._ended(request)

    def end_startup(self) -> None:
        self._startup.over = True

    @contextlib.contextmanager
    def call(self, exchange: Exchange) -> Iterator[None]:
        """Capture an outbound call while the block serves it. No fault here reaches the block."""
        with contextlib.ExitStack() as stack:
            with self._contained(None):
                stack.enter_context(self._capturing(exchange))
            yield

    def close_all(self) -> None:
        for request in list(self._by_key.values()):
            self._close(request)

    @contextlib.contextmanager
    def _capturing(self, exchange: Exchange) -> Iterator[None]:
        call = CapturedCall.of(exchange)
        call.needs = self._tokens.used_by(call)
        opening = None
        if exchange.origin.scheme in COMMAND_SCHEMES:
            context, opening = self.databases.context(exchange), self.databases.opening(exchange)
        else:
            carrier = exchange.carrier if isinstance(exchange, BoundaryCall) else None
            context = TraceContext.read((carrier or exchange).headers)
        owner, suspects = self._whose(context)
        reserve: Callable[[int], bool] = _unwanted
        if owner is not None:
            reserve = partial(self._reserve, owner)
            if owner.wanted:
                owner.run.calls.append(call)
            owner.under_way += 1
            self._schedule(owner)
        elif not self._startup.over:
            reserve, opening = self._startup.reserve, None
            self._startup.add(call)
        host = call.origin.authority if call.caller is None else "a boundary"
        doubted = [each.run for each in suspects if len(each.run.doubts) < _MOST_DOUBTS]
        for run in doubted:
            run.doubts[host] += 1
        tap = CaptureTap(exchange, call, reserve)
        try:
            yield
        finally:
            with self._contained([owner] if owner else []):
                tap.close()
                if self._share(call, opening):
                    for run in doubted:
                        run.doubts -= Counter([host])
                elif suspects:
                    self._monitor.counts["unattributed_calls"] += 1
                    told = f"a call to {host} names no one request, so those that were open are marked incomplete."
                    self._monitor.warn("unattributed_call", f"{told} {ATTRIBUTION_FIX}")
                if owner is not None and call.caller is not None and call.target == _KEEP:
                    owner.run.mark = string(parse(b"".join(each.data for each in call.sent)), "arguments", "reason")
            if owner is not None:
                self._ended(owner)

    def _share(self, call: CapturedCall, opening: object | None) -> bool:
        """Keep a finished call if other requests may rely on it. Returns True if no cassette can then miss it."""
        if call.ending is not Ending.COMPLETE or call.size > SMALL:
            return False
        if opening is not None:
            self._startup.add_opening(opening, call)
        if call.origin.scheme in ("http", "https"):
            return call.succeeded and self._tokens.add(call)
        return call.succeeded and is_setup(Request(call.method, call.origin, call.target))

    def _whose(self, context: TraceContext) -> tuple[_InboundRequest | None, list[_InboundRequest]]:
        """The request that a call is for. If that is not known, the requests that it may be for."""
        if context.key == UNRECORDED or not self._startup.over:
            return None, []
        if context.key is not None and context.key in self._by_key:
            return self._by_key[context.key], []
        if context.key is None:
            same_trace = self._by_trace.get(context.trace_id or "", [])
            closed = context.trace_id in self._closed_traces
            if len(same_trace) == 1 and not closed:
                return same_trace[0], []
            if same_trace or not closed:
                return None, list(same_trace or self._by_key.values())
        self._monitor.counts["late_calls"] += 1
        self._monitor.warn("late_call", f"a call came over {LINGER:g} s after its request's end, and is not recorded.")
        return None, []

    def _reserve(self, request: _InboundRequest, size: int) -> bool:
        if request.wanted and not self._archive.reserve(request.run, size):
            self._forget(request)
        return request.wanted

    def _forget(self, request: _InboundRequest) -> None:
        """The request stays open, so that its later calls are still known to be nobody else's."""
        request.wanted = False
        for copies in (request.run.calls, request.run.inbound.sent, request.run.inbound.received):
            copies.clear()

    def _ended(self, request: _InboundRequest) -> None:
        request.under_way -= 1
        self._schedule(request)

    def _schedule(self, request: _InboundRequest) -> None:
        """Set when a request that has been answered is closed."""
        if request.timer is not None:
            request.timer.cancel()
        if (answered := request.run.inbound.end) is not None and request.run.key in self._by_key:
            left = answered + _LONGEST_TAIL - time.monotonic()
            delay = left if request.under_way else min(left, LINGER)
            request.timer = asyncio.get_running_loop().call_later(delay, self._close, request)

    def _close(self, request: _InboundRequest) -> None:
        run = request.run
        if request.timer is not None:
            request.timer.cancel()
        del self._by_key[run.key]
        self._by_trace[run.trace_id].remove(request)
        if not self._by_trace[run.trace_id]:
            del self._by_trace[run.trace_id]
        self._closed_traces[run.trace_id] = None
        if len(self._closed_traces) > _REMEMBERED_TRACES:
            del self._closed_traces[next(iter(self._closed_traces))]
        if not request.wanted:
            return
        request.wanted = False
        if run.inbound.ending in (Ending.REFUSED, Ending.UNREACHABLE, Ending.DNS):
            self._archive.release(run)  # The server never saw it.
            return
        run.doubts.update(call.origin.authority for call in run.calls if call.end is None)
        run.doubts["hosts at start-up"] += self._startup.overflowed
        run.startup = self._startup.finished()
        run.unrecorded, run.refused = sorted(self.unrecorded), sorted(self.refused())
        self._archive.submit(run)

    @contextlib.contextmanager
    def _contained(self, requests: list[_InboundRequest] | None) -> Iterator[None]:
        """Turn a fault in the block into the loss of these requests' cassettes. None stands for all that are open."""
        try:
            yield
        except Exception as error:
            message = f"internal error: {type(error).__name__}. This is a bug in Retape."
            self._monitor.warn("internal_error", message)
            for request in self._by_key.values() if requests is None else requests:
                if request.wanted:
                    self._archive.drop(request.run, Drop.FAULT, message)
                    self._forget(request)


def _unwanted(size: int) -> bool:
    return False
