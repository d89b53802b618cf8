"""`Recipe`, under the name that pickles know it by."""

from batchwell._core.recipe import Recipe

__all__ = ["Recipe"]
