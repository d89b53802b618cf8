"""The batchwell service. Run it with `batchwell serve`, or inside a program with `embedded()`."""

from batchwell_service.server.embedded import embedded

__all__ = ["embedded"]
