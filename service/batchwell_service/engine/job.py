"""A request bound to its data: which samples, and a producer for each column of each view."""

import math
from collections.abc import Iterable, Sequence

from batchwell._core.dtypes import DTYPES
from batchwell._core.protocol.plan import LocalFile, Plan, Wire, spell_hashes
from batchwell._core.protocol.wire import LENGTH_BYTES, Header, batch_header
from batchwell._core.recipe import Recipe
from batchwell._core.schema import LABEL
from batchwell_service.engine import served_columns
from batchwell_service.engine.alignment import aligned_arrays, geometries_served
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.array import ArrayProducer
from batchwell_service.engine.producers.image import ImageProducer
from batchwell_service.engine.producers.mask import MaskProducer
from batchwell_service.engine.producers.producer import Context, Parts
from batchwell_service.engine.producers.shared_images import SharedImages
from batchwell_service.engine.scheduler import take_turns
from batchwell_service.engine.select.sampler import Run
from batchwell_service.engine.view import Share, View
from batchwell_service.store.columns.column import Column
from batchwell_service.store.columns.packed import PackedColumn


class Job:
    """One request, checked and resolved. It holds no memory for the batches."""

    def __init__(self, context: Context, columns: Sequence[str]) -> None:
        self.dataset, self.sampler, self.wire = context.dataset, context.sampler, context.wire
        self.selection, self._context, self._names = self.sampler.selection, context, columns
        served_columns.check_stored(self.dataset, self.sampler.split, columns)
        self.views, self._shared = [View(context, columns, 0)], list[SharedImages]()
        self.producers = self.views[0].producers
        self.columns: list[Column] = [each.column for each in self.producers if each.column]
        self.image = next((p for p in self.producers if isinstance(p, ImageProducer)), None)
        self.is_ragged = any(each.is_ragged for each in self.producers)
        self._headers: dict[object, Header] = {}

    def add_view(self, recipe: Recipe, wire: Wire) -> None:
        """Have the frames hold the images of the next view too, under this resolved recipe."""
        place, split = len(self.views), self.sampler.split
        served_columns.check_views(split, self._names, [self.wire] * place + [wire])
        sampler = self.sampler.for_view(self.selection.view + place)
        context = self._context._replace(sampler=sampler, recipe=recipe, wire=wire)
        self.views.append(View(context, self._names, place))
        self._shared = [
            SharedImages([view.with_ops[name] for view in self.views])
            for name in self.views[0].with_ops
            if isinstance(split.column(name), PackedColumn)  # an array is as quick to read again
        ]
        self._headers.clear()

    def draw(self, run: Run) -> Draws | None:
        return self.views[0].draw(run)

    def fill(self, run: Run, parts: Parts) -> None:
        """Write every view's tensors. The run's samples have been checked."""
        shares: Iterable[Share] = (view.share(run, parts) for view in self.views)
        for shared in self._shared:
            shared.apply(shares := list(shares))
        for view, share in zip(self.views, shares, strict=True):
            for producer in view.producers:
                take_turns()
                producer.fill(*share)

    @property
    def draw_bytes(self) -> int:
        """The most memory that one sample's draws take."""
        masks = [
            each.pipeline.draw_bytes for each in self.producers if isinstance(each, MaskProducer)
        ]
        return (self.image.draw_bytes if self.image else ImageProducer.draw_bytes) + sum(masks[:1])

    def check_unchanged(self) -> None:
        self.sampler.split.check_unchanged()

    def header(self, step: int) -> Header:
        count = self.sampler.count(step)
        if (
            key := step if self.is_ragged else (count, self.sampler.bucket(step))
        ) not in self._headers:
            specs = [spec for view in self.views for spec in view.specs(step, count)]
            self._headers[key] = batch_header(count, tuple(specs))
        return self._headers[key]

    def frame_bytes(self, step: int) -> int:
        return LENGTH_BYTES + self.header(step).document_bytes

    def largest_frame_bytes(self) -> int:
        """Return the size of the first frame, or what that would be in the costliest bucket."""
        step, sampler = self.selection.step, self.sampler
        following = [p for view in self.views for p in view.producers if p.bucket_shapes]
        grown = dict.fromkeys(sampler.most_rows, 0)
        for each in following:
            specs = each.specs(step, 1)
            value_bytes = max(DTYPES[t][1].itemsize * math.prod(shape) for _, t, shape in specs)
            sizes = [math.prod(shape or ()) for shape in each.bucket_shapes]
            for bucket, rows in sampler.most_rows.items():
                grown[bucket] += rows * value_bytes * sizes[bucket] // sizes[sampler.bucket(step)]
        return max(self.frame_bytes(step), *grown.values())

    def scratch_bytes(self, frames: int = 1) -> int:
        """Return the memory that making this many steps together takes, besides their frames."""
        samples = frames * max(self.sampler.most_rows.values())
        in_turn = max(view.scratch_bytes(samples) for view in self.views)
        return in_turn + sum(each.scratch_bytes(samples) for each in self._shared)

    def hashes(self) -> dict[str, str]:
        """Return what names the data that it serves, or selects by, beside the fingerprint."""
        names = [each.name for each in self.producers] + [LABEL] * bool(self.selection.classes)
        names += filter(None, [self.sampler.sides_of])
        manifest, split = self.dataset.manifest, self.sampler.split.name
        return {name: each for name in sorted(names) if (each := manifest.hash_of(split, name))}

    def pins(self) -> dict[str, str]:
        """Return the parameters that keep later steps to the same data, in the same tensors."""
        pins = {
            "fingerprint": self.dataset.manifest.fingerprint,
            "hashes": spell_hashes(self.hashes()),
        }
        return {name: value for name, value in pins.items() if value}

    def local_files(self) -> dict[str, LocalFile]:
        arrays = (each for each in self.producers if isinstance(each, ArrayProducer))
        return {each.name: each.local_file for each in arrays if each.local_file}

    def plan(self) -> Plan:
        selection, recipe = self.selection, self._context.recipe
        has_buckets = bool(selection.buckets)
        return Plan(
            dataset=self.dataset.name,
            fingerprint=self.dataset.manifest.fingerprint,
            columns={each.name: each.served for each in self.producers},
            hashes=self.hashes(),
            class_names=self.dataset.manifest.class_names,
            recipe=recipe,
            selection=self.selection,
            samples=self.sampler.samples,
            steps=None if self.selection.endless else self.sampler.steps,
            bucket_sizes=self.sampler.sizes if has_buckets else [],
            bucket_shapes={
                p.name: list(p.bucket_shapes) for p in self.producers if p.bucket_shapes
            },
            geometries=geometries_served(self.sampler.split, self._names, recipe, selection),
            aligned=aligned_arrays(self.sampler.split, self._names),
            sides_of=self.sampler.sides_of if has_buckets else None,
            selected=self.sampler.member_count,
            **{name: v for each in self.producers for name, v in each.plan_fields().items()},
        )
