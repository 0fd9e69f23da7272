"""The model endpoints that Retape knows, and the dialect of each.

A trial lets exactly these go live. So a path that an ordinary API might also have, such as /messages,
counts only on a provider's own host or with a body of the right shape.
"""

import functools
import re
from typing import NamedTuple


class Endpoint(NamedTuple):
    path: str
    """A pattern for the end of the path. A group named `model` names the model."""
    operation: str
    dialect: str
    """A key of `reading.DIALECTS`. It is a name so that identifying a request loads no dialect."""
    needs: tuple[str, ...] = ()
    """Fields that a request to an unknown host must have. `a|b` is either."""
    method: str = "POST"
    socket: bool = False
    """Whether it is a WebSocket, whose dialect defines `read_conversation`."""


_GOOGLE = r"/(?:models|tunedModels|endpoints)/(?P<model>[^/]+)(?::|%3A)"
_VERTEX = r"/publishers/[^/]+/models/(?P<model>[^/]+)(?::|%3A)"
_VERTEX_ANTHROPIC = r"/publishers/anthropic/models/(?P<model>[^/]+)(?::|%3A)"
_GOOGLE_RPC = r"/google\.(?:cloud\.aiplatform|ai\.generativelanguage)\.\w+\."
_INTERACTIONS = r"/v1\w*(?:/projects/[^/]+/locations/[^/]+)?/interactions"
_BEDROCK = r"/model/(?P<model>arn(?::|%3A).+|[\w.-]+\.[^/]+)/"

ENDPOINTS = (
    Endpoint(r"/chat/completions", "openai.chat", "openai_chat"),
    Endpoint(r"/agents/completions", "openai.chat", "openai_chat", ("agent_id", "messages")),
    Endpoint(r"/completions", "openai.completions", "openai_chat", ("model", "prompt")),
    Endpoint(r"/serving-endpoints/(?P<model>[^/]+)/invocations", "openai.chat", "openai_chat", ("messages",)),
    Endpoint(r"/responses", "openai.responses", "openai_responses", ("model", "input|prompt|instructions")),
    Endpoint(r"/v1/responses", "openai.responses", "openai_responses", ("model",), "GET", socket=True),
    Endpoint(r"/responses/compact", "openai.responses.compact", "openai_responses", ("model",)),
    Endpoint(r"/responses/input_tokens", "openai.responses.input_tokens", "openai_responses", ("model",)),
    Endpoint(r"/responses/resp_[\w-]+", "openai.responses.retrieve", "openai_responses", method="GET"),
    Endpoint(r"/responses/resp_[\w-]+/cancel", "openai.responses.cancel", "openai_responses"),
    Endpoint(r"/(?:multimodal|contextualized)?embeddings", "openai.embeddings", "tasks", ("model", "input|inputs")),
    Endpoint(r"/moderations", "openai.moderations", "tasks", ("model", "input")),
    Endpoint(r"/images/(?:generations|edits|variations)", "openai.images", "tasks", ("model", "prompt|image")),
    Endpoint(r"/audio/speech", "openai.speech", "tasks", ("model", "input")),
    Endpoint(r"/audio/(?:transcriptions|translations)", "openai.transcriptions", "tasks", ("model", "file")),
    Endpoint(r"/realtime", "openai.realtime", "openai_realtime", ("model|deployment",), "GET", socket=True),
    Endpoint(r"/messages", "anthropic.messages", "anthropic", ("model", "messages", "max_tokens")),
    Endpoint(r"/messages/count_tokens", "anthropic.count_tokens", "anthropic", ("model", "messages")),
    Endpoint(r"/v1/complete", "anthropic.complete", "tasks", ("model", "max_tokens_to_sample")),
    Endpoint(_VERTEX_ANTHROPIC + r"(?:streamR|r)awPredict", "anthropic.messages", "anthropic"),
    Endpoint(_VERTEX + r"(?:streamR|r)awPredict", "openai.chat", "openai_chat"),
    Endpoint(_GOOGLE + r"(?:streamG|g)enerateContent", "gemini.generateContent", "gemini"),
    Endpoint(_INTERACTIONS, "gemini.interactions", "gemini_interactions", ("model", "input")),
    Endpoint(_INTERACTIONS + r"/[^/]+", "gemini.interactions.retrieve", "gemini_interactions", ("model",), "GET"),
    Endpoint(_GOOGLE + r"(?:count|compute)Tokens", "gemini.countTokens", "gemini"),
    Endpoint(_GOOGLE + r"(?:embedContent|batchEmbedContents)", "gemini.embedContent", "tasks"),
    Endpoint(_VERTEX + r"predict", "gemini.predict", "tasks"),
    Endpoint(r"/v1(?:alpha|beta)/models/(?P<model>(?:imagen|veo)[^/]+):predict", "gemini.predict", "tasks"),
    Endpoint(_GOOGLE_RPC + r"\w+[./]BidiGenerateContent\w*", "gemini.live", "gemini", method="GET", socket=True),
    Endpoint(_GOOGLE_RPC + r"\w+/(?:Stream)?GenerateContent", "gemini.generateContent", "tasks"),
    Endpoint(_GOOGLE_RPC + r"\w+/(?:Count|Compute)Tokens", "gemini.countTokens", "tasks"),
    Endpoint(_GOOGLE_RPC + r"\w+/(?:Batch)?EmbedContents?", "gemini.embedContent", "tasks"),
    Endpoint(_GOOGLE_RPC + r"PredictionService/\w*Predict", "gemini.predict", "tasks"),
    Endpoint(r"/xai_api\.Chat/GetCompletion(?:Chunk)?", "xai.chat", "tasks"),
    Endpoint(_BEDROCK + r"converse(?:-stream)?", "bedrock.converse", "bedrock"),
    Endpoint(_BEDROCK + r"invoke(?:-with-response-stream)?", "bedrock.invoke", "bedrock_invoke"),
    Endpoint(_BEDROCK + r"count-tokens", "bedrock.count_tokens", "bedrock"),
    Endpoint(r"/model/(?P<model>[^/]+)/converse(?:-stream)?", "bedrock.converse", "bedrock", ("messages",)),
    Endpoint(r"/model/(?P<model>[^/]+)/count-tokens", "bedrock.count_tokens", "bedrock", ("input",)),
    Endpoint(r"/v2/chat", "cohere.chat", "cohere", ("model", "messages")),
    Endpoint(r"/v1/chat", "cohere.chat", "cohere_v1", ("model", "message")),
    Endpoint(r"/v[12]/embed", "cohere.embed", "tasks", ("model", "texts|images|inputs")),
    Endpoint(r"/rerank", "cohere.rerank", "tasks", ("model", "query", "documents")),
    Endpoint(r"/v1/(?:de)?tokenize", "cohere.tokenize", "tasks", ("model", "text|tokens")),
    Endpoint(r"/api/chat", "ollama.chat", "ollama", ("model", "messages")),
    Endpoint(r"/api/generate", "ollama.generate", "ollama", ("model", "prompt")),
    Endpoint(r"/api/embed(?:dings)?", "ollama.embed", "tasks", ("model", "input|prompt")),
    Endpoint(r"/gen_ai/chat", "gen_ai.chat", "gen_ai", ("system_instructions", "messages")),
)

