"""The rules that Retape ships, in the form that retape.toml gives them."""

from typing import Any

UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"

IGNORE: list[dict[str, Any]] = [
    {"json": "prompt_cache_key", "pattern": r"^agents-sdk:\w+:([\w-]+)$", "reason": "OpenAI Agents SDK cache key"},
    {"pattern": "pyd_ai_[0-9a-f]{32}", "reason": "pydantic-ai tool call id"},
    {"pattern": f"lc_(?:run--)?({UUID})", "reason": "LangChain message id"},
    {"json": '*._meta["io.modelcontextprotocol/clientInfo"].version', "bind": False, "reason": "MCP client version"},
    {"json": "params.clientInfo.version", "bind": False, "reason": "MCP client version"},
    {"path": "/mcp/initialize", "json": "arguments.clientInfo.version", "bind": False, "reason": "MCP client version"},
    {"json": "*._meta.traceparent", "bind": False, "reason": "MCP trace context"},
    {"json": "clientRequestToken", "pattern": UUID, "reason": "AWS SDK idempotency token"},
    {"json": "ClientRequestToken", "pattern": UUID, "reason": "AWS SDK idempotency token"},
    {"host": "*.amazonaws.com", "json": "clientToken", "pattern": UUID, "reason": "AWS SDK idempotency token"},
    {"host": "*.amazonaws.com", "json": "ClientToken", "pattern": UUID, "reason": "AWS SDK idempotency token"},
]

BACKGROUND: list[dict[str, Any]] = [
    {"method": "POST", "path": "/v1/traces/ingest", "reason": "OpenAI Agents SDK traces"},
    {"method": "POST", "path": "*/v1/traces", "body": "", "reason": "OpenTelemetry export"},
    {"method": "POST", "host": "*:4318", "path": "/v1/*", "body": "", "reason": "OpenTelemetry export"},
    {"host": "*api.smith.langchain.com", "path": "/runs/multipart", "reason": "LangSmith traces"},
    {"host": "*api.smith.langchain.com", "path": "/runs/batch", "reason": "LangSmith traces"},
    {"host": "*api.smith.langchain.com", "path": "/info", "reason": "LangSmith traces"},
    {"host": "logfire-*.pydantic.dev", "path": "/v1/metrics", "body": "", "reason": "Logfire traces"},
    {"host": "logfire-*.pydantic.dev", "path": "/v1/logs", "body": "", "reason": "Logfire traces"},
    {"host": "*.langfuse.com", "path": "/api/public/ingestion", "reason": "Langfuse traces"},
    {"host": "*.i.posthog.com", "method": "POST", "path": "/batch*", "reason": "PostHog analytics"},
    {"host": "*.ingest*.sentry.io", "method": "POST", "reason": "Sentry reports"},
    # A 404 makes these fall back on the copy that they were installed with.
    {"host": "raw.githubusercontent.com", "path": "/BerriAI/litellm/*.json", "status": 404, "reason": "LiteLLM data"},
    {"host": "raw.githubusercontent.com", "path": "/pydantic/genai-prices/*.json", "status": 404, "reason": "prices"},
]
