"""Forks, trials and regression cases."""
