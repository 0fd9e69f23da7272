"""Regression cases: their files, their assertions, and how one is drawn from a run and judged."""
