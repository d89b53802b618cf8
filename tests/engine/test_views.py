"""A frame of several views holds what each gives alone, from one decoding of each file."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy

from batchwell import Recipe
from batchwell_service.engine.backends.cpu import CpuBackend
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.load.files import FileReader
from batchwell_service.engine.ops import scratch, shared_scratch
from batchwell_service.engine.ops.registry import OPERATIONS, example
from batchwell_service.engine.presets import resolve
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.engine.test_turns import count_turns
from tests.support.data import make_job
from tests.support.files.photographs import photograph, write_kinds

VIEWS = [
    ("RandomResizedCrop(9, (0.05, 0.2)), ColorJitter(0.4, 0.4), RandomErasing()", "pixels", {}),
    ("RandomApply([ColorJitter(0.9)]), RandomCrop(12)", "values", {"dtype": "float16"}),
    ("RandomCrop(5), RandomHorizontalFlip(), RandomVerticalFlip()", "pixels", {"gaussian": 0.1}),
    ("RandomResizedCrop(7, (0.05, 0.2)), Grayscale()", "pixels", {"flip": True}),
    ("RandomResizedCrop(9, (0.05, 0.2))", "values", {"dequantize": "uniform"}),
]


def stored(folder, **flags):
    import_dataset(store := Store(folder.with_name(f"{folder.name}-home")), "mine", folder, **flags)
    return store.open("mine")


@pytest.fixture(scope="module", params=[{}, {"ops": "Resize(30)"}, {"size": 30}], ids=str)
def photos(request, tmp_path_factory):
    """As kept files, as pixels of mixed sizes, and as one array."""
    return stored(write_kinds(tmp_path_factory.mktemp("kinds")), **request.param)


def job_of(engine, dataset, views, **options):
    (first, wire), *later = [(Recipe(ops=ops, **fields), wire) for ops, wire, fields in views]
    job = make_job(engine, dataset, first, wire, **options)
    for recipe, wire in later:
        job.add_view(resolve("plain", recipe.changed(), dataset), wire)
    return job


def frames(engine, job, steps):
    found = [safetensors.numpy.load(each.tobytes()) for each in engine.render(job, steps)]
    return [{name: a for name, a in each.items() if name != "checksum"} for each in found]


def assert_equals_its_views(engine, dataset, views, steps, view=0, **options):
    wanted = frames(engine, job_of(engine, dataset, views[:1], view=view, **options), steps)
    for place, each in enumerate(views[1:], 1):
        alone = job_of(engine, dataset, [each], view=view + place, columns=["image"], **options)
        for frame, tensors in zip(wanted, frames(engine, alone, steps), strict=True):
            del tensors["indices"], tensors["mask"]
            frame |= {f"{name}@{place}": array for name, array in tensors.items()}
    together = job_of(engine, dataset, views, view=view, **options)
    np.testing.assert_equal(frames(engine, together, steps), wanted)


@pytest.mark.parametrize(("room", "part_bytes"), [(0, 1 << 20), (0, 50_000), (1 << 24, 50_000)])
@pytest.mark.parametrize("options", [{"pad_last": True}, {"endless": True, "view": 3}])
def test_a_frame_holds_what_each_view_gives_alone(photos, monkeypatch, room, part_bytes, options):
    monkeypatch.setattr(shared_scratch, "_PART_BYTES", part_bytes)
    engine = Engine(CpuBackend(), ByteCache(room))
    assert_equals_its_views(engine, photos, VIEWS, range(3), batch_size=4, **options)


def test_the_rows_that_any_view_reads_are_decoded(folder, monkeypatch):
    for number in range(8):
        photograph(200 + number, 30).save(folder / f"{number}.jpg")
    take = scratch.buffers.take

    def spoiled(nbytes):
        """A reused buffer might hold the right rows by chance."""
        (buffer := take(nbytes)).fill(0)
        return buffer

    monkeypatch.setattr(scratch.buffers, "take", spoiled)
    views = [("RandomResizedCrop(9, (0.05, 0.1))", "pixels", {})] * 3
    assert_equals_its_views(Engine(CpuBackend(), ByteCache(0)), stored(folder), views, [0])


@pytest.fixture(scope="module")
def files_of_one_size(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for number in range(12):
        photograph(32, 32).rotate(7 * number).save(folder / f"{number}.png")
    return stored(folder, keep_files=True)


@pytest.mark.parametrize("name", OPERATIONS)
def test_no_operation_changes_the_image_that_the_next_view_reads(engine, files_of_one_size, name):
    again = "" if OPERATIONS[name].erases else f", RandomInvert(1), {example(name)}"
    views = [(example(name) + again, "pixels", {}), (None, "pixels", {})]
    assert_equals_its_views(engine, files_of_one_size, views, [0])


def test_a_file_is_decoded_once_for_all_views(files_of_one_size, monkeypatch):
    decoded, decode = Counter(), FileReader._decode
    monkeypatch.setattr(
        FileReader,
        "_decode",
        lambda self, at, *rest: (decoded.update([at]), decode(self, at, *rest)),
    )
    engine = Engine(CpuBackend(), ByteCache(0))
    engine.render(job_of(engine, files_of_one_size, VIEWS), [0])
    assert decoded == dict.fromkeys(range(12), 1)


def test_every_call_of_every_view_takes_turns(engine, files_of_one_size, monkeypatch):
    job = job_of(engine, files_of_one_size, [("RandomInvert(1), " * 20, "pixels", {})] * 4)
    (run,) = job.sampler.each_run(0)
    drawing = count_turns(monkeypatch, lambda: [view.draw(run) for view in job.views])
    assert count_turns(monkeypatch, lambda: engine.render(job, [0])) >= drawing + 80


@pytest.mark.parametrize(("stored_side", "side", "count"), [(1200, 8, 2), (300, 300, 12)])
def test_the_reserved_memory_covers_what_views_share(folder, monkeypatch, stored_side, side, count):
    for number in range(6):
        photograph(stored_side + number, stored_side).save(folder / f"{number}.jpg")
    engine, ops = Engine(CpuBackend(), ByteCache(0)), f"RandomInvert(1), RandomCrop({side})"
    job = job_of(engine, stored(folder), [(ops, "values", {"dtype": "uint8"})] * count)
    monkeypatch.setattr(scratch.buffers, "spare_bytes", lambda: 0)
    engine.render(job, [0])  # which compiles, and empties the pool
    tracemalloc.start()
    engine.render(job, [0])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    used = peak * 8 / 9 - job.frame_bytes(0)  # the pool takes an eighth more, which is not touched
    assert used < job.scratch_bytes() < 3 * used
