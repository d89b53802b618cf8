"""Stores columns of any kind, and says in plain Python what a loader should serve of them."""

from dataclasses import dataclass, field

import numpy as np
import torch

from batchwell_service.store.columns.array import ArrayWriter
from batchwell_service.store.columns.classes import ClassWriter
from batchwell_service.store.columns.image import ImageWriter
from batchwell_service.store.columns.mask import MaskWriter
from batchwell_service.store.columns.text import TextWriter
from batchwell_service.store.derived import derive
from batchwell_service.store.store import Store
from batchwell_service.store.writer import DatasetWriter
from tests.support.references import spec


@dataclass
class Values:
    """A column's rows, with what its writer is told."""

    kind: str
    rows: object
    options: dict = field(default_factory=dict)

    def variants_of(self, index):
        row = self.rows[index]
        has_variants = self.options.get("variants") or isinstance(row, list)
        return list(row) if has_variants else [row]


def write(writer, splits):
    kinds = {"array": ArrayWriter, "class": ClassWriter, "text": TextWriter}
    kinds |= {"image": ImageWriter, "mask": MaskWriter}
    for split, columns in splits.items():
        for name, values in columns.items():
            column = writer.column(split, name, kinds[values.kind], **values.options)
            if values.kind in ("image", "mask"):
                for row in values.rows:
                    column.add(row[None] if values.kind == "image" else row)
            else:  # in two parts, as a stream would come
                for part in (values.rows[:1], values.rows[1:]):
                    column.add(part)


def put_columns(home, name, splits, class_names=()):
    """Store `{split: {column: Values}}` as the current version, and return its manifest."""
    store = Store(home)
    with store.workspace() as scratch:
        write(writer := DatasetWriter(scratch / "built"), splits)
        store.commit(name, writer.folder, manifest := writer.finish(class_names, {}), True)
    return manifest


def add_columns(home, name, splits):
    store = Store(home)
    with store.workspace() as scratch:
        write(writer := DatasetWriter(scratch / "built"), splits)
        store.commit(name, writer.folder, manifest := derive(store.current(name), writer), True)
    return manifest


def captioned(count=12, seed=0, word="caption"):
    rng = np.random.default_rng(seed)
    return {
        "image": Values("image", rng.integers(0, 256, (count, 3, 6, 6), np.uint8)),
        "label": Values("class", np.arange(count) % 3),
        "caption": Values("text", [f"{word} {n}" for n in range(count)]),
    }


def drawn_variant(count, draw, counter, seed, epoch, split="train"):
    high, low = spec.words(2, 8, counter, spec.operation_seed(seed, "variant", draw), epoch, split)
    return int((high << 21 | low >> 11) / 2**53 * count)


def bits(value):
    """Return a tensor's or an array's bytes."""
    if isinstance(value, torch.Tensor):
        value = value.contiguous().reshape(-1).view(torch.uint8).numpy()
    return np.ascontiguousarray(value).tobytes()
