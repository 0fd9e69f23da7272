import pytest

from retape.dialects.effects import remote_tools
from retape.dialects.identify import identify
from retape.store.body import WHOLE_LIMIT, Body
from support.steps import http, user

CHAT = {"model": "m", "messages": [user("Hi")]}
CLAUDE = CHAT | {"max_tokens": 9}
VERTEX = "https://europe-west1-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers"
BEDROCK = "https://bedrock-runtime.eu-west-1.amazonaws.com/model"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-3:generateContent"
RESPONSES = "https://api.openai.com/v1/responses"


def request(url, body=None):
    return http("GET" if body is None else "POST", url, body)["request"]


@pytest.mark.parametrize(
    ("url", "body", "operation", "model"),
    [
        ("http://localhost:8000/v1/chat/completions", CHAT, "openai.chat", "m"),
        ("https://x.openai.azure.com/openai/deployments/prod/embeddings", {"input": "a"}, "openai.embeddings", "prod"),
        ("https://gateway.test/openai/responses", {"model": "m", "input": "a"}, "openai.responses", "m"),
        ("wss://api.openai.com/v1/realtime?model=voice", None, "openai.realtime", "voice"),
        ("wss://api.openai.com/v1/responses", None, "openai.responses", None),
        ("https://gateway.test/v1/messages", CLAUDE, "anthropic.messages", "m"),
        (f"{VERTEX}/anthropic/models/claude@1:streamRawPredict", {}, "anthropic.messages", "claude@1"),
        (f"{VERTEX}/google/models/gemini-3:streamGenerateContent?alt=sse", {}, "gemini.generateContent", "gemini-3"),
        (f"{BEDROCK}/us.amazon.nova-v1%3A0/converse-stream", {}, "bedrock.converse", "us.amazon.nova-v1:0"),
        ("https://api.cohere.com/v2/rerank", {"model": "m"}, "cohere.rerank", "m"),
        ("http://localhost:11434/api/generate", {"model": "m", "prompt": "a"}, "ollama.generate", "m"),
    ],
)
def test_a_model_call_has_its_operation_and_model(url, body, operation, model):
    assert identify(request(url, body)) == ("model", operation, model)


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("https://chat.test/v1/messages", {"to": "ann", "text": "Your refund is on its way"}),
        ("https://survey.test/forms/1/responses", {"input": "yes"}),
        ("https://crm.test/v1/interactions", {"agent": "ann", "input": "phone"}),
        ("https://todo.test/completions", {"task": 1}),
        ("https://cars.test/api/generate", {"model": "Corolla"}),
        ("https://api.openai.com/v1/threads/thread_1/messages", {"role": "user", "content": "Hi"}),
        ("https://api.openai.com.shop.test/v1/responses", {"answer": 1}),
        ("https://shop.test/rpc", {"jsonrpc": "2.0", "method": "refund", "id": 1}),
        ("https://api.openai.com/v1/chat/completions", None),
    ],
)
def test_an_ordinary_api_with_a_like_path_is_a_tool(url, body):
    sent = request(url, body)
    assert identify(sent) == ("tool", f"{sent.method} {url.removeprefix('https://')}", None)


def test_an_mcp_call_is_named_by_its_method_and_tool():
    def rpc(method, **params):
        return identify(request("https://x.test/mcp", {"method": method, "params": params, "jsonrpc": "2.0"}))

    assert rpc("tools/call", name="refund", arguments={"note": "x" * 9000}) == ("tool", "mcp/tools/call refund", None)
    assert rpc("resources/read", uri="file:///a") == ("retrieval", "mcp/resources/read", None)


@pytest.mark.parametrize(
    "url",
    ["https://a.svc.pinecone.io/query", "http://db:6333/collections/faq/points/query", "http://es:9200/faq/_search"],
)
def test_a_query_of_a_vector_store_is_a_retrieval(url):
    assert identify(request(url, {"vector": [1]})).kind == "retrieval"


def test_a_large_body_is_never_read():
    class Unreadable(Body):
        def read(self):
            raise AssertionError("it was read")

    for url, kind in [("https://api.openai.com/v1/chat/completions", "model"), ("https://shop.test/upload", "tool")]:
        sent = request(url, b"")
        sent.body = Unreadable()
        sent.body.size = WHOLE_LIMIT + 1
        assert identify(sent).kind == kind


@pytest.mark.parametrize(
    ("url", "body", "named"),
    [
        (RESPONSES, {"tools": [{"type": "function", "name": "refund"}, {"type": "web_search"}]}, "web_search"),
        (RESPONSES, {"tools": [{"type": "mcp", "server_label": "pay"}]}, "mcp pay"),
        (RESPONSES, {"prompt": {"id": "pmpt_1"}}, "stored prompt pmpt_1"),
        (RESPONSES, None, "cannot read"),
        (RESPONSES, b"{not json", "cannot read"),
        (GEMINI, {"tools": [{"googleSearch": {}}]}, "google_search"),
        (GEMINI, {"cachedContent": "cachedContents/1"}, "cached content"),
        ("https://api.anthropic.com/v1/messages", {"mcp_servers": [{"name": "pay"}]}, "mcp pay"),
        ("https://api.perplexity.ai/chat/completions", {"model": "sonar"}, "built into sonar"),
    ],
)
def test_tools_that_the_provider_may_run_are_named(url, body, named):
    (found,) = remote_tools(request(url, body))
    assert named in found


def test_the_agent_s_own_tools_are_not_remote():
    tools = [{"name": "refund", "input_schema": {}}, {"type": "bash_20250124", "name": "bash"}]
    assert remote_tools(request("https://api.anthropic.com/v1/messages", CLAUDE | {"tools": tools})) == []
