"""Loads the pytest plugin for `pytest -p retape.suite.pytest_plugin`."""

pytest_plugins = ["retape.pytest_plugin.entry"]
