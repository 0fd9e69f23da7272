"""Forks, trials, regression cases and the pytest plugin."""
