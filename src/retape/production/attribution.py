"""The requests that are open, and whose call each call is. A call is never given to a request by a guess."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from retape.boundaries.tracing import IN_HANDLER
from retape.jsontext.values import parse, string
from retape.production.archive import Archive
from retape.production.capture import SMALL, CapturedCall, CapturedRun, CaptureTap
from retape.production.databases import DatabaseConnections, claimed_ports
from retape.production.monitor import Drop, Monitor
from retape.production.phrases import Phrases
from retape.production.shared_calls import StartupCalls, StatementCalls, TokenCalls
from retape.production.trace_context import UNRECORDED, TraceContext
from retape.proxy.exchange import Exchange
from retape.session.boundary_calls import BoundaryCall
from retape.session.inbound import ATTRIBUTION_FIX, LINGER, SHARED_WORKER_FIX
from retape.store.commands import COMMAND_SCHEMES
from retape.store.events import Ending, Origin, without

_KEEP = "/retape.keep"
"""The boundary by which an agent marks its run."""
_LONGEST_TAIL = 60.0
"""How long after its response a request may go on making calls."""
_REMEMBERED_TRACES = 4096
_MOST_DOUBTS = 8
_REVIEW_AFTER = LINGER / 8
"""A slow call is reviewed this soon, while the requests that it may be for are still open."""

_NAMELESS = "names no one request"
_LATE = "has the context of a request that is closed"
_FOREIGN = "holds text that another request brought"
_STRAY = "came after its request's response, and holds none of its text"


@dataclass(slots=True, eq=False)
class _InboundRequest:
    run: CapturedRun
    under_way: int = 1
    """Its exchanges that have not ended, the inbound one among them."""
    timer: asyncio.TimerHandle | None = None
    wanted: bool = True
    """False once its cassette is closed or dropped."""
    alone: bool = True
    """No other request has been open during this one."""
    calls: set[_OutboundCall] = field(default_factory=set)
    """Those that are under way."""
    shared: set[Origin] = field(default_factory=set)
    """The hosts that a shared worker may have called with this request's context."""


@dataclass(slots=True, eq=False)
class _OutboundCall:
    call: CapturedCall
    context: TraceContext
    owner: _InboundRequest | None
    problem: str | None = None
    """Why it is in no cassette, though it may be an open request's."""
    doubted: list[CapturedRun] = field(default_factory=list)
    reviewed: int = -1
    """How many chunks it had sent at its last review."""

    @property
    def host(self) -> str:
        return self.call.origin.authority if self.call.caller is None else "a boundary"


