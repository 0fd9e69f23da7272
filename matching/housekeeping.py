"""MCP's housekeeping. Unlike other background traffic it shapes the session, so recording lets it through.

Replay serves what was recorded of it and never requires it. Past that, it answers as a server
without the feature would.
"""

from __future__ import annotations

import json
from typing import Any

from retape.store.events import Request, header

_METHODS = ("ping", "server/discover")
_SMALL = 4096


def local_answer(request: Request) -> tuple[int, bytes] | None:
    """The status and JSON body for a housekeeping request. None for any other."""
    if request.method in ("GET", "DELETE"):
        in_session = header(request.headers, "mcp-session-id") or header(request.headers, "mcp-protocol-version")
        listens = "text/event-stream" in (header(request.headers, "accept") or "")
        resumes = header(request.headers, "last-event-id")
        return (405, b"") if in_session and (request.method == "DELETE" or (listens and not resumes)) else None
    call = _rpc_call(request)
    if call.get("method") not in _METHODS:
        return None
    unknown = {"error": {"code": -32601, "message": "Method not found"}}
    answer = {"jsonrpc": "2.0", "id": call.get("id"), **({"result": {}} if call["method"] == "ping" else unknown)}
    return 200, json.dumps(answer).encode()


def _rpc_call(request: Request) -> dict[str, Any]:
    if request.body.size > _SMALL or b'"jsonrpc"' not in (data := request.body.read()):
        return {}
    try:
        call = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return call if isinstance(call, dict) else {}
