"""Tells a per-request recording which request a database or mail connection works for.

These protocols have no header for that. But a driver lends a connection to one caller at a time, so before it sends
for another request than last time, the connection is claimed by its ports: `POST /_retape/claims/LOCAL/REMOTE`.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import socket
from collections.abc import Callable
from typing import Any

from retape.boundaries import exchange
from retape.boundaries.tracing import trace_headers

VARIABLE = "RETAPE_CLAIMS"
"""Set by a recording that can see these connections."""


def _ports(sock: Any) -> tuple[int, int] | None:
    return None if sock.family == socket.AF_UNIX else (sock.getsockname()[1], sock.getpeername()[1])


def _psycopg_ports(connection: Any) -> tuple[int, int] | None:
    with socket.socket(fileno=os.dup(connection.pgconn.socket)) as sock:
        return _ports(sock)


# The module and class, the method through which all that it sends passes, and how to find its ports.
_DRIVERS: tuple[tuple[str, str, str, Callable[[Any], tuple[int, int] | None]], ...] = (
    ("psycopg", "Connection", "wait", _psycopg_ports),
    ("psycopg", "AsyncConnection", "wait", _psycopg_ports),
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
    if os.environ.get(VARIABLE):
        for module, name, method, find_ports in _DRIVERS:
            with contextlib.suppress(Exception):  # It is absent, or unlike the one that is known.
                owner = getattr(importlib.import_module(module), name)
                setattr(owner, method, _claiming(url, getattr(owner, method), find_ports))


def _claiming(url: str, send: Callable[..., Any], find_ports: Callable[[Any], tuple[int, int] | None]) -> Any:
    @functools.wraps(send)
    def claiming(self: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):  # It is not connected yet, or Retape is gone.
            ports = find_ports(self)
            claim = ports, trace_headers.get()
            if ports and claim != getattr(self, "_retape_claim", None):
                # This waits, since the claim must reach Retape before the command does.
                exchange.Asked(url, f"claims/{ports[0]}/{ports[1]}", {}).answer()
                self._retape_claim = claim
        return send(self, *args, **kwargs)

    return claiming
