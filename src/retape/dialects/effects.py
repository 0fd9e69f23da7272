"""What a request to a model may do besides getting an answer.

The tables are allow-lists. A field, tool or input item that is not in them counts as an effect, and is named.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from retape.dialects.dialect import snake_keys
from retape.dialects.identify import model_asked, model_endpoint
from retape.jsontext.values import Object, obj, objects, parse_body, string
from retape.store.events import Request


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_INERT_FIELDS = _words(
    """
    model messages input prompt instructions system tools functions function_call tool_choice parallel_tool_calls
    stream stream_options stop response_format text reasoning reasoning_effort verbosity modalities audio prediction
    logit_bias logprobs metadata user safety_identifier store service_tier moderation include truncation background
    background_options context_management previous_response_id prompt_cache_key prompt_cache_options
    prompt_cache_retention access_programs image echo suffix
    thinking stop_sequences output_config output_format cache_control compaction diagnostics fallbacks resumption
    fallback_credit_token billing_policy inference_geo speed anthropic_version anthropic_beta
    contents system_instruction generation_config safety_settings tool_config labels previous_interaction_id
    response_mime_type response_modalities continuation_token input_mode thinking_config
    inference_config guardrail_config prompt_variables request_metadata performance_config project_identifier
    additional_model_response_field_paths schema_version input_text input_image text_generation_config
    embedding_config embedding_types normalize texts images input_type truncate
    message preamble chat_history documents tool_results citation_options citation_quality safety_mode strict_tools
    prompt_truncation force_single_step
    format options keep_alive think raw template context
    provider models route transforms usage include_reasoning reasoning_format safe_prompt prompt_mode
    enable_thinking chat_template_kwargs guided_json guided_regex guided_choice guided_grammar structured_outputs
    stop_token_ids skip_special_tokens ignore_eos add_generation_prompt continue_final_message grammar json_schema
    cache_prompt do_sample task_type single_embedding_params model_armor_config
    """
)
_INNER_REQUESTS = _words(
    "additional_model_request_fields generate_content_request extra_body google converse invoke_model"
)
"""Fields whose value is more of the request."""
_HOSTED = {
    "agent": "hosted agent",
    "agent_id": "hosted agent",
    "agent_reference": "hosted agent",
    "assistant_id": "hosted agent",
    "cached_content": "cached content",
    "preset": "preset",
    "container": "container",
    "environment": "hosted environment",
}
_HOSTED_PATH = re.compile(r"/(?:agents|applications|assistants)/([^/]+)/")
_CONVERSATIONS = _words("conversation conversation_id thread thread_id")
_BUILT_IN_TOOLS = re.compile(r"compound|sonar|search-(?:preview|api)|deep-research|:online$|@preset/")
"""Models that search or run code with no tool in the request."""

_AGENT_RUNS = re.compile(
    r"function|custom|computer|computer_use(?:_preview)?|local_shell|shell|apply_patch"
    r"|(?:bash|text_editor|computer|computer_toolset|browser_toolset|memory|wait)_\d{8}"
)
_UNTYPED_TOOLS = _words("function tool_spec cache_point function_declarations computer_use")
"""The keys of a tool that has no `type`, in Bedrock's and Gemini's APIs."""
_HISTORY_ITEM = re.compile(
    r"\w+_(?:call|output|result|input)|message|agent_message|reasoning|thought|compaction\w*|program"
    r"|additional_tools|mcp_list_tools|mcp_approval_request|text|image|audio|video|document"
)
"""Input items that only tell the model what has happened. Any tools that they declare are checked apart."""
_INERT_REFERENCES = ("msg_", "rs_", "fc_")
_DATA = _words("parameters input_schema schema arguments args input response result json metadata documents")
"""Below the top level these hold the agent's own values, in which `tools` is only a word."""

_UNREADABLE = "any that it asks for, as Retape cannot read its tools in advance"


