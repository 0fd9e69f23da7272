"""Retape: a record and replay proxy for AI agents."""
