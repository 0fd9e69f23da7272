"""Housekeeping: MCP's, and Logfire's check of its token. The agent uses its answers, so recording lets it through.

Replay serves what was recorded of it and never requires it. Past that, it answers as a server
without the feature would.
"""

from __future__ import annotations

import json
from fnmatch import fnmatchcase
from typing import Any

from retape.store.events import Request, header

_OUTCOMES: dict[str, dict[str, Any]] = {
    "ping": {"result": {}},
    "server/discover": {"error": {"code": -32601, "message": "Method not found"}},
}
_ON_STDIO = {"/mcp/listen": {"result": None}} | {f"/mcp/{method}": outcome for method, outcome in _OUTCOMES.items()}
_LOGFIRE_PROJECT = b'{"project_name": "replay", "project_url": "https://logfire.invalid/replay"}'
_SMALL = 4096


def local_answer(request: Request) -> tuple[int, bytes] | None:
    """The status and JSON body for a housekeeping request. None for any other."""
    if request.origin.scheme == "retape":
        outcome = _ON_STDIO.get(request.target)
        return None if outcome is None else (200, json.dumps(outcome).encode())
    if request.target == "/v1/info" and fnmatchcase(request.origin.host, "logfire-*.pydantic.dev"):
        return 200, _LOGFIRE_PROJECT
    if request.method in ("GET", "DELETE"):
        in_session = header(request.headers, "mcp-session-id") or header(request.headers, "mcp-protocol-version")
        listens = "text/event-stream" in (header(request.headers, "accept") or "")
        resumes = header(request.headers, "last-event-id")
        return (405, b"") if in_session and (request.method == "DELETE" or (listens and not resumes)) else None
    call = _rpc_call(request)
    outcome = _OUTCOMES.get(str(call.get("method")))
    return None if outcome is None else (200, json.dumps({"jsonrpc": "2.0", "id": call.get("id"), **outcome}).encode())


def _rpc_call(request: Request) -> dict[str, Any]:
    if request.body.size > _SMALL or b'"jsonrpc"' not in (data := request.body.read()):
        return {}
    try:
        call = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return call if isinstance(call, dict) else {}
