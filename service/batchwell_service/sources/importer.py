"""From a path to a stored version, whole or not at all."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from batchwell.errors import InvalidInput
from batchwell.version import __version__
from batchwell_service.decoders.kept import decoder_fault
from batchwell_service.sources.catalogue import CATALOGUE, canonical
from batchwell_service.sources.contents import CHUNK_BYTES, Chunk, Contents
from batchwell_service.sources.decoding import FileDecoder, MixedSizes
from batchwell_service.sources.discovery import discover
from batchwell_service.sources.import_warnings import unofficial
from batchwell_service.sources.shaping import Shaping, checked_shaping
from batchwell_service.store.manifest import Manifest
from batchwell_service.store.packed_writer import PackedWriter
from batchwell_service.store.store import Store
from batchwell_service.store.writer import DatasetWriter


class Imported(NamedTuple):
    """The result of an import."""

    manifest: Manifest
    warnings: list[str]


def import_dataset(
    store: Store,
    name: str,
    path: Path,
    *,
    size: int | None = None,
    crop: tuple[int, ...] | None = None,
    ops: str | None = None,
    keep_files: bool = False,
    skip_bad: bool = False,
    replace: bool = False,
    origin: str | None = None,
    show_progress: bool = False,
) -> Imported:
    """Import what lies at `path`. `origin` says where it came from, if not from there."""
    name = canonical(name)
    store.check_importable(name, replace)
    shaping = checked_shaping(size, crop, ops, keep_files)
    bar = tqdm(desc="finding the files", unit=" images", leave=False, disable=not show_progress)
    with bar, store.workspace() as scratch:
        contents, built = discover(name, path, scratch), scratch / "built"
        bar.set_description(f"reading {contents.layout}", refresh=False)
        if not (ops or keep_files):
            shaping = shaping._replace(celeba=name == "celeba" or contents.layout == "CelebA")

        def build(decoder: FileDecoder) -> tuple[Manifest, list[str]]:
            bar.reset(contents.count)
            labelled = False
            packed = decoder.shaping.ops or decoder.shaping.keep_files
            with (PackedWriter if packed else DatasetWriter)(built) as writer:
                for labels in _write(contents, decoder, writer):
                    labelled = labelled or max(labels, default=-1) >= 0
                    bar.update(len(labels))
                flags = decoder.applied._asdict().items()
                provenance = {
                    "layout": contents.layout,
                    "source": _printable(origin or path.resolve().name),
                    **{flag: value for flag, value in flags if value and flag != "celeba"},
                    "files_skipped": len(decoder.skipped),
                    "batchwell": __version__,
                }
                class_names = _class_names(name, contents) if labelled else ()
                return writer.finish(class_names, provenance), decoder.skipped

        try:
            manifest, skipped = build(FileDecoder(shaping, skip_bad))
        except MixedSizes:  # which usually shows within the first few files
            shutil.rmtree(built)
            manifest, skipped = build(FileDecoder(Shaping(keep_files=True), skip_bad))
        store.commit(name, built, manifest.fingerprint, replace)
    skips = [f"skipped: {why}" for why in skipped[:20]]
    return Imported(manifest, [*contents.warnings, *skips, *unofficial(name, path, manifest)])


def _write(contents: Contents, decoder: FileDecoder, writer: DatasetWriter) -> Iterator[list[int]]:
    """Write all the images, and yield their labels on the way."""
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
            yield [file.label for file, _ in run]
        return
    for chunk in (
        decoder.chunks(contents.images) if contents.images else _shaped(contents.chunks, shaping)
    ):
        writer.add(*chunk)
        yield chunk.labels.tolist()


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


def _class_names(name: str, contents: Contents) -> Sequence[str]:
    found = list(map(_printable, contents.class_names))
    only_numbered = found == list(map(str, range(len(found))))
    return (only_numbered and name in CATALOGUE and CATALOGUE[name].class_names) or found


def _printable(file_name: str) -> str:
    """A file name's bytes need not be UTF-8, and JSON's must."""
    return file_name.encode(errors="replace").decode()
