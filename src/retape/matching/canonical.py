"""Moved to `retape.jsontext`."""

from retape.jsontext.canonical import canonical, plain
from retape.jsontext.values import Fraction, Verbatim, parse_embedded

__all__ = ["Fraction", "Verbatim", "canonical", "parse_embedded", "plain"]
