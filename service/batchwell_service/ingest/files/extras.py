"""Libraries that only some sources need."""

import importlib
from typing import Any

from batchwell.errors import InvalidInput


def missing_extra(extra: str, purpose: str) -> InvalidInput:
    return InvalidInput(f"{purpose} needs an extra: pip install 'batchwell[{extra}]'")


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise missing_extra(extra, purpose) from None
