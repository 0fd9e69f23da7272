"""Sampling parameters, under one set of names."""

import re

from retape.dialects.loose import Object

_SAMPLING = frozenset(
    """
    temperature top_p top_k min_p top_a typical_p seed n stop max_tokens min_tokens frequency_penalty
    presence_penalty repetition_penalty repeat_penalty logit_bias reasoning reasoning_effort thinking think
    verbosity tool_choice parallel_tool_calls response_format response_mime_type response_schema output_config
    text format dimensions input_type task_type voice num_ctx safety_mode thinking_level
    """.split()  # noqa: SIM905
)
_ALIASES = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "max_response_output_tokens": "max_tokens",
    "max_new_tokens": "max_tokens",
    "max_gen_len": "max_tokens",
    "max_token_count": "max_tokens",
    "max_tokens_to_sample": "max_tokens",
    "num_predict": "max_tokens",
    "stop_sequences": "stop",
    "candidate_count": "n",
    "random_seed": "seed",
    "p": "top_p",
    "k": "top_k",
    "thinking_config": "thinking",
    "response_json_schema": "response_schema",
    "function_calling_config": "tool_choice",
    "output_dimensionality": "dimensions",
}
_CAPITAL = re.compile("(?<=[a-z])([A-Z])")


def snake_keys(fields: Object) -> Object:
    """Google's APIs take each name in two spellings; this is the one that the others use."""
    return {_CAPITAL.sub(r"_\1", key).lower(): value for key, value in fields.items()}


def sampling(*holders: Object) -> Object:
    named = ((_ALIASES.get(key, key), value) for holder in holders for key, value in snake_keys(holder).items())
    return {key: value for key, value in named if key in _SAMPLING and value not in (None, [], {})}
