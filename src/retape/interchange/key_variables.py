"""The variables from which each provider's SDK takes its key. No file names them, yet the SDK needs one to start."""

from __future__ import annotations

from collections.abc import Iterable

from retape.dialects.endpoints import provider_at
from retape.dialects.identify import model_endpoint
from retape.store.events import Request, header

_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "azure": ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "aws": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    "cohere": ("CO_API_KEY", "COHERE_API_KEY"),
    "mistral": ("MISTRAL_API_KEY",),
    "groq": ("GROQ_API_KEY",),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "x-ai": ("XAI_API_KEY",),
    "cerebras": ("CEREBRAS_API_KEY",),
    "together": ("TOGETHER_API_KEY",),
    "fireworks": ("FIREWORKS_API_KEY",),
    "perplexity": ("PERPLEXITY_API_KEY",),
    "voyageai": ("VOYAGE_API_KEY",),
    "moonshotai": ("MOONSHOT_API_KEY",),
    "zai": ("ZAI_API_KEY",),
    "openrouter": ("OPENROUTER_API_KEY",),
    "huggingface": ("HF_TOKEN",),
}
_FAMILIES = {"gemini": "google", "bedrock": "aws", "xai": "x-ai"}


def key_variables(requests: Iterable[Request], named: Iterable[str]) -> list[str]:
    """A host says whose key was sent, and an API whose SDK may have sent it."""
    providers: set[str | None] = {*named}
    for request in requests:
        providers.add(provider_at(request.origin.host))
        if endpoint := model_endpoint(request):
            family = endpoint.operation.partition(".")[0]
            providers.add(_FAMILIES.get(family, family))
        if (header(request.headers, "authorization") or "").startswith("AWS4-") or header(
            request.headers, "x-amz-date"
        ):
            providers.add("aws")
    return [name for provider, names in _VARIABLES.items() if provider in providers for name in names]
