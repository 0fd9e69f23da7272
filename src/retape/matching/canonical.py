"""Moved to `retape.jsontext`."""

from retape.jsontext.canonical import plain as plain
