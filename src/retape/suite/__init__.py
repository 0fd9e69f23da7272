"""Holds the released name of the pytest plugin's module."""
