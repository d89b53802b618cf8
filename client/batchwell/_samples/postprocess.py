"""Sends a model's samples to the service, which undoes the recipe."""

import io
import logging
from typing import Any, NamedTuple

import numpy as np

from batchwell._net.replicas import Replicas
from batchwell._net.response import Response
from batchwell._protocol.plan import Plan
from batchwell._protocol.wire import Array

log = logging.getLogger("batchwell")


class Postprocessed(NamedTuple):
    """The file that /postprocess made, and how many values it clipped or found to be NaN."""

    content: bytes
    clipped: int
    nan: int


def postprocess(replicas: Replicas, plan: Plan, samples: Array, **options: Any) -> Postprocessed:
    def read(response: Response) -> Postprocessed:
        clipped, nan = (int(response.headers[f"Batchwell-{kind}"]) for kind in ("Clipped", "Nan"))
        return Postprocessed(response.read(), clipped, nan)

    body = io.BytesIO()
    np.save(body, samples)
    query = {"dataset": plan.dataset, "fingerprint": plan.fingerprint, **plan.recipe.changed()}
    result = replicas.fetch("/postprocess", {**query, **options}, read, body.getvalue())
    if result.nan:
        log.warning("%d of the samples' %d values are NaN", result.nan, samples.size)
    return result
