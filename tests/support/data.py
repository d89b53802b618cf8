"""Small datasets, and batches made without HTTP."""

import hashlib
import shutil
from functools import partial

import numpy as np
import safetensors.torch

from batchwell import Recipe
from batchwell._core.protocol.lists import pack_lists
from batchwell._core.protocol.selection import Selection
from batchwell_service.engine.presets import resolve
from batchwell_service.engine.scheduler import Scheduler
from batchwell_service.engine.select.lists import read_lists
from batchwell_service.store.store import Store
from batchwell_service.store.version import StoredVersion
from batchwell_service.store.writer import DatasetWriter
from batchwell_service.upkeep.verifying import verify_versions


def random_split(count, shape=(3, 8, 8), seed=0, classes=10):
    images = np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)
    return images, np.arange(count) % classes if classes else np.full(count, -1)


def assert_holds(split, images, labels):
    assert np.array_equal(split.images, images)
    assert split.labels.tolist() == list(labels)


def dataset_of(images, labels=None, name="data"):
    labels = np.arange(len(images)) % 10 if labels is None else labels
    return StoredVersion.in_memory(name, {"train": (np.ascontiguousarray(images), labels)})


def put(home, name, splits, class_names=(), replace=False):
    """Store `{split: (images, labels)}`, and return its fingerprint."""
    store = Store(home)
    with store.workspace() as scratch:
        writer = DatasetWriter(scratch / "built")
        for split, (images, labels) in splits.items():
            writer.add(split, images, labels)
        manifest = writer.finish(class_names, {})
        store.commit(name, scratch / "built", manifest, replace)
    return manifest.fingerprint


def adopted(old_home, tmp_path):
    """Return a copy of a store of an old format, with the checksums that its first use gives it."""
    store = Store(shutil.copytree(old_home, tmp_path / "adopted"))
    for name in store.names():
        assert all(isinstance(each, str) for each in verify_versions(store, name, lambda *_: None))
    return store


def make_job(engine, dataset, recipe="plain", wire="values", **options):
    fields = Recipe.among(options)
    if isinstance(recipe, Recipe):
        recipe, fields = "plain", {**recipe.changed(), **fields}
    body = pack_lists(options)
    lists = read_lists(body, engine.cache) if body else {}
    hashes = {f"{name}_hash": each.hash for name, each in lists.items()}
    selection = Selection.pick({**options, **dict.fromkeys(lists), **hashes})
    columns = options.get("columns", ["image", "label"])
    image = "image" if "image" in columns else None
    resolved = resolve(recipe, fields, dataset, selection.resolved().augment, image)
    return engine.job(dataset, resolved, selection, wire, lists, columns=columns)


def make_batch(engine, dataset, recipe="plain", wire="values", **options):
    """Return one batch, as the stock safetensors library reads it."""
    job = make_job(engine, dataset, recipe, wire, **options)
    render = partial(engine.render, job, [job.selection.step])
    if engine._threads > 1:  # only a scheduler's task gets helpers
        render = Scheduler(engine._threads).ticket("test").submit(render).result
    (document,) = render()
    tensors = safetensors.torch.load(document.tobytes())
    del tensors["checksum"]
    return tensors


def snapshot(folder):
    """Return every file's bytes, but for the empty lock files."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def _bytes_of(field):
    return b"".join(
        np.asarray(each).tobytes() for each in (field if isinstance(field, list) else [field])
    )


def digests(batches):
    """Return a short value for each batch that changes with any of its bytes."""
    parts = ([_bytes_of(field) for field in b.as_dict().values()] for b in batches)
    return [hashlib.sha256(b"".join(each)).hexdigest()[:16] for each in parts]
