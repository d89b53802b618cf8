"""Erased boxes hold served values, so they are written after a back end has finished."""

from collections.abc import Sequence

import torch

from batchwell._core.parameters import spell
from batchwell.errors import InvalidInput


def checked_erased_values(
    values: Sequence[Sequence[float]], channels: int, dtype: str
) -> list[list[float]]:
    """Return each operation's value for each channel, rounded to the dtype."""
    rounded = []
    for value in values:
        served = torch.tensor(value, dtype=torch.float32).expand(channels)
        if dtype == "uint8" and not all(each in range(256) for each in value):
            raise InvalidInput(
                f"ops: RandomErasing: value={spell(value)}: dtype=uint8 needs a level from 0 to 255"
            )
        if not (served := served.to(getattr(torch, dtype))).isfinite().all():
            raise InvalidInput(
                f"ops: RandomErasing: value={spell(value)} is not finite in dtype={dtype}: "
                f"give a smaller one"
            )
        rounded.append(served.float().tolist())
    return rounded
