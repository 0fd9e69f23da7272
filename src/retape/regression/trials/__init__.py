"""Runs with a live model and recorded tools. Nothing that replays imports this package."""
