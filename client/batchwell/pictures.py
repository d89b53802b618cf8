"""Model samples, sent to the service to become pictures."""

import io
import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchwell.errors import InvalidInput
from batchwell.plan import Plan
from batchwell.replicas import Replicas
from batchwell.transport import Answer
from batchwell.wire import Array

log = logging.getLogger("batchwell")


@dataclass(frozen=True)
class Picture:
    """A PNG that shows itself in a notebook."""

    png: bytes = field(repr=False)
    clipped: int  # how many values lay outside the range of levels
    nan: int

    def save(self, path: str | os.PathLike[str]) -> None:
        if Path(path).suffix.lower() != ".png":
            raise InvalidInput(f"{path}: a grid is a PNG, so end its name with .png")
        Path(path).write_bytes(self.png)

    def _repr_png_(self) -> bytes:
        return self.png


class Postprocessed(NamedTuple):
    content: bytes
    clipped: int
    nan: int


def postprocess(replicas: Replicas, plan: Plan, samples: Array, **options: Any) -> Postprocessed:
    def read(answer: Answer) -> Postprocessed:
        clipped, nan = (int(answer.headers[f"Batchwell-{kind}"]) for kind in ("Clipped", "Nan"))
        return Postprocessed(answer.read(), clipped, nan)

    body = io.BytesIO()
    np.save(body, samples)
    query = {"dataset": plan.dataset, "fingerprint": plan.fingerprint, **plan.recipe.changed()}
    result = replicas.fetch("/postprocess", {**query, **options}, read, body.getvalue())
    if result.nan:
        log.warning("%d of the samples' %d values are NaN", result.nan, samples.size)
    return result
