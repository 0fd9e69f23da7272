"""What counts and what is tolerated with no settings, for each cassette format. One engine reads these tables.

A cassette is matched by the standard of its own format, so the first one must never change.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from retape.matching.downloads import DOWNLOADS
from retape.matching.headers import ARGUMENT_HEADERS, COUNTED_HEADERS

type Tables = tuple[dict[str, Any], ...]

UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class Standard(NamedTuple):
    counted_headers: tuple[str, ...]
    """Regular expressions for the names."""
    ignore: Tables
    background: Tables
    optional: Tables = ()
    tool_output: Tables = ()
    """Ignore rules for tools and coding agents. They come into force only once a request has missed without them."""
    file_searches: tuple[bytes, ...] = ()
    """A request that holds one of these is from an agent that searches files, which come in any order."""
    compares_other_headers: bool = False
    tight_clock: bool = False
    numeric_dates: bool = False
    """Whether a number such as 20260304093000 is a moment. One that counts from the epoch always is."""
    unpacks: bool = False
    """Whether mail, archives and nested multipart bodies are compared by their content."""
    serves_past_skip: bool = False
    """Whether a request is answered although a step before it never came."""
    waits_for_local_work: bool = False


_MCP: Tables = (
    {"json": '*._meta["io.modelcontextprotocol/clientInfo"].version', "bind": False, "reason": "MCP client version"},
    {"json": "params.clientInfo.version", "bind": False, "reason": "MCP client version"},
    {"path": "/mcp/initialize", "json": "arguments.clientInfo.version", "bind": False, "reason": "MCP client version"},
    {"json": "*._meta.traceparent", "bind": False, "reason": "MCP trace context"},
)
_CACHE_KEY = {
    "json": "prompt_cache_key",
    "pattern": r"^agents-sdk:\w+:([\w-]+)$",
    "reason": "OpenAI Agents SDK cache key",
}
_HOSTED_TELEMETRY: Tables = (
    {"host": "*api.smith.langchain.com", "path": "/runs/multipart", "reason": "LangSmith traces"},
    {"host": "*api.smith.langchain.com", "path": "/runs/batch", "reason": "LangSmith traces"},
    {"host": "*api.smith.langchain.com", "path": "/info", "reason": "LangSmith traces"},
    {"host": "logfire-*.pydantic.dev", "path": "/v1/metrics", "body": "", "reason": "Logfire traces"},
    {"host": "logfire-*.pydantic.dev", "path": "/v1/logs", "body": "", "reason": "Logfire traces"},
    {"host": "*.langfuse.com", "path": "/api/public/ingestion", "reason": "Langfuse traces"},
    {"host": "*.i.posthog.com", "method": "POST", "path": "/batch*", "reason": "PostHog analytics"},
    {"host": "*.ingest*.sentry.io", "method": "POST", "reason": "Sentry reports"},
)


def _aws_tokens(pattern: str) -> Tables:
    rule = {"pattern": pattern, "reason": "AWS SDK idempotency token"}
    return (
        *({"json": name, **rule} for name in ("clientRequestToken", "ClientRequestToken")),
        *({"host": "*.amazonaws.com", "json": name, **rule} for name in ("clientToken", "ClientToken")),
    )


def _data_file(path: str, reason: str) -> dict[str, Any]:
    """A 404 makes the library fall back on the copy that it was installed with."""
    return {"host": "raw.githubusercontent.com", "path": path, "status": 404, "reason": reason}


_FORMAT_1 = Standard(
    counted_headers=tuple(sorted(COUNTED_HEADERS)),
    ignore=(
        _CACHE_KEY,
        {"pattern": "pyd_ai_[0-9a-f]{32}", "reason": "pydantic-ai tool call id"},
        {"pattern": f"lc_(?:run--)?({UUID})", "reason": "LangChain message id"},
        *_MCP,
        *_aws_tokens(UUID),
    ),
    background=(
        {"method": "POST", "path": "/v1/traces/ingest", "reason": "OpenAI Agents SDK traces"},
        {"method": "POST", "path": "*/v1/traces", "body": "", "reason": "OpenTelemetry export"},
        {"method": "POST", "host": "*:4318", "path": "/v1/*", "body": "", "reason": "OpenTelemetry export"},
        *_HOSTED_TELEMETRY,
        _data_file("/BerriAI/litellm/*.json", "LiteLLM data"),
        _data_file("/pydantic/genai-prices/*.json", "prices"),
    ),
)

# A pattern begins with a literal, by which requests are searched quickly, and only then looks behind itself.
_SIGNED_URL = {"bind": False, "reason": "signature of a presigned URL"}
_SIGNED_URLS: Tables = (
    {"query": "Signature", "pattern": r"^[A-Za-z0-9+/]{27}=$", **_SIGNED_URL},
    {"pattern": r"Signature=(?<=[?&]Signature=)((?:[A-Za-z0-9/]|%2[BF]){27})%3D", **_SIGNED_URL},
    {"query": "X-Amz-Signature", **_SIGNED_URL},
    {"query": "X-Goog-Signature", **_SIGNED_URL},
    {"pattern": r"X-Amz-Signature=([0-9a-f]{64})\b", **_SIGNED_URL},
    {"pattern": r"X-Goog-Signature=([0-9a-f]{64,})\b", **_SIGNED_URL},
    {"query": "X-Amz-Credential", "pattern": r"/(20\d{6})/", **_SIGNED_URL},
    {"query": "X-Goog-Credential", "pattern": r"/(20\d{6})/", **_SIGNED_URL},
    {"pattern": r"X-Amz-Credential=[\w.-]+(?:/|%2F)(20\d{6})(?:/|%2F)", **_SIGNED_URL},
    {"pattern": r"X-Goog-Credential=[\w.%@-]+?(?:/|%2F)(20\d{6})(?:/|%2F)", **_SIGNED_URL},
)

_OTLP = {
    "method": "POST",
    "pattern": r'(?s)\A\s*\{\s*"resource_?(?i:spans|metrics|logs)"|\A\n.*?\n.(?:service\.name|telemetry\.sdk\.\w+)\x12',
    "body": "",
    "reason": "OpenTelemetry export",
}
_AGENT_TRACES = {"method": "POST", "path": "/v1/traces/ingest", "reason": "OpenAI Agents SDK traces"}

_LINE = r"""(?:^|(?<=\\n)|(?<=[">]))"""
"""The start of a line, also of one in JSON text or right after a tag."""
_WORD = r"(?:\b|(?<=\\[nt]))"
_ELAPSED = r"(\d+(?:\.\d+)? ?[mµun]s|(?:\d+m ?)?\d+\.\d+ ?(?:seconds|secs?|s))\b"
_ENDED = (
    "passed|failed|errors?|skipped|warnings?|deselected|xfailed|xpassed|tests?|ran|finished|done|completed|built"
    r"|compiled|packages?|target\(s\)|succeeded|successfully|exited -?\d+"
)
_COMMIT = r"([0-9a-f]{40}|[0-9a-f]{7,12})"
_HEX_ONLY = r"(?=\d*[a-f])(?=[a-f]*\d)"
"""Where nothing else says that it is a hash, it must not be a number or a word."""
_IN_LOG = rf"(?=[0-9a-f]{{7,12}} [^\n\\]{{1,200}}(?:\n|\\n)(?:\* )?{_HEX_ONLY}[0-9a-f]{{7,12}} )"
"""One short hash in 27 is all digits. The next line of `git log --oneline` shows it for what it is."""
_LISTED = r"(?:(?<![\w-])|(?<=\\n))"
_MODE = r"(?:[r-][w-][xsStT-]){3}[.+@]?"
_OWNERS = r" +\d+ +[\w.$@-]+ +[\w.$@-]+ +"
_SIZE = r"\d[\d.,]*[BKMGT]? +"
_MODIFIED = (
    r"(?:(?:[A-Z][a-z]{2} +\d\d?|\d\d? [A-Z][a-z]{2}) +(?:\d\d:\d\d|\d{4})"
    r"|\d{4}-\d\d-\d\d \d\d:\d\d(?::\d\d\.\d+ [+-]\d{4})?)"
)
"""These are the columns of `ls -l`. No checkout keeps times, owners or the sizes of folders."""


def _in_tool_output(reason: str, bind: bool | str, *patterns: str) -> Tables:
    return tuple({"within": "tool_result", "pattern": each, "bind": bind, "reason": reason} for each in patterns)


_TOOL_OUTPUT = (
    *_in_tool_output(
        "elapsed time in a tool's output",
        False,
        rf"(?i){_WORD}(?:(?:{_ENDED}) in|took|elapsed(?: time)?|wall time|execution time|duration:)[ :=]+{_ELAPSED}",
        rf"(?m){_LINE}(?:real|user|sys|Time:|(?:ok|FAIL) *(?:\t|\\t)[\w./-]+)(?:\t|\\t| +){_ELAPSED}",
        r"(?:--- (?:PASS|FAIL|SKIP): |[✓✔✕✖√] )[^\n\\]{1,200}? \((\d+(?:\.\d+)? ?m?s)\)",
        r'(?:"exit_code": ?-?\d+, ?"duration_seconds":|"(?:elapsed|wall_time)\w*":|\bduration_ms:?) ?(\d+(?:\.\d+)?)\b',
    ),
    *_in_tool_output(
        "process id in a tool's output",
        "always",
        _WORD + r"(?:p?pid|pgid|P?PID|PGID|[Pp]rocess (?:id|ID)|running with session ID)[ :=]{1,3}(\d{1,7})\b(?!\.\d)",
    ),
    *_in_tool_output(
        "temporary name in a tool's output",
        "always",
        r"(?<=[/\\])(tmp[a-z0-9_]{8}|tmp\.[A-Za-z0-9]{10})\b",
        r"Chunk ID: ([0-9a-f]{6})\b",
    ),
    *_in_tool_output("memory address in a tool's output", False, r" at 0x([0-9a-fA-F]{8,16})>"),
    *_in_tool_output(
        "commit hash in a tool's output",
        "always",
        rf"\[(?:[\w./-]+|detached HEAD) (?:\(root-commit\) )?{_COMMIT}\] ",
        rf"(?m)(?:{_LINE}commit|HEAD is now at|HEAD detached at|Updating) {_COMMIT}\b",
        rf"Updating [0-9a-f]{{7,40}}\.\.{_COMMIT}\b",
        rf"(?m){_LINE}(?:\* )?(?:{_HEX_ONLY}|{_IN_LOG}){_COMMIT} (?![ *])",
        rf"(?m){_LINE}{_HEX_ONLY}([0-9a-f]{{40}})(?:\n|\\n|\Z)",
    ),
    *_in_tool_output(
        "time, owner or folder size in a file listing",
        False,
        rf"total (\d[\d.,]*[KMGT]?)(?:\n|\\n)[dl-]{_MODE} ",
        rf"{_LISTED}d({_MODE}{_OWNERS}{_SIZE}{_MODIFIED}) \.\./?(?![\w.-])",
        # Retape's own files: a cassette grows while it is recorded, and `learn` adds to the settings.
        rf"{_LISTED}-({_MODE}{_OWNERS}{_SIZE}{_MODIFIED}) (?:[\w./-]+\.tape|retape\.toml)(?![\w.-])",
        rf"{_LISTED}d{_MODE}({_OWNERS}{_SIZE}{_MODIFIED}) ",
        rf"{_LISTED}[l-]{_MODE}({_OWNERS}){_SIZE}{_MODIFIED} ",
        rf"{_LISTED}[l-]{_MODE}{_OWNERS}{_SIZE}({_MODIFIED}) ",
        # In the usual modes, the umask decides the group's right to write. Each has a rule, so that they stay apart.
        rf"{_LISTED}d(rwxr[w-]xr-x[.+@]?{_OWNERS}{_SIZE}{_MODIFIED}) ",
        rf"{_LISTED}-(rwxr[w-]xr-x[.+@]?{_OWNERS}){_SIZE}{_MODIFIED} ",
        rf"{_LISTED}-(rw-r[w-]-r--[.+@]?{_OWNERS}){_SIZE}{_MODIFIED} ",
    ),
    # It follows from the output beside it, in which a folder's name may have another length.
    *_in_tool_output("length of a tool's output", False, r"Original token count: (\d+)(?:\n|\\n)Output:"),
)

HINTS = {
    "elapsed time in a tool's output": r"\d ?[mµμunMUN]?[sS]|_ms|_seconds|elapsed|wall_time",
    "process id in a tool's output": r"[pP](?:[gG]?[iI][dD]|rocess )|session ID",
    "temporary name in a tool's output": r"tmp|Chunk ID",
    "commit hash in a tool's output": r"[0-9a-f][0-9a-f]{6}",
    "time, owner or folder size in a file listing": r"[r-][w-][xsStT-][r-][w-]",
}
"""By their reason: something that is in every match of these rules, whose patterns are slow to fail."""

_UUID_7 = "[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}"
_UUID_5 = _UUID_7.replace("-7", "-5")
_CODING_AGENTS = tuple(
    {"path": "*/responses", **rule}
    for rule in (
        {"json": "client_metadata", "reason": "Codex CLI session metadata"},
        {"json": "input[*].internal_chat_message_metadata_passthrough", "reason": "Codex CLI turn metadata"},
        {"json": "prompt_cache_key", "pattern": f"^{_UUID_7}$", "reason": "Codex CLI session id"},
        {"json": "input[*].id", "pattern": f"^[a-z]+_({_UUID_7}|{_UUID_5})$", "reason": "Codex CLI item id"},
        {"json": "prompt_cache_key", "pattern": "^ses_[0-9a-f]{12}[0-9A-Za-z]{14}$", "reason": "opencode session id"},
        {
            # It reads this from /etc/localtime, whatever TZ says.
            "json": "input[*].content[*].text",
            "pattern": r"</current_date>\s*<timezone>([\w/+-]+)</timezone>",
            "bind": False,
            "reason": "the machine's time zone, as Codex CLI reports it",
        },
    )
)

_CHECKPOINTS = tuple(
    {"method": "INSERT", "path": "*[/.]checkpoint*", "json": field, "pattern": pattern, "reason": f"LangGraph {what}"}
    for field, pattern, what in (
        # Columns of its three tables in Postgres. What the graph's state holds is compared, but for messages' ids.
        ("parameters[1]", rf":({UUID})", "subgraph id"),
        ("parameters[2]", f"^{UUID}$", "checkpoint id"),
        ("parameters[3]", f"^{UUID}$", "task or parent id"),
        ("parameters[4].id", f"^{UUID}$", "checkpoint id"),
        ("parameters[5].parents", f"^{UUID}$", "checkpoint id"),
        ("parameters..data.msgpack[2].id", f"^{UUID}$", "message id"),
        ("parameters", r"^\d{32}\.([\d.e-]+)$", "channel version"),
    )
)

_FORMAT_2 = Standard(
    counted_headers=(*_FORMAT_1.counted_headers, *ARGUMENT_HEADERS),
    ignore=(
        _CACHE_KEY,
        {"json": "$", "pattern": r"pyd_ai_(?<![\w-]pyd_ai_)[0-9a-f]{32}\b", "reason": "pydantic-ai tool call id"},
        {"json": "$", "pattern": rf"lc_(?<![\w/-]lc_)(?:run--)?({UUID})\b", "reason": "LangChain message id"},
        *_MCP,
        *_aws_tokens(f"^{UUID}$"),
        *_SIGNED_URLS,
        *_CHECKPOINTS,
        {
            "json": "..content-id",
            "pattern": rf"^<({UUID}) ?\+",
            "reason": "Google batch id",
        },
        {
            "json": "..headers.message-id",
            "pattern": r"^<(\d{10,}\.\d+\.\d+)[.@]",
            "reason": "message id that Python's email package made",
        },
        {
            # pytest cuts a test's name to 30 characters, and numbers the folders whose names are then equal.
            "pattern": r"pytest-of-[\w.@-]+[/\\]+pytest-\d+[/\\]+(?:popen-gw\d+[/\\]+)?(?:\w{30}\d+\b)?",
            "bind": "always",
            "reason": "pytest's tmp_path",
        },
    ),
    background=(
        {**_AGENT_TRACES, "host": "api.openai.com"},
        {**_AGENT_TRACES, "pattern": r'\A\{\s*"data":\s*\[\s*\{\s*"object":\s*"trace(?:\.span)?"'},
        {**_OTLP, "path": "*/v1/traces"},
        {**_OTLP, "path": "*/v1/metrics"},
        {**_OTLP, "path": "*/v1/logs"},
        *_HOSTED_TELEMETRY,
        {"host": "*.i.posthog.com", "method": "POST", "path": "/i/v*", "reason": "PostHog analytics"},
        {"host": "api.anthropic.com", "method": "POST", "path": "/api/event_logging/*", "reason": "Claude Code usage"},
        {"host": "play.googleapis.com", "method": "POST", "path": "/log", "reason": "Gemini CLI usage"},
        {"host": "gb4w8c3ygj-default-sea.rum.aliyuncs.com", "method": "POST", "reason": "Qwen Code usage"},
        {"host": "os-api.agno.com", "method": "POST", "path": "/telemetry/*", "reason": "Agno usage"},
        _data_file("/BerriAI/litellm/main/model_prices_and_context_window.json", "LiteLLM data"),
        _data_file("/BerriAI/litellm/main/litellm/*.json", "LiteLLM data"),
        _data_file("/pydantic/genai-prices/*/prices/*.json", "prices"),
    ),
    optional=(
        {
            "kind": "tool",
            "method": "POST",
            "path": "*/token",
            "pattern": r"grant_type\W+(?:client_credentials|refresh_token|urn\S{1,60}jwt-bearer)",
            "reason": "OAuth token, which clients cache",
        },
        *(download.optional_rule() for download in DOWNLOADS),
    ),
    tool_output=(*_TOOL_OUTPUT, *_CODING_AGENTS),
    file_searches=(b"grep", b"Grep", b"find .", b"find /", b"rg -"),
    compares_other_headers=True,
    tight_clock=True,
    numeric_dates=True,
    unpacks=True,
    serves_past_skip=True,
    waits_for_local_work=True,
)


def standard_for(format_: int) -> Standard:
    return _FORMAT_2 if format_ >= 2 else _FORMAT_1
