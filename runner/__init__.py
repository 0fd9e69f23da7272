"""The life of a run: the child, its environment and isolation, and the service."""
