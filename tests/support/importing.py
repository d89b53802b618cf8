"""Runs `batchwell import` in this process, and reads back what it stored."""

import shlex
from types import SimpleNamespace

import numpy as np
import pytest

from batchwell import InvalidInput
from batchwell_service.cli.commands import app
from batchwell_service.store.store import Store


def read_back(home, name):
    dataset = Store(home).open(name)
    splits = {
        name: SimpleNamespace(
            images=getattr(each.column("image"), "values", None),
            shapes=each.column("image").shapes,
            labels=each.labels,
            stats=each.stats(),
            column=each.column,
        )
        for name, each in dataset.splits.items()
    }
    return SimpleNamespace(**splits, **vars(dataset.manifest.info(name)))


def values_of(stored, name, split="train"):
    """Return a column's checked values: text, or lists of it, masks, or rows of one size."""
    column, kind = getattr(stored, split).column(name), stored.columns[name]
    column.check(samples := np.arange(stored.splits[split]))
    if kind.kind == "text":
        spans = zip(*column.strings(samples), strict=True)
        texts = [[column.joined(np.array([a + n])).decode() for n in range(b)] for a, b in spans]
        return texts if kind.variants > 1 else [each for (each,) in texts]
    if kind.kind != "mask":
        return list(column.values)
    runs, starts, stops = column.runs(samples)
    return [
        np.repeat(runs[a:b] >> 16, (runs[a:b] & 65535) + 1).astype(np.int64).reshape(shape)
        for a, b, shape in zip(starts, stops, column.shapes(samples), strict=True)
    ]


def run_import(home, path, flags="", name="mine"):
    words = ["import", name, str(path), "--home", str(home), "--replace", *shlex.split(flags)]
    app(words, standalone_mode=False)


def refuse_then_settle(home, path, cause, way_out, given="", name="mine"):
    """`given` has the flags of the first try, and `way_out` those that its message must name."""
    messages, before = set(), Store(home).versions(name)
    for dry_run in ("--dry-run", ""):
        with pytest.raises(InvalidInput, match=cause) as refusal:
            run_import(home, path, f"{given} {dry_run}", name)
        messages.add(str(refusal.value))
    (message,) = messages
    assert Store(home).versions(name) == before
    flags = [word for word in shlex.split(way_out) if word.startswith("--")]
    assert flags and all(flag in message for flag in flags), message
    run_import(home, path, f"{given} {way_out}", name)
    return read_back(home, name)
