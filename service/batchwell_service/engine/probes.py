"""Small batches that between them use every field of a recipe, with noise and without."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import numpy as np
from pydantic.fields import FieldInfo

from batchwell._protocol.plan import Wire
from batchwell._protocol.selection import Selection
from batchwell._protocol.wire import Arrays, parse
from batchwell.recipe import Recipe
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.kernels.images import split_channels
from batchwell_service.engine.ops.catalogue import OPERATIONS, example
from batchwell_service.engine.presets import resolve
from batchwell_service.engine.replay import describe_draws
from batchwell_service.store.dataset import Dataset, read_only

_BASES = Recipe(flip=True, pad_crop=2), Recipe(flip=True, dequantize="uniform")


class Probe(NamedTuple):
    """A request that every back end must answer alike."""

    recipe: Recipe
    wire: Wire

    def __str__(self) -> str:
        return f"{self.recipe.changed()} with wire={self.wire}"


def probe_dataset() -> Dataset:
    """An image is more than one block of the GPU's kernel, and its rows are not whole vectors."""
    images = (np.arange(4 * 3 * 18 * 21) * 7 % 251).astype(np.uint8).reshape(4, 3, 18, 21)
    return Dataset.in_memory("probe", {"train": (images, np.arange(4))})


def probes(dataset: Dataset) -> Iterator[Probe]:
    """Vary one field of each base recipe at a time. A new field joins by having an example."""
    yield Probe(_BASES[0], "pixels")
    recipes = (
        resolve("plain", base.override(**{name: value}).changed(), dataset)
        for base in _BASES
        for name, field in Recipe.model_fields.items()
        for value in _values_of(field)
    )
    yield from (Probe(recipe, "values") for recipe in dict.fromkeys(recipes))


def run_probes(engine: Engine) -> dict[Probe, Arrays]:
    """Return each probe's tensors. The first call compiles the kernels."""
    dataset, selection = probe_dataset(), Selection(seed=2**63 + 5, epoch=2**31 + 3)
    jobs = {
        each: engine.job(dataset, each.recipe, selection, each.wire) for each in probes(dataset)
    }
    return {probe: parse(engine.render(job, [0])[0]) for probe, job in jobs.items()}


def _values_of(field: FieldInfo) -> list[Any]:
    """Return a field's examples, or all the choices that it has."""
    if field.annotation is bool:
        return [True]
    return field.examples or [each for each in get_args(field.annotation) if isinstance(each, str)]


def compile_operations(engine: Engine) -> None:
    """Run every operation's example, so that no request has to wait for the compiler."""
    images = np.zeros((64, 3, 32, 32), np.uint8)
    dataset = Dataset.in_memory("probe", {"train": (images, np.arange(64))})
    for name in OPERATIONS:
        job = engine.job(dataset, Recipe(ops=example(name)), Selection(), "pixels")
        engine.render(job, [0])
    describe_draws(job, 0)
    engine.render(engine.job(dataset, Recipe(), Selection(weights="balanced"), "pixels"), [0])
    split_channels(read_only(images.reshape(-1)), images.reshape(-1).copy(), 0)
