"""Tells a per-request recording which request a database or mail connection works for.

These protocols have no header for that. But a driver lends a connection to one caller at a time, so before it sends
for another request than last time, the connection is claimed by its ports: `POST /_retape/claims/LOCAL/REMOTE`.
A recording that cannot see the connection learns from this that the request's cassette lacks something.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import socket
import threading
from collections.abc import Callable
from typing import Any

from retape.boundaries import exchange
from retape.boundaries.tracing import trace_headers

_MOST_CLAIMS = 4096
_TCP = (socket.AF_INET, socket.AF_INET6)

recording = threading.Event()
"""Set once a request has come through a per-request recording. No other run takes claims."""
_claimed: dict[tuple[int, int], dict[str, str]] = {}
"""By a connection's ports, the headers of its last claim."""


def _ports(sock: Any) -> tuple[int, int]:
    return (sock.getsockname()[1], sock.getpeername()[1]) if sock.family in _TCP else (0, 0)


def _asyncpg_ports(connection: Any) -> tuple[int, int]:
    return _ports(connection._transport.get_extra_info("socket"))


def _psycopg_ports(connection: Any) -> tuple[int, int]:
    with socket.socket(fileno=os.dup(connection.pgconn.socket)) as sock:
        return _ports(sock)


# The module and class, the method through which all that it sends passes, and how to find its ports.
_DRIVERS: tuple[tuple[str, str, str, Callable[[Any], tuple[int, int]]], ...] = (
    ("psycopg", "Connection", "wait", _psycopg_ports),
    ("psycopg", "AsyncConnection", "wait", _psycopg_ports),
    ("asyncpg.connection", "Connection", "_check_open", _asyncpg_ports),
    (
        "asyncpg.connresource",
        "ConnectionResource",
        "_check_conn_validity",
        lambda each: _asyncpg_ports(each._connection),
    ),
    ("redis.connection", "AbstractConnection", "send_packed_command", lambda each: _ports(each._sock)),
    (
        "redis.asyncio.connection",
        "AbstractConnection",
        "send_packed_command",
        lambda each: _ports(each._writer.get_extra_info("socket")),
    ),
    ("smtplib", "SMTP", "send", lambda each: _ports(each.sock)),
)


def patch_drivers(url: str) -> None:
    for module, name, method, find_ports in _DRIVERS:
        with contextlib.suppress(Exception):  # It is absent, or unlike the one that is known.
            owner = getattr(importlib.import_module(module), name)
            setattr(owner, method, _claiming(url, getattr(owner, method), find_ports))


def _claiming(url: str, send: Callable[..., Any], find_ports: Callable[[Any], tuple[int, int]]) -> Any:
    @functools.wraps(send)
    def claiming(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not recording.is_set():
            return send(self, *args, **kwargs)
        with contextlib.suppress(Exception):  # It is not connected yet, or Retape is gone.
            ports = find_ports(self)
            headers = dict(trace_headers.get() or {})
            if headers != _claimed.get(ports):
                # This waits, since the claim must reach Retape before the command does.
                exchange.Asked(url, f"claims/{ports[0]}/{ports[1]}", {}).answer()
                if len(_claimed) > _MOST_CLAIMS:
                    _claimed.clear()
                _claimed[ports] = headers
        return send(self, *args, **kwargs)

    return claiming
