"""`Client.add_columns`."""

import json
import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np
from tqdm import tqdm

from batchwell._core.arrays import NDArray
from batchwell._core.numbered.recheck import Recheck, in_batches
from batchwell._core.protocol.descriptions import DatasetInfo
from batchwell._core.protocol.parts import Part
from batchwell._core.protocol.selection import MAX_POSITIONS
from batchwell._core.protocol.writes import Call, Commit
from batchwell._core.schema import column_name
from batchwell._core.tensors import is_tensor
from batchwell._writing import values
from batchwell._writing.buckets import InBuckets
from batchwell._writing.placement import placements
from batchwell._writing.table import Row, Table
from batchwell._writing.upload import Upload, Writes
from batchwell.batch import Batch
from batchwell.errors import Incomplete, InvalidInput, StateMismatch
from batchwell.loader import Loader

log = logging.getLogger("batchwell")

_CHOOSE_SAMPLES = [
    "split",
    "holdout",
    "classes",
    "per_class",
    "subset_seed",
    "limit",
    "indices",
    "shuffle",
    "offset",
    "step",
    "drop_last",
    "pad_last",
    "weights",
    "epoch_size",
    "repeats",
    "endless",
    "advance",
    "distributed",
]
_SHIFTS = {"flip": False, "pad_crop": 0, "translate": 0.0}
_POLL_SECONDS, _LATE_RANK_SECONDS = 0.2, 30


def loader_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """A preset does not augment, while what the user wrote runs as it is written."""
    for name in (name for name in _CHOOSE_SAMPLES if name in given):
        raise InvalidInput(f"{name}: a column has a row for every sample. Choose with splits=")
    options = {"seed": 0, **given, "shuffle": False, "distributed": False}
    options |= {"rank": None, "world_size": None, "holdout": 0}
    if options.get("buckets") is not None and options.get("center_crop") is None:
        options["center_crop"] = not options.get("augment")
    if options.get("augment") is None:
        written = any(options.get(name) for name in ("transform", "ops", *_SHIFTS))
        options["augment"] = written or not isinstance(options.get("recipe") or "", str)
        if options["augment"]:
            of_a_preset = _SHIFTS if isinstance(options.get("recipe"), str) else {}
            options = {**of_a_preset, **options}
    return options


