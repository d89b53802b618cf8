"""`Processor`, under the name that pickles know it by."""

from batchwell._core.processor import Processor, ValuesOnly

__all__ = ["Processor", "ValuesOnly"]
