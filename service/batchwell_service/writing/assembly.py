"""Makes a whole draft a dataset's current version."""

import io
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.pillow import as_levels, blaming, open_image
from batchwell._core.protocol.writes import Call, ColumnSpec, Commit
from batchwell._core.schema import IMAGE, LABEL
from batchwell.errors import InvalidInput
from batchwell.version import __version__
from batchwell_service.decoders.pages import PixelFlags, has_colour
from batchwell_service.engine.scheduler import take_turns
from batchwell_service.ingest.samples import kept_file
from batchwell_service.store.columns.array import ArrayWriter, array_kind
from batchwell_service.store.columns.classes import ClassWriter
from batchwell_service.store.columns.image import ImageWriter
from batchwell_service.store.columns.mask import MaskWriter
from batchwell_service.store.columns.text import TextWriter
from batchwell_service.store.derived import derive, note_buckets, note_inputs
from batchwell_service.store.manifest import Manifest
from batchwell_service.store.store import Store, Superseded
from batchwell_service.store.writer import DatasetWriter
from batchwell_service.system.progress import Report
from batchwell_service.writing import target
from batchwell_service.writing.checks import decoded, sample_name
from batchwell_service.writing.draft import Draft

_TURN_ROWS = 64


class _Images(NamedTuple):
    """How a column of images is stored, which depends on all of them, as in an import."""

    mode: str
    keeps_files: bool


def assemble(store: Store, name: str, commit: Commit, draft: Draft, report: Report) -> None:
    """If the store has just this already, as after a kill that came late, nothing changes."""
    while True:
        try:
            with store.workspace() as scratch:
                return _assemble(store, name, commit, draft, scratch, report)
        except Superseded:  # by another write, whose columns this one must keep too
            continue


def _assemble(
    store: Store, name: str, commit: Commit, draft: Draft, scratch: Path, report: Report
) -> None:
    call, before = commit.call, store.versions(name)
    base = (
        store.folder(name, before[-1])
        if before and (call.adds_columns or not call.replace)
        else None
    )
    current = base.manifest if base else None
    if call.adds_columns and not (current and call.counts.items() <= current.counts.items()):
        target.check_base(name, call, None)
    writer = DatasetWriter(scratch / "built", source=target.source_of(call))
    needs_labels = [
        split
        for split, rows in draft.splits.items()
        if IMAGE in rows.specs and LABEL not in rows.specs
        if not (call.adds_columns and base and split in base.manifest.entries(LABEL))
    ]
    _write(writer, draft, commit, needs_labels, report)
    if call.adds_columns:
        assert base
        for split, entry in (added := writer.finish_columns()).items():
            inputs = call.inputs.get(split, {}), call.variants.get(split, [0])
            note_inputs(entry, base.manifest.splits[split], *inputs)
            note_buckets(entry, base.manifest.splits[split], call.in_buckets.get(split, {}))
            for column, made in entry.columns.items():
                seen = call.placements.get(split, {}).get(column)
                made.placement = seen and seen.of_draws(target.draws_of(call))
        manifest = derive(base, writer, notes=commit.notes, added=added)
    else:
        provenance = {"layout": "written from Python", "batchwell": __version__}
        manifest = writer.finish(commit.class_names.get(LABEL, ()), provenance, commit.notes)
        target.check_catalogue_name(name, dict(commit.counts), manifest)
    if base and _content(manifest, call) == _content(base.manifest, call):
        return
    if call.adds_columns:
        target.check_base(name, call, current)
    if refusal := target.conflict(name, call, current):
        raise refusal
    store.append(name, before, writer.folder, manifest)


def _content(manifest: Manifest, call: Call) -> Any:
    """A new key alone is worth a version only where the call may replace."""
    splits = manifest.splits.items()
    columns = {
        (s, name): (each.identity, call.replace and (each.source, each.placement))
        for s, split in splits
        for name, each in split.columns.items()
    }
    return manifest.class_names, columns


