"""Runs the finish stage's probes through an engine, and compiles the other kernels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import Arrays
from batchwell._core.protocol.plan import Wire
from batchwell._core.protocol.selection import Selection
from batchwell._core.protocol.wire import parse
from batchwell._core.recipe import Recipe
from batchwell._core.values.probes import BASES, EPOCH, SEED, probe_levels, probe_recipes
from batchwell_service.decoders.jpeg.window import decode_window
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.kernels.images import place_pixels
from batchwell_service.engine.kernels.masks import decode_runs, write_ids
from batchwell_service.engine.ops.masks import geometry_of
from batchwell_service.engine.ops.pipeline import NO_KEY, pipeline_for
from batchwell_service.engine.ops.registry import OPERATIONS, example
from batchwell_service.engine.ops.scratch import apply_calls
from batchwell_service.engine.presets import resolve
from batchwell_service.engine.replay import describe_draws
from batchwell_service.store.stored_array import read_only
from batchwell_service.store.version import StoredVersion


class Probe(NamedTuple):
    """A request that every back end must answer alike."""

    recipe: Recipe
    wire: Wire

    def __str__(self) -> str:
        return f"{self.recipe.changed()} with wire={self.wire}"


def probe_dataset() -> StoredVersion:
    return StoredVersion.in_memory("probe", {"train": (probe_levels(), np.arange(4))})


def probes(dataset: StoredVersion) -> Iterator[Probe]:
    yield Probe(BASES[0], "pixels")
    recipes = (resolve("plain", each.changed(), dataset) for each in probe_recipes())
    yield from (Probe(recipe, "values") for recipe in dict.fromkeys(recipes))


def run_probes(engine: Engine) -> dict[Probe, Arrays]:
    """Return each probe's tensors. The first call compiles the kernels."""
    dataset, selection = probe_dataset(), Selection(seed=SEED, epoch=EPOCH)
    jobs = {
        each: engine.job(dataset, each.recipe, selection, each.wire) for each in probes(dataset)
    }
    return {probe: parse(engine.render(job, [0])[0]) for probe, job in jobs.items()}


def compile_operations(engine: Engine) -> None:
    """Run every operation's example, so that no request has to wait for the compiler."""
    images = np.zeros((64, 3, 32, 32), np.uint8)
    dataset = StoredVersion.in_memory("probe", {"train": (images, np.arange(64))})
    for name in OPERATIONS:
        job = engine.job(dataset, Recipe(ops=example(name)), Selection(), "pixels")
        engine.render(job, [0])
    describe_draws(job, 0)
    erasing = Recipe(ops='Cutout(1), RandomErasing(value="random")')
    for recipe in (erasing, erasing.override(dtype="float16")):  # noise has a kernel for each width
        engine.render(engine.job(dataset, recipe, Selection(), "values"), [0])
    engine.render(engine.job(dataset, Recipe(), Selection(weights="balanced"), "pixels"), [0])
    _compile_for_masks()
    place_pixels(read_only(images[0]), images[1], window := np.zeros(4, np.int64))
    decode_window(read_only(images[0, 0, 0]), read_only(np.zeros(0, np.uint64)), window, images[1])


def _compile_for_masks() -> None:
    runs, one = read_only(np.full(4, 3, np.uint32)), np.zeros(1, np.int64)
    shapes, out = np.array([[1, 4, 4]]), np.empty(4, np.uint8)
    draws = pipeline_for("RandomRotation((5, 5)), Resize(2)").draw(NO_KEY, one, shapes)
    apply_calls(
        geometry_of(draws, shapes),
        shapes,
        lambda images, _: decode_runs(images, runs, one, one + 4, draws.windows),
        lambda images, _: write_ids(images, out, one),
    )
