"""From a path to a stored version, whole or not at all."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from batchwell._core.cores import usable_cores
from batchwell._core.schema import IMAGE
from batchwell.errors import InvalidInput
from batchwell.version import __version__
from batchwell_service.decoders.kept import decoder_fault
from batchwell_service.decoders.pages import PixelFlags
from batchwell_service.ingest.columns.rows import write_rows
from batchwell_service.ingest.decoding import FileDecoder, MixedSizes, row_of
from batchwell_service.ingest.oddities import Tally, check_official
from batchwell_service.ingest.published import canonical
from batchwell_service.ingest.reading import as_text, read_source
from batchwell_service.ingest.shaping import Shaping, checked_shaping
from batchwell_service.ingest.source.contents import CHUNK_BYTES, Chunk, Contents, Encoded, Partner
from batchwell_service.store.derived import carry_added_columns
from batchwell_service.store.manifest import Manifest
from batchwell_service.store.store import Store
from batchwell_service.store.writer import DatasetWriter
from batchwell_service.system.full_disk import temporary_folder


class Built(NamedTuple):
    """A version that has passed every check."""

    manifest: Manifest
    tally: Tally


def import_dataset(
    store: Store, name: str, path: Path, *, replace: bool = False, **options: Any
) -> Manifest:
    """Import what lies at `path`. `options` are those of `_build`."""
    store.check_importable(name := canonical(name), replace)
    with store.workspace() as scratch:
        manifest = _build(store, name, path, scratch, dry=False, **options).manifest
        before = store.versions(name)
        store.commit(name, scratch / "built", manifest, replace)
    if before:
        carry_added_columns(store, name, before[-1])
    return manifest


def dry_run(store: Store, name: str, path: Path, *, replace: bool = False, **options: Any) -> Built:
    """Do all that an import does, but write no image, and nothing in the store."""
    store.check_importable(name := canonical(name), replace)
    with temporary_folder() as scratch:
        return _build(store, name, path, scratch, dry=True, **options)


def _build(
    store: Store,
    name: str,
    path: Path,
    scratch: Path,
    *,
    dry: bool,
    size: int | None = None,
    crop: tuple[int, ...] | None = None,
    ops: str | None = None,
    keep_files: bool = False,
    in_place: bool = False,
    pixels: PixelFlags = PixelFlags(),  # noqa: B008
    workers: int | None = None,
    origin: str | None = None,
    show_progress: bool = False,
    **flags: Any,
) -> Built:
    """Write the folder `built` in `scratch`. `origin` says where `path` was copied from.

    `flags` are those of `read_source`.
    """
    shaping = checked_shaping(size, crop, ops, keep_files, in_place)
    bar = tqdm(desc="finding the files", unit=" images", leave=False, disable=not show_progress)
    with bar:
        reading = read_source(store, name, path, scratch, drop_bands=pixels.drop_bands, **flags)
        built = scratch / "built"
        contents, skip_bad = reading.contents, reading.tree.flags.skip_bad
        bar.set_description(f"reading {contents.layout}", refresh=False)
        if in_place:
            _check_lasting(contents, scratch)
        if not (ops or shaping.keep_files):
            shaping = shaping._replace(celeba=name == "celeba" or contents.layout == "CelebA")

        def build(shaping: Shaping, kept: set[str]) -> Built:
            bar.reset(contents.count)
            tally = Tally()
            decoder = FileDecoder(shaping, pixels, skip_bad, workers or usable_cores(), kept)
            writer = DatasetWriter(built, dry)
            for count in _write(contents, decoder, writer, tally):
                bar.update(count)
            provenance = {
                "layout": contents.layout,
                "source": as_text(origin or path.resolve().name),
                **reading.provenance(),
                **decoder.provenance(),
                "batchwell": __version__,
            }
            skips = [f"skipped: {why}" for why in decoder.skipped[:20]]
            if len(decoder.skipped) > len(skips):
                skips.append(f"skipped {len(decoder.skipped) - len(skips):,} more")
            notes = list(map(as_text, [*reading.notes(tally), *skips]))
            manifest = writer.finish(reading.class_names(tally), provenance, notes)
            check_official(name, path, manifest)
            if reading.mask_names:
                _check_has_masks(manifest)
            return Built(manifest, tally)

        kept = set[str]()
        while True:
            try:
                return build(shaping, kept)
            except MixedSizes as mixed:  # which usually shows within the first few files
                shutil.rmtree(built)
                kept.add(str(mixed))
                shaping = Shaping(keep_files=True) if IMAGE in kept else shaping


def _check_has_masks(manifest: Manifest) -> None:
    entries = (each for split in manifest.splits.values() for each in split.columns.values())
    if not any(each.holds.kind == "mask" for each in entries):
        raise InvalidInput(
            "--mask-names: no masks were found. Say where they are with --column mask=SUBPATH"
        )


def _check_lasting(contents: Contents, scratch: Path) -> None:
    """What has been unpacked for an import is gone after it."""
    for file in contents.images() if contents.images else ():
        partners = (each for each in file.others.values() if isinstance(each, Partner))
        for each in list[Encoded | Partner]([file, *partners]):
            if isinstance(each.data, str) and each.data.startswith(str(scratch)):
                raise InvalidInput(
                    f"--in-place: {each.name} is in an archive: unpack it, or leave the flag out"
                )


def _write(
    contents: Contents, decoder: FileDecoder, writer: DatasetWriter, tally: Tally
) -> Iterator[int]:
    """Write and tally all the images, and yield how many each step wrote."""
    shaping = decoder.shaping
    if shaping.keep_files and not contents.images:
        flag = "--in-place" if shaping.in_place else "--keep-files"
        raise InvalidInput(f"{flag}: {contents.layout} holds arrays, not image files: leave it out")
    if (shaping.keep_files or decoder.kept) and (fault := decoder_fault()):
        raise InvalidInput(f"the files cannot be kept, since {fault}")
    if contents.images and (shaping.ops or shaping.keep_files):
        for run in decoder.runs(contents.images):
            for file, sample in run:
                writer.add_image(file.split, sample.image.levels, file.label, sample.image.kept)
                tally.add_labels(file.split, [file.label])
                tally.add_levels(sample.image.levels)
            for split, pairs in groupby(run, lambda pair: pair[0].split):
                write_rows(writer, split, [row_of(*pair) for pair in pairs], contents.place_names)
            yield len(run)
        return
    first = None
    for chunk in (
        decoder.chunks(contents.images) if contents.images else _shaped(contents.chunks, shaping)
    ):
        if len(chunk.images) and not shaping.ops:
            _check_one_shape(first := first or (chunk.split, chunk.images.shape[1:]), chunk)
        writer.add(chunk.split, chunk.images, chunk.labels)
        write_rows(writer, chunk.split, chunk.others, contents.place_names)
        tally.add_labels(chunk.split, chunk.labels.tolist())
        tally.add_levels(chunk.images)
        yield len(chunk.labels)


def _check_one_shape(first: tuple[str, tuple[int, ...]], chunk: Chunk) -> None:
    """Arrays that differ are more likely two datasets than one."""
    if chunk.images.shape[1:] != first[1]:
        raise InvalidInput(
            f"{chunk.split} has images of shape {chunk.images.shape[1:]}, but {first[0]} has "
            f"{first[1]}"
        )


def _shaped(chunks: Iterable[Chunk], shaping: Shaping) -> Iterator[Chunk]:
    for split, images, labels, others in chunks:
        if not (any(fitted := shaping.fitted(images.shape[3], images.shape[2])) and len(images)):
            yield Chunk(split, images, labels, others)
            continue
        name = f"{split}'s images"
        rows = max(1, CHUNK_BYTES // fitted.apply_to_arrays(images[:1], name).nbytes)
        for start in range(0, len(images), rows):
            part = slice(start, start + rows)
            yield Chunk(
                split, fitted.apply_to_arrays(images[part], name), labels[part], others[part]
            )
