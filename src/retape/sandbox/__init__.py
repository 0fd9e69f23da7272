"""Keeping a command's traffic and processes within the run. `system` picks what this platform allows."""
