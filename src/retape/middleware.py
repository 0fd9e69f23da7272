"""Middleware that tells Retape which inbound request each outbound call is made for. docs/production.md has its use.

It copies the request's `traceparent`, and Retape's member of `tracestate`, to the calls. Without Retape it changes
nothing. It needs only the standard library of Python 3.10.
"""

from __future__ import annotations

import contextlib
import functools
import http.client
import importlib
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from retape.boundaries import exchange
from retape.boundaries.address import run_url
from retape.boundaries.claims import patch_drivers, recording
from retape.boundaries.tracing import IN_HANDLER, RECORDING, trace_headers

__all__ = ["ASGIMiddleware", "WSGIMiddleware", "keep"]

_PARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_MEMBER = re.compile(r"retape=[0-9a-f]{16}")


class ASGIMiddleware:
    """`app.add_middleware(ASGIMiddleware)`, or `app = ASGIMiddleware(app)`."""

    def __init__(self, app: Callable[[Any, Any, Any], Awaitable[None]]) -> None:
        self.app = app
        self._active = _instrument_clients()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if not self._active:
            await self.app(scope, receive, send)
            return
        fields = dict(scope.get("headers", ()))
        parent, state = (fields.get(name, b"").decode("latin-1") for name in (b"traceparent", b"tracestate"))
        with _working_for(_context(parent, state, recorded=RECORDING.encode() in fields)):
            await self.app(scope, receive, send)


class WSGIMiddleware:
    """`app.wsgi_app = WSGIMiddleware(app.wsgi_app)`, or `application = WSGIMiddleware(application)`."""

    def __init__(self, app: Callable[[Any, Any], Iterable[bytes]]) -> None:
        self.app = app
        self._active = _instrument_clients()

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        parent, state = environ.get("HTTP_TRACEPARENT", ""), environ.get("HTTP_TRACESTATE", "")
        context = _context(parent, state, recorded="HTTP_RETAPE_RECORDING" in environ)
        if not self._active or context is None:
            return self.app(environ, start_response)
        with _working_for(context):
            body = self.app(environ, start_response)
        return body if type(body) in (list, tuple) else _TracedBody(body, context)


def keep(reason: str = "") -> None:
    """Keep this request's cassette as a failure, whatever `--sample` says. It never raises."""
    url = run_url()
    if url is None or trace_headers.get() is None:
        return
    with contextlib.suppress(exchange.BoundaryError):
        document = {"kind": "output", "arguments": {"reason": str(reason)}}
        answer = exchange.call(url, "retape.keep", document, caller=f"{os.getpid()}.keep").answer()
        if "call" in answer:
            exchange.report(url, answer["call"], {"result": None}).answer()


class _TracedBody:
    """A streamed body makes its calls as the server iterates over it, after the application has returned."""

    def __init__(self, body: Iterable[bytes], context: dict[str, str]) -> None:
        self._body, self._context = body, context

    def __iter__(self) -> Iterator[bytes]:
        with _working_for(self._context):
            chunks = iter(self._body)
        while True:
            with _working_for(self._context):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk

    def close(self) -> None:
        if hasattr(self._body, "close"):
            with _working_for(self._context):
                self._body.close()


def _context(traceparent: str, tracestate: str, *, recorded: bool) -> dict[str, str] | None:
    parent, member = _PARENT.match(traceparent), _MEMBER.match(tracestate)
    if not (parent and member):
        return None
    context = {"traceparent": f"00{parent[0][2:]}", "tracestate": member[0]}
    if recorded:
        recording.set()
        context[IN_HANDLER] = "1"
    return context


@contextlib.contextmanager
def _working_for(context: dict[str, str] | None) -> Iterator[None]:
    """Tasks that the block starts share its copy of `context`, and so lose IN_HANDLER when it ends."""
    token = trace_headers.set(own := context and dict(context))
    try:
        yield
    finally:
        if own:
            own.pop(IN_HANDLER, None)
        with contextlib.suppress(ValueError):  # A coroutine may be destroyed in another context.
            trace_headers.reset(token)


def _additions(get: Callable[[str], str | None]) -> dict[str, str]:
    """The headers to set on a call that has these. What a tracer has set stays."""
    context = trace_headers.get()
    if context is None:
        return {}
    added = {} if get("traceparent") else {"traceparent": context["traceparent"]}
    if not _MEMBER.search(state := get("tracestate") or ""):
        added["tracestate"] = context["tracestate"] + (f",{state}" if state else "")
    if IN_HANDLER in context:
        added[IN_HANDLER] = "1"
    return added


