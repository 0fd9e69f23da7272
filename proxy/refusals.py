"""The answer to a request that Retape will not serve.

Its form is the one that the OpenAI, Anthropic, Google, boto3, LiteLLM and MCP clients neither
retry nor reword. The message must hold no prompt text: LiteLLM classifies errors by their words.
"""

import json
from urllib.parse import quote

from retape.proxy.exchange import Exchange
from retape.store.body import Body
from retape.store.events import Headers, Response

_GRPC_FAILED_PRECONDITION = "9"


def grpc_refusal(message: str) -> Headers:
    return [("grpc-status", _GRPC_FAILED_PRECONDITION), ("grpc-message", quote(message, safe=" :,.()'"))]


def refusal(message: str) -> Response:
    error = {"type": "retape_miss", "code": -32000, "message": message, "status": "FAILED_PRECONDITION"}
    body = {"type": "error", "jsonrpc": "2.0", "id": None, "message": message, "error": error}
    headers = [("content-type", "application/json"), ("x-should-retry", "false"), ("x-amzn-errortype", "RetapeMiss")]
    return Response(400, headers, Body.of(json.dumps(body).encode()), "Retape miss")


def refuse(exchange: Exchange, message: str) -> None:
    if exchange.is_grpc:
        exchange.start(200, "", [("content-type", "application/grpc"), *grpc_refusal(message)], None)
        exchange.end()
    else:
        response = refusal(message)
        exchange.answer(response.status, response.headers, response.body.read(), response.reason)
