import json

import pytest

from retape.dialects.effects import remote_tools, stored_conversation
from retape.store.events import Request

RESPONSES, CHAT = "https://api.openai.com/v1/responses", "https://api.openai.com/v1/chat/completions"
CLAUDE = "https://api.anthropic.com/v1/messages"
CONVERSE = "https://bedrock-runtime.us-east-1.amazonaws.com/model/anthropic.claude/converse"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:generateContent"
INTERACTIONS = "https://generativelanguage.googleapis.com/v1beta/interactions"
FOUNDRY = "https://shop.services.ai.azure.com/api/projects/p"
MCP, FUNCTION = {"type": "mcp", "server_label": "pay"}, {"type": "function", "name": "refund"}


def request(url, body):
    return Request.at("POST", url, [("content-type", "application/json")], json.dumps(body).encode())


def added(definition):
    block = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}
    return {"messages": [{"role": "system", "content": [block]}]}


@pytest.mark.parametrize(
    ("url", "body", "named"),
    [
        (RESPONSES, {"input": [{"type": "tool_search_output", "tools": [MCP]}]}, "mcp pay"),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [MCP]}]}, "mcp pay"),
        (RESPONSES, {"tools": [{"type": "namespace", "tools": [FUNCTION, MCP]}]}, "mcp pay"),
        (RESPONSES, {"input": [{"type": "mcp_approval_response", "approve": True}]}, "mcp_approval_response"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "tso_1"}]}, "stored item tso_1"),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "container"),
        (RESPONSES, {"tools": [{"type": "tool_search", "execution": "server"}]}, "tool_search"),
        (RESPONSES, {"tools": [{"type": "not_invented_yet"}]}, "not_invented_yet"),
        (RESPONSES, {"multi_agent": {"enabled": True}}, "multi_agent"),
        (f"{FOUNDRY}/openai/v1/responses", {"agent_reference": {"name": "billing"}}, "hosted agent billing"),
        (f"{FOUNDRY}/applications/billing/protocols/openai/responses", {"input": "Hi"}, "hosted agent billing"),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"enable_search": True}, "enable_search"),
        (CHAT, {"plugins": [{"id": "web"}]}, "plugins"),
        (CLAUDE, added({"type": "web_fetch_20260318", "name": "web_fetch"}), "web_fetch"),
        (CLAUDE, {"tools": [{"type": "memory_hosted_20270101", "name": "notes"}]}, "notes"),
        (CLAUDE, {"container": "container_1"}, "container_1"),
        (CONVERSE, {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}, "nova_grounding"),
        (CONVERSE, {"additionalModelRequestFields": {"mcp_servers": [{"name": "pay"}]}}, "mcp pay"),
        (GEMINI, {"tools": {"urlContext": {}}}, "url_context"),
        (INTERACTIONS, {"webhook_config": {"uris": ["https://shop.test"]}}, "webhook_config"),
        (INTERACTIONS, {"input": [{"type": "system_input", "added_tools": [{"type": "mcp_server"}]}]}, "mcp_server"),
    ],
)
def test_what_the_provider_may_run_is_named_wherever_it_is_declared(url, body, named):
    (found,) = remote_tools(request(url, body))
    assert named in found


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (CLAUDE, {"tools": [{"type": "wait_20261101", "name": "wait"}, {"type": "browser_toolset_20260801"}]}),
        (CLAUDE, added({"name": "refund", "input_schema": {"properties": {"tools": {"type": "array"}}}})),
        (CLAUDE, {"messages": [{"role": "assistant", "content": [{"type": "tool_use", "input": {"tools": [MCP]}}]}]}),
        (RESPONSES, {"input": [{"type": "tool_search_output", "tools": [FUNCTION]}, {"type": "web_search_call"}]}),
        (RESPONSES, {"previous_response_id": "resp_1", "input": [{"type": "item_reference", "id": "rs_1"}]}),
        (RESPONSES, {"tools": [{"type": "tool_search", "execution": "client"}, {"type": "shell"}]}),
        (CHAT, {"top_k": 40, "enable_search": False, "web_search_options": None}),
        (CONVERSE, {"toolConfig": {"tools": [{"toolSpec": {"name": "refund"}}, {"cachePoint": {"type": "default"}}]}}),
        (GEMINI, {"tools": [{"functionDeclarations": [{"name": "refund"}]}], "generationConfig": {"topK": 1}}),
    ],
)
def test_what_only_the_agent_can_run_is_not(url, body):
    assert remote_tools(request(url, body)) == []


def test_a_conversation_that_the_provider_holds_is_named():
    assert stored_conversation(request(RESPONSES, {"conversation": {"id": "conv_1"}})) == "conversation conv_1"
    assert stored_conversation(request(CLAUDE, {"thread": {"type": "continue"}})) == "thread"
    assert stored_conversation(request(RESPONSES, {"conversation": None, "previous_response_id": "resp_1"})) is None