class _Maker:
    """Makes the rows of one split."""

    table: Table

    def __init__(self, split: str, loader: Loader, function: Callable[[Batch], Any]) -> None:
        self._split, self._loader, self._function = split, loader, function
        self.count, self.batch_size = loader._plan.samples, min(loader.batch_size, MAX_POSITIONS)
        inputs = {name: kind for name, kind in loader._plan.columns.items() if kind.variants > 1}
        fewest = min(
            (getattr(k, "fewest_variants", k.variants) for k in inputs.values()), default=1
        )
        given, has_views = loader._plan.selection.variant, len(loader._views.each) > 1
        self.variants = [given or 0] if given is not None or has_views else list(range(fewest))
        self._from_views = has_views or any(kind.from_views for kind in inputs.values())
        self.notes = [
            f"{name} has up to {kind.variants} variants in {split}, and the new columns are made "
            f"of the first {len(self.variants)}"
            for name, kind in inputs.items()
            if given is None and kind.variants > len(self.variants)
        ]
        self.buckets = InBuckets(loader, self._try) if loader._plan.selection.buckets else None

    def _try(self, number: NDArray) -> dict[Any, Any]:
        with closing(self._loader._views_at([number], self.variants[:1])) as fetched:
            return self._items(self._function(next(fetched)[0]), 1)[0]

    def rows(self, batches: Iterable[NDArray]) -> Iterator[tuple[int, Row]]:
        batches = self.buckets.apart(batches) if self.buckets else batches
        with closing(self._loader._views_at(batches, self.variants)) as fetched:
            for views in fetched:
                numbers = views[0].indices.tolist()  # the selection is the whole split
                # Each view's are copied out at once, since a model may reuse its output's memory.
                results = [self._items(self._function(view), len(numbers)) for view in views]
                for number, *items in zip(numbers, *results, strict=True):
                    yield number, self._row(number, items)

    def _items(self, result: Any, count: int) -> list[dict[Any, Any]]:
        if not (isinstance(result, Mapping) and result):
            raise InvalidInput(
                f"the function returned {type(result).__name__}: return a dict of columns, such as "
                "{'latent': z}"
            )
        columns = {name: _each_row(name, column, count) for name, column in result.items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _row(self, number: int, items: list[dict[Any, Any]]) -> Row:
        if self.buckets:
            items = [self.buckets.flattened(number, each) for each in items]
        item = items[0] if len(items) == 1 else _as_variants(items)
        if not hasattr(self, "table"):
            kinds = {n: values.kind_of(column_name(str(n)), v) for n, v in items[0].items()}
            variants = item if len(items) > 1 else ()
            self.table = Table(
                self._split, item, kinds, variants, self._from_views and bool(variants)
            )
        row = self.table.row(number, item)
        for name, spec in self.table.specs.items():
            if spec.kind == "array" and not values.is_finite(row[name], spec.dtype):
                raise InvalidInput(
                    f"{name} has NaN or infinity for sample {number} of {self._split}. If the "
                    "model runs in float16, try bfloat16 or float32"
                )
        return row


def _each_row(name: Any, column: Any, count: int) -> list[Any]:
    is_array = hasattr(column, "ndim")
    if not (
        (column.ndim if is_array else isinstance(column, list | tuple)) and len(column) == count
    ):
        held = tuple(column.shape) if is_array else f"{column!r:.60}"
        raise InvalidInput(f"{name} is {held}, for {count} samples: return a row for each")
    if not is_tensor(column):
        return list(np.array(column) if is_array else column)
    rows = column.detach().to("cpu", copy=True)
    wrapper = type(column) if type(column).__name__ in ("Mask", "Image") else None
    return [wrapper(row) if wrapper else row for row in rows]


def _as_variants(items: list[dict[Any, Any]]) -> dict[Any, Any]:
    if any(item.keys() != items[0].keys() for item in items):
        raise InvalidInput("the function returned other columns for one view than for another")
    return {name: [item[name] for item in items] for name in items[0]}


def add_columns(
    writes: Writes,
    loaders: Mapping[str, Loader],
    function: Callable[[Batch], Any],
    seat: tuple[int, int],
    replace: bool,
    key: str | None,
    patience: float,
) -> DatasetInfo:
    """`seat` is the rank and the world size. It waits for the others while they make progress."""
    makers = {split: _Maker(split, loader, function) for split, loader in loaders.items()}
    shares = {split: np.arange(each.count)[seat[0] :: seat[1]] for split, each in makers.items()}
    # The first batch says which columns these are, and so which write this call may go on with.
    split, maker = next(iter(makers.items()))
    numbers = shares[split][: maker.batch_size] if len(shares[split]) else np.zeros(1, np.int64)
    first = dict(maker.rows([numbers]))
    notes = [*maker.table.notes, *(note for each in makers.values() for note in each.notes)]
    for note in notes:
        log.warning("%s", note)
    call = _call(loaders, list(maker.table.specs), seat, replace, key)
    call.variants = {name: each.variants for name, each in makers.items()}
    call.in_buckets = {
        name: {stored: each.buckets.describe(given) for given, stored in maker.table.names.items()}
        for name, each in makers.items()
        if each.buckets
    }
    for name, each in makers.items():
        following = [column for column, how in call.in_buckets.get(name, {}).items() if how.shapes]
        views = loaders[name]._views.each
        call.placements[name] = placements(views, each.variants, maker.table.specs, following)
    upload = Upload(writes, call)
    if upload.begun.dataset:
        upload.leave()
        return upload.begun.dataset
    if upload.send(maker.table, first).must_recheck:
        _recheck(writes.first_rows(upload.call), makers, writes.name)
        upload.has_rechecked = True
        upload.send(maker.table, first)
    for name, each in makers.items():
        stored = upload.is_stored(name, each.count)
        stored[list(first) if name == split else []] = True
        missing = shares[name][~stored[shares[name]]]
        missing = each.buckets.in_order(missing) if each.buckets else missing
        rows = each.rows(in_batches(missing, each.batch_size))
        total = len(shares[name])
        bar: dict[str, Any] = {"total": total, "initial": total - len(missing), "disable": None}
        for head in [next(rows)] if len(missing) else ():  # which gives the split its table
            shown = tqdm(chain([head], rows), f"{writes.name}/{name}", unit=" samples", **bar)
            upload.send_all(each.table, shown)
    counts = {name: each.count for name, each in makers.items()}
    return _finish(upload, Commit(call=upload.call, counts=counts, notes=notes), patience)


def _call(
    loaders: Mapping[str, Loader],
    columns: Sequence[str],
    seat: tuple[int, int],
    replace: bool,
    key: str | None,
) -> Call:
    first = next(iter(loaders.values()))
    plan = first._plan
    settings = {
        "recipes": [view.fetcher.plan.recipe.changed() for view in first._views.each],
        "columns": first.columns,
        **({"local_steps": steps} if (steps := first._views.local_steps) else {}),
        **plan.selection.model_dump(include={"seed", "epoch", "view", "augment", "variant"}),
        **plan.selection.model_dump(include={"buckets", "center_crop"}, exclude_defaults=True),
    }
    return Call(
        id=uuid.uuid4().hex,
        replace=replace,
        key=key,
        counts={split: loader._plan.samples for split, loader in loaders.items()},
        settings={name: json.dumps(value) for name, value in settings.items()},
        fingerprint=plan.fingerprint,
        columns=sorted(columns),
        inputs={split: loader.hashes for split, loader in loaders.items()},
        rank=seat[0],
        world_size=seat[1],
    )


def _recheck(theirs: Part, makers: Mapping[str, _Maker], name: str) -> None:
    """Make the write's first rows again. A peer's must match too, since it may be a dead one."""
    maker, numbers = makers[theirs.about.split], theirs.numbers.tolist()
    suspect = np.zeros(maker.count, bool)
    suspect[numbers] = True
    way_out = (
        f"to start anew, call client.discard({name!r}), and see that the model is in eval mode"
    )

    def differ(stored: Row, ours: Row) -> bool:
        return theirs.about.specs != maker.table.specs or maker.table.differ(ours, stored)

    recheck = Recheck(
        suspect,
        slice(None),
        certain=True,
        whose="another rank or an earlier run",
        read=lambda number: {n: c[numbers.index(number)] for n, c in theirs.columns.items()},
        differ=differ,
        where=f"the write of {', '.join(theirs.about.specs)} to {name}",
        way_out=way_out,
    )
    for some in recheck.batches(maker.batch_size):
        recheck.compare(some, [row for _, row in maker.rows([some])], before_storing=False)
    if theirs.about.specs != maker.table.specs:
        raise StateMismatch(f"{name} has rows of another shape or dtype for these: {way_out}")


def _finish(upload: Upload, commit: Commit, patience: float) -> DatasetInfo:
    """A rank that has nothing left to make may be late, and must still find the write."""
    stored, since = -1, time.monotonic()
    while True:
        waited = time.monotonic() - since
        commit.waits_for_ranks = waited < min(patience, _LATE_RANK_SECONDS)
        if dataset := (receipt := upload.commit(commit)).dataset:
            return dataset
        if (now := sum(receipt.stored.values())) != stored:
            stored, since = now, time.monotonic()
        elif waited > patience:
            raise Incomplete(
                f"other ranks have left {sum(commit.counts.values()) - stored:,} samples unmade "
                f"for {waited:.0f} s: call add_columns again, with any number of ranks. If only "
                "this rank calls it, give world_size=1"
            )
        time.sleep(_POLL_SECONDS)
