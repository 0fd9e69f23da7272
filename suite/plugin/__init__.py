"""The parts of the pytest plugin. `suite.pytest_plugin` is its entry point."""
