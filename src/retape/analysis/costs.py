"""What a turn cost, by the price list that genai-prices ships. Nothing is fetched."""

from __future__ import annotations

import functools
import warnings
from datetime import UTC, datetime

from retape.dialects.turn import Turn, Usage

_PRICE_LISTS = {"vertex": "google", "huggingface": None}
"""Providers that genai-prices knows by another name. None lets the model's name decide."""


def cost_of(turn: Turn, when: float) -> float | None:
    """US dollars at the prices of the time `when`. None if the usage or the model's price is unknown."""
    usage = turn.reply.usage
    if usage is None or turn.provider == "ollama":
        return None
    if usage.cost is not None:
        return usage.cost
    provider = _PRICE_LISTS.get(turn.provider or "", turn.provider)
    for model in filter(None, (turn.reply.revision, turn.model)):
        if _is_priced(model, provider):
            return _price(usage, model, provider, when)
    return None


@functools.lru_cache(maxsize=256)
def _is_priced(model: str, provider: str | None) -> bool:
    return _price(Usage(), model, provider, 0) is not None


def _price(usage: Usage, model: str, provider: str | None, when: float) -> float | None:
    import genai_prices  # slow, and needed only when a model's step is priced

    counts = {
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "input_audio_tokens": usage.input_audio,
        "output_audio_tokens": usage.output_audio,
    }
    try:
        with warnings.catch_warnings(action="ignore"):
            calculation = genai_prices.calc_price(
                genai_prices.Usage(**{name: count for name, count in counts.items() if count}),
                model.removeprefix("models/"),
                provider_id=provider,
                genai_request_timestamp=datetime.fromtimestamp(when, UTC),
            )
    except (LookupError, ValueError, OverflowError, OSError):
        return None
    return float(calculation.total_price)