class Attribution:
    def __init__(self, archive: Archive, monitor: Monitor) -> None:
        self._archive, self._monitor = archive, monitor
        self._startup, self._tokens, self._phrases = StartupCalls(), TokenCalls(), Phrases()
        self._statements = StatementCalls()
        self._by_key: dict[str, _InboundRequest] = {}
        self._by_trace: dict[str, list[_InboundRequest]] = {}
        self._closed_traces: dict[str, None] = {}
        self.databases = DatabaseConnections()
        self.sees_databases = False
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
        request = _InboundRequest(run, alone=not self._by_key)
        if len(self._by_key) == 1:
            next(iter(self._by_key.values())).alone = False
        self._by_key[key] = request
        self._phrases.add(run)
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
        finish = None
        try:
            finish = self._capture(exchange)
        except Exception as error:
            self._lose(None, error)
        try:
            yield
        finally:
            if finish is not None:
                finish()

    def take_claim(self, exchange: Exchange) -> bool:
        """Answer `exchange` if it says which request a database connection works for."""
        if (ports := claimed_ports(exchange)) is None:
            return False
        context = TraceContext.read(exchange.headers)
        if self.sees_databases:
            self.databases.claim(ports, context)
        elif (request := self._by_key.get(context.key or "")) and all(
            each.call.caller is None for each in request.calls
        ):
            host = f"a database or mail server on {f'port {ports[1]}' if ports[1] else 'a Unix socket'}"
            request.run.doubts[host] += 1
            self._monitor.counts["unattributed_calls"] += 1
            told = f"the server's connection to {host} goes around Retape, so its requests are marked incomplete."
            self._monitor.warn("unseen_call", f"{told} Put those calls in a boundary, or record in a namespace.")
        exchange.answer(204, [], b"")
        return True

    def close_all(self) -> None:
        for request in list(self._by_key.values()):
            self._close(request)

    def _capture(self, exchange: Exchange) -> Callable[[], None]:
        """Returns what to call when the exchange is over."""
        opening = None
        if exchange.origin.scheme in COMMAND_SCHEMES:
            context, opening = self.databases.context(exchange), self.databases.opening(exchange)
        else:
            carrier = exchange.carrier if isinstance(exchange, BoundaryCall) else None
            context = TraceContext.read((carrier or exchange).headers)
            if context.in_handler:
                exchange.headers = without(exchange.headers, IN_HANDLER)
        call = CapturedCall.of(exchange)
        call.needs = self._tokens.used_by(call)
        outbound = self._attributed(call, context)
        reserve: Callable[[int], bool] = _unwanted
        if (owner := outbound.owner) is not None:
            reserve = partial(self._reserve, owner)
            if owner.wanted:
                owner.run.calls.append(call)
            owner.calls.add(outbound)
            owner.under_way += 1
            self._schedule(owner)
        elif not self._startup.over:
            reserve, opening = self._startup.reserve, None
            self._startup.add(call)
        tap = CaptureTap(exchange, call, reserve)
        call.needs += self._statements.used_by(call)
        timer = asyncio.get_running_loop().call_later(_REVIEW_AFTER, self._review, outbound)

        def finish() -> None:
            timer.cancel()
            self._review(outbound)
            with self._contained([owner] if owner else []):
                tap.close()
                if self._share(call, opening):
                    for run in outbound.doubted:
                        run.doubts -= Counter([outbound.host])
                else:
                    self._report(outbound)
                if owner is not None and call.caller is not None and call.target == _KEEP:
                    reason = string(parse(b"".join(each.data for each in call.sent)), "arguments", "reason")
                    owner.run.mark = "" if outbound.problem else reason
            if owner is not None:
                owner.calls.remove(outbound)
                self._ended(owner)

        return finish

    def _review(self, outbound: _OutboundCall) -> None:
        """Take a call from its request if it may be that of a worker, which has that context and serves others."""
        call, owner = outbound.call, outbound.owner
        if outbound.reviewed == len(call.sent):
            return
        outbound.reviewed = len(call.sent)
        with self._contained([owner] if owner else []):
            text = self._phrases.note(call)
            if outbound.problem:
                return
            if owner is None:
                # A health check or a WebSocket may have started the worker.
                if self._startup.over and (runs := self._phrases.others_in(text, call, None)):
                    self._doubt(outbound, _FOREIGN, [self._by_key[run.key] for run in runs])
                return
            if owner.alone:
                return
            if self._phrases.others_in(text, call, owner.run):
                problem = _FOREIGN
            elif _outlives(outbound, owner.run.inbound) and not self._phrases.has_own(call, owner.run):
                problem = _STRAY
            else:
                return
            if owner.wanted:
                owner.run.calls.remove(call)
            if not call.is_setup:
                owner.shared.add(call.origin)
            self._doubt(outbound, problem, self._by_key.values())

    def _doubt(self, outbound: _OutboundCall, problem: str, suspects: Iterable[_InboundRequest]) -> None:
        outbound.problem = problem
        if outbound.call.is_setup:  # No replay needs it from this request.
            return
        outbound.doubted = [each.run for each in suspects if len(each.run.doubts) < _MOST_DOUBTS]
        for run in outbound.doubted:
            run.doubts[outbound.host] += 1

    def _report(self, outbound: _OutboundCall) -> None:
        if outbound.problem is _LATE and not outbound.call.is_setup:
            self._monitor.counts["late_calls"] += 1
        elif outbound.doubted:
            self._monitor.counts["unattributed_calls"] += 1
        else:
            return
        told = (
            f"a call to {outbound.host} {outbound.problem}. It is in no cassette, and open ones are marked incomplete."
        )
        fix = ATTRIBUTION_FIX if outbound.problem is _NAMELESS else SHARED_WORKER_FIX
        self._monitor.warn("late_call" if outbound.problem is _LATE else "unattributed_call", f"{told} {fix}")

    def _share(self, call: CapturedCall, opening: object | None) -> bool:
        """Keep a finished call if other requests may rely on it. Returns True if no cassette can then miss it."""
        if call.ending is not Ending.COMPLETE or call.size > SMALL:
            return False
        if opening is not None:
            self._startup.add_opening(opening, call)
        if call.succeeded and call.is_setup:
            self._statements.add(call)
        return call.succeeded and call.origin.scheme in ("http", "https") and self._tokens.add(call)

    def _attributed(self, call: CapturedCall, context: TraceContext) -> _OutboundCall:
        """Find the request that a call names. If it names none, doubt those that it may be for."""
        outbound = _OutboundCall(call, context, None)
        if context.key == UNRECORDED or not self._startup.over:
            return outbound
        same_trace = [] if context.key else self._by_trace.get(context.trace_id or "", [])
        closed = context.key is not None or context.trace_id in self._closed_traces
        if context.key is not None and context.key in self._by_key:
            outbound.owner = self._by_key[context.key]
        elif len(same_trace) == 1 and not closed:
            outbound.owner = same_trace[0]
        else:
            self._doubt(
                outbound, _LATE if closed and not same_trace else _NAMELESS, same_trace or self._by_key.values()
            )
        return outbound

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
        for outbound in request.calls:
            self._review(outbound)
        if request.shared:  # The worker's other calls may have had no text to give them away.
            with self._contained([request]):
                run.calls = [
                    call for call in run.calls if call.origin not in request.shared or self._phrases.has_own(call, run)
                ]
        self._phrases.remove(run)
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
    def _contained(self, requests: list[_InboundRequest]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._lose(requests, error)

    def _lose(self, requests: list[_InboundRequest] | None, error: Exception) -> None:
        """Turn a fault into the loss of these requests' cassettes. None stands for all that are open."""
        message = f"internal error: {type(error).__name__}. This is a bug in Retape."
        self._monitor.warn("internal_error", message)
        for request in self._by_key.values() if requests is None else requests:
            if request.wanted:
                self._archive.drop(request.run, Drop.FAULT, message)
                self._forget(request)


def _outlives(outbound: _OutboundCall, inbound: CapturedCall) -> bool:
    """Whether a call went on sending after a whole response, with no word that the handler was still at work."""
    call = outbound.call
    if inbound.end is None or inbound.ending is not Ending.COMPLETE or call.last_sent < inbound.end:
        return False
    converses = call.is_websocket or call.opening is not None
    return not outbound.context.in_handler or (converses and call.start < inbound.end)


def _unwanted(size: int) -> bool:
    return False
