"""Bringing a cassette up to date with its agent: `retape update`, which may go live, and `retape accept`."""
