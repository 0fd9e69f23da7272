"""Replaying a trace, which keeps what was said to a model but not the bytes that said it."""

TRACE = "genai-trace"
"""The `imported_from` of a cassette that holds such calls."""
