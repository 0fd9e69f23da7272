"""Moved to `retape.jsontext`."""

from retape.jsontext.values import dig as dig
