"""Moved to `retape.jsontext`."""

from retape.jsontext.canonical import History

__all__ = ["History"]
