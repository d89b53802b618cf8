"""Says what a job does to each sample, in calls that torchvision can replay."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from batchwell._core.protocol.descriptions import SampleDraws
from batchwell._core.protocol.plan import ErasedValue
from batchwell._core.values.cpu.kernel import draw_flips_and_shifts
from batchwell_service.engine.job import Job
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.mask import MaskProducer
from batchwell_service.engine.scheduler import take_turns
from batchwell_service.engine.select.sampler import Run

NamedCall = tuple[int, str, dict[str, Any]]  # a row of the batch, a function and its arguments


def describe_draws(job: Job, step: int) -> list[SampleDraws]:
    samples: list[SampleDraws] = []
    for run in job.sampler.each_run(step):
        for index in run.indices.tolist():
            take_turns()
            samples.append(SampleDraws(index=index, calls=[]))
        for row, function, arguments in _calls(job, run):
            take_turns()
            samples[run.rows.start + row].calls.append((function, arguments))
        for mask in [each for each in job.producers if isinstance(each, MaskProducer)][:1]:
            for sample in samples[run.rows]:
                sample.mask_calls = []
            for row, function, arguments in _named(mask.geometry(run)):
                take_turns()
                calls = samples[run.rows.start + row].mask_calls
                assert calls is not None
                calls.append((function, arguments))
    return samples


def _named(draws: Draws) -> Iterator[NamedCall]:
    for call in draws.calls:
        for at, row in enumerate(call.rows.tolist()):
            arguments = {name: _plain(name, value, at) for name, value in call.arguments.items()}
            yield row, call.function.__name__, arguments


def _calls(job: Job, run: Run) -> Iterator[NamedCall]:
    if not job.image:
        return
    finish, draws = job.image.finish_in(run.bucket), job.draw(run)
    if draws:
        yield from _named(draws)
    elif finish.image_shape != job.image.kind.shape:
        resizing = {"size": list(finish.image_shape[1:]), "interpolation": "bilinear"}
        yield from ((row, "resize", resizing) for row in range(len(run.indices)))

    moves = draw_flips_and_shifts(run.counters, run.key, finish.flip_and_shift)
    for row, (mirror, *shift) in enumerate(moves.tolist()):
        if mirror:
            yield row, "hflip", {}
        if any(shift):
            yield (
                row,
                "affine",
                {"angle": 0.0, "translate": shift, "scale": 1.0, "shear": [0.0, 0.0]},
            )

    for boxes, values in zip(draws.erasures if draws else (), finish.erased_values, strict=True):
        for row, box in enumerate(boxes.tolist()):
            if all(box[2:4]):
                yield row, *_erasure(box, values)


def _erasure(box: list[int], values: ErasedValue) -> tuple[str, dict[str, Any]]:
    place = dict(zip("ijhw", box[:4], strict=True))
    if isinstance(values, str):
        return "erase_with_noise", {**place, "key": box[4:], "per": values}
    value = values[0] if len(set(values)) == 1 else [[[each]] for each in values]
    return "erase", {**place, "v": value}


def _plain(name: str, value: Any, at: int) -> Any:
    if isinstance(value, np.ndarray):
        return value[at].tolist()
    if isinstance(value, tuple):
        return value[0] if name == "fill" and len(value) == 1 else list(value)
    return value