def remote_tools(request: Request) -> list[str]:
    """Name all that may make the provider act for this request: its own tools, hosted agents, unknown fields."""
    endpoint, body = model_endpoint(request), obj(parse_body(request.body))
    if endpoint and endpoint.dialect == "tasks" and endpoint.operation not in ("gemini.generateContent", "xai.chat"):
        return []
    if endpoint is None:
        # The user has said that this is a model, and Retape does not know its API.
        return list(dict.fromkeys(_declared(body)))
    if endpoint.socket or (request.body.size and not body):
        return [_UNREADABLE]
    names = list(_in_request(body))
    if (model := model_asked(request)) and _BUILT_IN_TOOLS.search(model):
        names.append(f"those built into {model}")
    if hosted := _HOSTED_PATH.search(request.path):
        names.append(f"those of the hosted agent {hosted[1]}")
    return list(dict.fromkeys(names))


def stored_conversation(request: Request) -> str | None:
    """Name the conversation, held by the provider, to which this request would add its turn."""
    fields = snake_keys(obj(parse_body(request.body)))
    return next(
        (f"{key} {_name(fields[key])}".strip() for key in fields if key in _CONVERSATIONS and fields[key]), None
    )


def _in_request(body: Object) -> Iterator[str]:
    pending = [body]
    for part in pending:
        for key, value in snake_keys(part).items():
            if not value or key in _CONVERSATIONS or (type(value) in (int, float) and not key.endswith("_id")):
                continue
            if key in _INNER_REQUESTS and isinstance(value, dict):
                pending.append(value)
            elif key in _HOSTED:
                yield f"those of the {_HOSTED[key]} {_name(value)}".strip()
            elif key == "prompt" and isinstance(value, dict):
                yield f"those of the stored prompt {_name(value)}"
            elif key == "mcp_servers":
                yield from (f"mcp {_name(server)}" for server in objects(value) or [{}])
            elif key == "input":
                yield from filter(None, map(_in_item, objects(value)))
            elif key not in _INERT_FIELDS:
                yield f"the field {key}"
        # A request for search options may be an empty object.
        yield from (f"the field {key}" for key, value in part.items() if value == {} and "search" in key.lower())
    yield from _declared(body)


def _in_item(item: Object) -> str | None:
    type_ = string(item, "type") or ("item_reference" if item.keys() <= {"id", "type"} else "message")
    if type_ == "item_reference":
        return None if (id_ := string(item, "id")).startswith(_INERT_REFERENCES) else f"those of the stored item {id_}"
    return None if _HISTORY_ITEM.fullmatch(type_) else f"the input item {type_}"


def _declared(body: Object) -> Iterator[str]:
    """The provider's own tools, at whatever depth they are declared."""
    pending: list[Any] = [body, body.get("input")]
    for value in pending:
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            for key, inner in snake_keys(value).items():
                if key in ("tools", "added_tools", "definition"):
                    for tool in inner if isinstance(inner, list) else [inner] if inner else []:
                        yield from _in_tool(tool)
                if key not in _DATA and isinstance(inner, dict | list):
                    pending.append(inner)


def _in_tool(tool: Any) -> Iterator[str]:
    if not isinstance(tool, dict):
        yield str(tool)[:100]
    elif not (type_ := string(tool, "type")):
        if "name" not in tool:
            for key, value in snake_keys(tool).items():
                if value is not None and key not in _UNTYPED_TOOLS:
                    yield string(value, "name") or key
    elif string(tool, "environment", "type") not in ("", "local") and type_ == "shell":
        yield "shell in a container"
    elif not (_AGENT_RUNS.fullmatch(type_) or type_ == "namespace" or tool.get("execution") == "client"):
        yield string(tool, "name") or f"{type_} {string(tool, 'server_label')}".strip()


def _name(value: Any) -> str:
    return value if isinstance(value, str) else string(value, "id") or string(value, "name")
