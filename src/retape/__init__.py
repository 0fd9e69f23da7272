"""Retape: a record and replay proxy for AI agents. docs/boundaries.md describes the names here."""

TYPE_CHECKING = False  # as typing's, which is slow to import
if TYPE_CHECKING:
    from retape.boundaries.decorator import boundary
    from retape.boundaries.exchange import BoundaryError, Miss
    from retape.boundaries.ready_made import now, random, random_seed, time, uuid4

__all__ = ["BoundaryError", "Miss", "boundary", "now", "random", "random_seed", "time", "uuid4"]

_HOMES = {"boundary": "decorator", "BoundaryError": "exchange", "Miss": "exchange"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Every command imports this package as it starts, so its names load on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'retape' has no attribute {name!r}")
        from importlib import import_module

        globals()[name] = getattr(import_module(f"retape.boundaries.{_HOMES.get(name, 'ready_made')}"), name)
        return globals()[name]