@functools.cache
def _patch_once(url: str) -> None:
    patch_drivers(url)
    _patch_http_client()
    _patch_thread_pools()
    for name, patch in (
        ("httpx", _patch_httpx),
        ("httpx2", _patch_httpx),
        ("aiohttp", _patch_aiohttp),
        ("websockets.client", _patch_websockets),
        ("grpc._channel", _patch_grpc),
        ("grpc.aio._channel", _patch_grpc),
    ):
        # A client that is absent, or unlike the one that is known, must not stop the server. Retape reports its calls.
        with contextlib.suppress(Exception):
            patch(importlib.import_module(name))


def _instrument_clients() -> bool:
    """Returns False, and changes nothing, in a process that Retape does not serve."""
    if (url := run_url()) is None:
        return False
    _patch_once(url)
    return True


def _patch_http_client() -> None:
    """urllib, urllib3, requests and botocore all send through it."""
    end_headers = http.client.HTTPConnection.endheaders

    @functools.wraps(end_headers)
    def traced(self: Any, *args: Any, **kwargs: Any) -> None:
        if trace_headers.get() is not None and self._buffer:
            lines = (line.decode("latin-1").partition(":") for line in self._buffer[1:])
            fields = {name.lower(): value.strip() for name, _, value in lines}
            for name, value in _additions(fields.get).items():
                self.putheader(name, value.partition(",")[0])  # Lines of one name add up.
        end_headers(self, *args, **kwargs)

    http.client.HTTPConnection.endheaders = traced  # type: ignore[method-assign]


def _patch_httpx(httpx: Any) -> None:
    send, send_async = httpx.Client.send, httpx.AsyncClient.send

    @functools.wraps(send)
    def traced(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        with _added_to(request.headers):
            return send(self, request, *args, **kwargs)

    @functools.wraps(send_async)
    async def traced_async(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        with _added_to(request.headers):
            return await send_async(self, request, *args, **kwargs)

    httpx.Client.send, httpx.AsyncClient.send = traced, traced_async


@contextlib.contextmanager
def _added_to(headers: MutableMapping[str, str]) -> Iterator[None]:
    """The headers are put back afterwards, since the same request may be sent again for another user."""
    added = _additions(headers.get)
    before = {name: headers[name] for name in added if name in headers}
    headers.update(added)
    try:
        yield
    finally:
        for name in added:
            headers.pop(name, None)
        headers.update(before)


def _patch_aiohttp(aiohttp: Any) -> None:
    create = aiohttp.ClientRequest.__init__

    @functools.wraps(create)
    def traced(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        self.headers.update(_additions(self.headers.get))

    aiohttp.ClientRequest.__init__ = traced


def _patch_websockets(client: Any) -> None:
    send = client.ClientProtocol.send_request

    @functools.wraps(send)
    def traced(self: Any, request: Any) -> None:
        for name, value in _additions(lambda name: ",".join(request.headers.get_all(name))).items():
            request.headers[name] = value.partition(",")[0]  # This adds a line.
        send(self, request)

    client.ClientProtocol.send_request = traced


def _patch_grpc(channels: Any) -> None:
    for name, kind in vars(channels).items():
        for method in ("__call__", "with_call", "future"):
            if name.endswith("MultiCallable") and method in vars(kind):
                setattr(kind, method, _with_metadata(getattr(kind, method)))


def _with_metadata(invoke: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(invoke)
    def traced(self: Any, *args: Any, **kwargs: Any) -> Any:
        if trace_headers.get() is not None and len(args) < 3:  # The third would be the metadata.
            given = tuple(kwargs.get("metadata") or ())
            added = _additions(dict(given).get)
            kwargs["metadata"] = (*(pair for pair in given if pair[0] not in added), *added.items())
        return invoke(self, *args, **kwargs)

    return traced


def _patch_thread_pools() -> None:
    """A pool's thread, unlike a task, does not inherit the context of the code that gave it work."""
    submit: Any = ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def traced(self: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        context = trace_headers.get()
        return submit(self, _run_for, context and dict(context), function, args, kwargs)

    ThreadPoolExecutor.submit = traced  # type: ignore[method-assign, assignment]


def _run_for(context: dict[str, str] | None, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with _working_for(context):
        return function(*args, **kwargs)
