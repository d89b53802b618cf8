"""From a path to a stored version, whole or not at all."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from batchwell.version import __version__
from batchwell_service.sources.catalogue import CATALOGUE, canonical
from batchwell_service.sources.contents import CHUNK_BYTES, Chunk, Contents
from batchwell_service.sources.decoding import Decoder
from batchwell_service.sources.discovery import discover
from batchwell_service.sources.import_warnings import unofficial
from batchwell_service.sources.shaping import Shaping
from batchwell_service.store.manifest import Manifest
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
    skip_bad: bool = False,
    replace: bool = False,
    origin: str | None = None,
    show_progress: bool = False,
) -> Imported:
    """Import what lies at `path`. `origin` says where it came from, if not from there."""
    name = canonical(name)
    store.check_importable(name, replace)
    bar = tqdm(desc="finding the files", unit=" images", leave=False, disable=not show_progress)
    with bar, store.workspace() as scratch:
        contents = discover(name, path, scratch)
        bar.set_description(f"reading {contents.layout}", refresh=False)
        bar.reset(contents.count)
        shaping = Shaping(size, crop, celeba=name == "celeba" or contents.layout == "CelebA")
        decoder = Decoder(shaping, skip_bad)
        chunks = decoder.chunks(contents.images) if contents.images else contents.chunks
        labelled = False
        with DatasetWriter(scratch / "built") as writer:
            for chunk in chunks if contents.images else _shaped(chunks, shaping):
                writer.add(*chunk)
                labelled = labelled or bool((chunk.labels >= 0).any())
                bar.update(len(chunk.labels))
            provenance: dict[str, Any] = {
                "layout": contents.layout,
                "source": _printable(origin or path.resolve().name),
                **{
                    flag: value
                    for flag in ("crop", "size")
                    if (value := getattr(decoder.applied, flag))
                },
                "files_skipped": len(decoder.skipped),
                "batchwell": __version__,
            }
            manifest = writer.finish(_class_names(name, contents) if labelled else (), provenance)
        store.commit(name, scratch / "built", manifest.fingerprint, replace)
    skipped = [f"skipped: {why}" for why in decoder.skipped[:20]]
    return Imported(manifest, [*contents.warnings, *skipped, *unofficial(name, path, manifest)])


def _shaped(chunks: Iterable[Chunk], shaping: Shaping) -> Iterator[Chunk]:
    for split, images, labels in chunks:
        if not any(fitted := shaping.fitted(images.shape[3], images.shape[2])):
            yield Chunk(split, images, labels)
            continue
        rows = max(1, CHUNK_BYTES // (3 * (fitted.size or 1) ** 2))
        for start in range(0, len(images), rows):
            part = slice(start, start + rows)
            yield Chunk(
                split, fitted.apply_to_arrays(images[part], f"{split}'s images"), labels[part]
            )


def _class_names(name: str, contents: Contents) -> Sequence[str]:
    found = list(map(_printable, contents.class_names))
    only_numbered = found == list(map(str, range(len(found))))
    return (only_numbered and name in CATALOGUE and CATALOGUE[name].class_names) or found


def _printable(file_name: str) -> str:
    """A file name's bytes need not be UTF-8, and JSON's must."""
    return file_name.encode(errors="replace").decode()
