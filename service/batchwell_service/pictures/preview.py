"""A batch as the model sees it: rendered, sent back through the inverse, and laid out."""

from batchwell._core.processor import Processor
from batchwell._core.protocol.selection import Selection
from batchwell._core.protocol.specs import tensor_name
from batchwell._core.protocol.wire import parse
from batchwell._core.recipe import Recipe
from batchwell._core.schema import IMAGE
from batchwell._core.tensors import as_tensor
from batchwell_service.engine.backends.cpu import CpuBackend
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.job import Job
from batchwell_service.engine.ops.arguments import MAX_SIDE
from batchwell_service.engine.presets import PRESETS, resolve
from batchwell_service.pictures.encoding import Grid
from batchwell_service.pictures.inverse import invert
from batchwell_service.store.version import StoredVersion

_THUMBNAILS = "Resize(128), CenterCrop(128)"  # for images of mixed sizes


def preview_png(engine: Engine, job: Job, grid: Grid) -> bytes:
    """Return a PNG of a job on `wire=values`."""
    (document,) = engine.render(job, [job.selection.step])
    assert job.image
    images = as_tensor(parse(document)[tensor_name(job.image.name)])
    return grid.png(invert(images, Processor(job.image.finish.recipe), "cpu").images.numpy())


def preview_preset(
    dataset: StoredVersion, preset: str, ops: str | None, split: str | None, count: int, zoom: int
) -> bytes:
    """Return a PNG of a preset's first batch, without a running service."""
    if not (ops or dataset.manifest.image_shape or PRESETS.get(preset, Recipe()).ops):
        ops = _THUMBNAILS
    no_cache = ByteCache(0)
    engine = Engine(CpuBackend(), no_cache, max_side=MAX_SIDE)
    selection = Selection(split=split or next(iter(dataset.manifest.splits)), batch_size=count)
    job = engine.job(
        dataset,
        resolve(preset, {"ops": ops} if ops else {}, dataset, bool(selection.resolved().augment)),
        selection,
        "values",
        columns=[IMAGE],
    )
    return preview_png(engine, job, Grid(zoom=zoom))
