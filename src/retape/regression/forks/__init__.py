"""Copies of a run with one answer changed, and what follows from the change."""