_PROVIDERS = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure",
    "services.ai.azure.com": "azure",
    "cognitiveservices.azure.com": "azure",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "google",
    "aiplatform.googleapis.com": "vertex",
    "api.cohere.com": "cohere",
    "api.cohere.ai": "cohere",
    "api.mistral.ai": "mistral",
    "api.groq.com": "groq",
    "api.deepseek.com": "deepseek",
    "api.x.ai": "x-ai",
    "api.cerebras.ai": "cerebras",
    "api.together.xyz": "together",
    "api.fireworks.ai": "fireworks",
    "api.perplexity.ai": "perplexity",
    "api.voyageai.com": "voyageai",
    "api.moonshot.ai": "moonshotai",
    "api.z.ai": "zai",
    "openrouter.ai": "openrouter",
    "router.huggingface.co": "huggingface",
    "ollama.com": "ollama",
}
_BEDROCK_HOST = re.compile(r"(?:^|\.)bedrock-(?:runtime|mantle)[\w.-]*\.(?:amazonaws\.com(?:\.cn)?|api\.aws)$")
_HINT = re.compile(
    r"(?i)complet|invo|respon|embed|moder|image|audio|realt|messag|predict|content|token|conver|chat|rank|gener"
    r"|interact"
)
"""Every endpoint's path holds one of these, so ordinary traffic never compiles or tries the table."""


@functools.lru_cache(maxsize=256)
def provider_at(host: str) -> str | None:
    """The provider whose own host this is."""
    if _BEDROCK_HOST.search(host):
        return "aws"
    if host.endswith("-aiplatform.googleapis.com"):
        return "vertex"
    return next((name for end, name in _PROVIDERS.items() if f".{host}".endswith(f".{end}")), None)


@functools.lru_cache(maxsize=1024)
def endpoints_at(method: str, path: str) -> tuple[tuple[Endpoint, str | None], ...]:
    """The endpoints that a path may be, each with the model that the path names, still percent-encoded."""
    if len(path) > 2048 or not _HINT.search(path):
        return ()
    return tuple(
        (endpoint, found.groupdict().get("model"))
        for endpoint in ENDPOINTS
        if endpoint.method == method and (found := re.search(f"{endpoint.path}/?$", path))
    )