def _write(
    writer: DatasetWriter, draft: Draft, commit: Commit, needs_labels: list[str], report: Report
) -> None:
    specs = [pair for rows in draft.splits.values() for pair in rows.specs.items()]
    images = {
        name: _survey(draft, name) for name, spec in dict(specs).items() if spec.kind == "image"
    }
    done, total = 0, sum(commit.counts.values())
    for split, stored in draft.splits.items():
        adders = {
            name: _adder(writer, split, name, spec, commit, images.get(name))
            for name, spec in stored.specs.items()
            if spec.kind != "array"
        }
        rows = draft.rows(split)
        while some := list(islice(rows, _TURN_ROWS)):
            take_turns()
            for name, add in adders.items():
                add([row[name] for row in some])
            if split in needs_labels:
                writer.column(split, LABEL, ClassWriter).add(np.full(len(some), -1))
            report(done := done + len(some), total)
        for name, spec in ((n, s) for n, s in stored.specs.items() if s.kind == "array"):
            kind = array_kind(spec.dtype, spec.shape, spec.variants, from_views=spec.from_views)
            path, content = draft.array_path(split, stored.specs, name), draft.array(split, name)
            writer.column(split, name, ArrayWriter).take(path, kind, stored.count, content)
        writer.put_in_order(split, list(stored.specs))


def _adder(
    writer: DatasetWriter,
    split: str,
    name: str,
    spec: ColumnSpec,
    commit: Commit,
    how: _Images | None,
) -> Callable[[list[Any]], None]:
    if spec.kind == "text":
        return writer.column(split, name, TextWriter, from_views=spec.from_views).add
    if spec.kind == "class":
        names = () if name == LABEL else commit.class_names.get(name, ())
        return writer.column(split, name, ClassWriter, names=names).add

    def add_each(rows: list[Any]) -> None:
        for row in rows:
            take_turns()
            if how:
                column = writer.column(split, name, ImageWriter)
                column.add_one(*_image(row, sample_name(split, name, column.count), how))
            else:
                writer.column(split, name, MaskWriter).add(row)

    return add_each


def _values(draft: Draft, name: str) -> Iterator[tuple[str, Any]]:
    for split in (split for split, rows in draft.splits.items() if name in rows.specs):
        for number, row in enumerate(draft.rows(split)):
            take_turns()
            yield sample_name(split, name, number), row[name]


def _survey(draft: Draft, name: str) -> _Images:
    colour, all_files, sizes, highest = False, True, set[tuple[int, ...]](), list[tuple[int, str]]()
    for where, value in _values(draft, name):
        if isinstance(value, bytes):
            with blaming(where):
                image = open_image(io.BytesIO(value))
                is_turned = image.format != "PNG" and image.getexif().get(0x0112, 1) in (5, 6, 7, 8)
            colour = colour or has_colour(value, where, PixelFlags())
            if len(sizes) < 2:
                sizes.add(image.size[::-1] if is_turned else image.size)
            if (
                image.mode.startswith("I")
                and (level := decoded(value, where, "L").highest) is not None
            ):
                highest = [max([*highest, (level, where)])]
        else:
            colour, all_files = colour or len(value) == 3, False
    for level, where in (each for each in highest if each[0] < 1 << 15):
        raise InvalidInput(
            f"the 16-bit images declare no depth, and their highest level is only {level:,}, in "
            f"{where}: convert them to uint8, or store them as arrays"
        )
    return _Images("RGB" if colour else "L", all_files and len(sizes) > 1)


def _image(value: Any, where: str, how: _Images) -> tuple[Any, Any]:
    if not isinstance(value, bytes):
        return np.broadcast_to(value, (len(how.mode), *value.shape[1:])), None
    levels = np.ascontiguousarray(as_levels((page := decoded(value, where, how.mode)).image))
    return levels, kept_file(page, levels) if how.keeps_files else None
