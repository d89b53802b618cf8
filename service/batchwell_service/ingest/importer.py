"""From a path to a stored version, whole or not at all."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from batchwell.errors import InvalidInput
from batchwell.version import __version__
from batchwell_service.decoders.kept import decoder_fault
from batchwell_service.ingest.decoding import FileDecoder, MixedSizes
from batchwell_service.ingest.oddities import Tally, check_official
from batchwell_service.ingest.published import canonical
from batchwell_service.ingest.reading import as_text, read_source
from batchwell_service.ingest.shaping import Shaping, checked_shaping
from batchwell_service.ingest.source.contents import CHUNK_BYTES, Chunk, Contents
from batchwell_service.store.manifest import Manifest
from batchwell_service.store.packed_writer import PackedWriter
from batchwell_service.store.store import Store
from batchwell_service.store.writer import DatasetWriter


def import_dataset(
    store: Store,
    name: str,
    path: Path,
    *,
    size: int | None = None,
    crop: tuple[int, ...] | None = None,
    ops: str | None = None,
    keep_files: bool = False,
    replace: bool = False,
    origin: str | None = None,
    show_progress: bool = False,
    **flags: Any,
) -> Manifest:
    """Import what lies at `path`. `origin` says where it came from, if not from there.

    `flags` are those of `read_source`.
    """
    name = canonical(name)
    store.check_importable(name, replace)
    shaping = checked_shaping(size, crop, ops, keep_files)
    bar = tqdm(desc="finding the files", unit=" images", leave=False, disable=not show_progress)
    with bar, store.workspace() as scratch:
        reading, built = read_source(store, name, path, scratch, **flags), scratch / "built"
        contents, skip_bad = reading.contents, reading.tree.flags.skip_bad
        bar.set_description(f"reading {contents.layout}", refresh=False)
        if not (ops or keep_files):
            shaping = shaping._replace(celeba=name == "celeba" or contents.layout == "CelebA")

        def build(decoder: FileDecoder) -> Manifest:
            bar.reset(contents.count)
            tally = Tally()
            packed = decoder.shaping.ops or decoder.shaping.keep_files
            with (PackedWriter if packed else DatasetWriter)(built) as writer:
                for count in _write(contents, decoder, writer, tally):
                    bar.update(count)
                applied = decoder.applied._asdict().items()
                provenance = {
                    "layout": contents.layout,
                    "source": as_text(origin or path.resolve().name),
                    **reading.provenance(),
                    **{flag: value for flag, value in applied if value and flag != "celeba"},
                    "files_skipped": len(decoder.skipped),
                    "batchwell": __version__,
                }
                skips = [f"skipped: {why}" for why in decoder.skipped[:20]]
                if len(decoder.skipped) > len(skips):
                    skips.append(f"skipped {len(decoder.skipped) - len(skips):,} more")
                notes = list(map(as_text, [*reading.notes(tally), *skips]))
                manifest = writer.finish(reading.class_names(tally), provenance, notes)
            check_official(name, path, manifest)
            return manifest

        try:
            manifest = build(FileDecoder(shaping, skip_bad))
        except MixedSizes:  # which usually shows within the first few files
            shutil.rmtree(built)
            manifest = build(FileDecoder(Shaping(keep_files=True), skip_bad))
        store.commit(name, built, manifest.fingerprint, replace)
    return manifest


def _write(
    contents: Contents, decoder: FileDecoder, writer: DatasetWriter, tally: Tally
) -> Iterator[int]:
    """Write and tally all the images, and yield how many each step wrote."""
    shaping = decoder.shaping
    if shaping.keep_files and not contents.images:
        raise InvalidInput(
            f"--keep-files: {contents.layout} holds arrays, not image files: leave it out"
        )
    if shaping.keep_files and (fault := decoder_fault()):
        raise InvalidInput(f"the files cannot be kept, since {fault}")
    if contents.images and isinstance(writer, PackedWriter):
        for run in decoder.runs(contents.images):
            for file, (levels, kept) in run:
                writer.add_image(file.split, levels, file.label, kept)
                tally.add_labels(file.split, [file.label])
                tally.add_levels(levels)
            yield len(run)
        return
    for chunk in (
        decoder.chunks(contents.images) if contents.images else _shaped(contents.chunks, shaping)
    ):
        writer.add(*chunk)
        tally.add_labels(chunk.split, chunk.labels.tolist())
        tally.add_levels(chunk.images)
        yield len(chunk.labels)


def _shaped(chunks: Iterable[Chunk], shaping: Shaping) -> Iterator[Chunk]:
    for split, images, labels in chunks:
        if not (any(fitted := shaping.fitted(images.shape[3], images.shape[2])) and len(images)):
            yield Chunk(split, images, labels)
            continue
        name = f"{split}'s images"
        rows = max(1, CHUNK_BYTES // fitted.apply_to_arrays(images[:1], name).nbytes)
        for start in range(0, len(images), rows):
            part = slice(start, start + rows)
            yield Chunk(split, fitted.apply_to_arrays(images[part], name), labels[part])
