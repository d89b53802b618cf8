"""Sends a model's samples to the service, which undoes the recipe."""

import io
import logging
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.axes import Axes
from batchwell._core.protocol.plan import Plan
from batchwell._generated import values
from batchwell._generated.files import Converter
from batchwell._http.replicas import Replicas
from batchwell._http.response import Response
from batchwell.errors import ProtocolError

log = logging.getLogger("batchwell")


class Postprocessed(NamedTuple):
    """The file that /postprocess made, and how many values it clipped or found to be NaN."""

    content: bytes
    clipped: int
    nan: int


def postprocess(
    replicas: Replicas, plan: Plan, samples: NDArray, axes: Axes, **options: Any
) -> Postprocessed:
    def read(response: Response) -> Postprocessed:
        clipped, nan = (
            response.headers.get(f"Batchwell-{kind}", "") for kind in ("Clipped", "Nan")
        )
        if not (clipped.isdecimal() and nan.isdecimal()):
            raise ProtocolError("the answer is from a proxy or another server, not from batchwell")
        return Postprocessed(response.read(), int(clipped), int(nan))

    body = io.BytesIO()
    np.save(body, samples)
    query = {"dataset": plan.dataset, "fingerprint": plan.fingerprint, **plan.recipe.changed()}
    if axes != "NCHW":
        query["axes"] = axes
    result = replicas.fetch("/postprocess", {**query, **options}, read, body.getvalue())
    if result.nan:
        log.warning("%d of the samples' %d values are NaN", result.nan, samples.size)
    return result


class Converters:
    """For a model's samples, and for uint8 NHWC levels that are already finished."""

    def __init__(self, replicas: Replicas, plan: Plan, axes: Axes) -> None:
        def convert(samples: NDArray, kind: str, axes: Axes) -> bytes:
            values.check_values(samples, plan.recipe)
            return postprocess(replicas, plan, samples, axes, format=kind).content

        self.differ = partial(values.differ, recipe=plan.recipe)
        self.of_samples = Converter(
            lambda samples: np.load(io.BytesIO(convert(samples, "npz", axes)))["arr_0"],
            lambda samples: convert(samples, "zip", axes),
        )
        self.of_levels = Converter(np.asarray, lambda levels: convert(levels, "zip", "NHWC"))
