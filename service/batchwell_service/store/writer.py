"""Streams a new version of a dataset into a folder, in bounded memory."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.disk import sync
from batchwell._core.schema import IMAGE, LABEL, is_column_name, may_hold
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.store.checksums import CHECKSUMS, seal_arrays, seal_json
from batchwell_service.store.columns.classes import ClassWriter
from batchwell_service.store.columns.column import ColumnWriter
from batchwell_service.store.columns.image import ImageWriter, KeptFile
from batchwell_service.store.columns.packed import KEPT
from batchwell_service.store.files import check_name, protect, write_durably
from batchwell_service.store.fingerprint import fingerprint_of
from batchwell_service.store.manifest import ColumnEntry, Manifest, SplitEntry

Writer = TypeVar("Writer", bound=ColumnWriter)

MAX_SPLITS, MAX_COLUMNS = 64, 256


class DatasetWriter:
    """Add rows to each split's columns, then call `finish`.

    A `dry` one makes every check and the manifest, but writes nothing.
    """

    def __init__(self, folder: Path, dry: bool = False, source: str | None = None) -> None:
        folder.mkdir()
        self.folder, self._dry, self._source = folder, dry, source
        self._writers: dict[str, dict[str, ColumnWriter]] = {}
        self._stems: set[str] = set()
        self.sums: Arrays = {}  # by file, once they are finished

    def column(self, split: str, name: str, kind: type[Writer], **options: Any) -> Writer:
        """Return a column's writer. The first call makes it, with these options."""
        if split not in self._writers:
            check_name(split, "split")
            if len(self._writers) == MAX_SPLITS:
                raise TooLarge(f"the source has more than {MAX_SPLITS} splits")
        if name not in (columns := self._writers.setdefault(split, {})):
            check_column(name, kind.kind)
            if len(columns) == MAX_COLUMNS:
                raise TooLarge(f"{split} has more than {MAX_COLUMNS} columns: leave some out")
            path_for = partial(self._path, self._stem(split, name))
            columns[name] = kind(f"{split}'s {name}", path_for, **options)
        writer = columns[name]
        assert isinstance(writer, kind)
        return writer

    def put_in_order(self, split: str, names: list[str]) -> None:
        """List a split's columns so, and not in the order of their first rows."""
        columns = self._writers[split]
        self._writers[split] = {name: columns[name] for name in (*names, *columns)}

    def add(self, split: str, images: NDArray, labels: NDArray) -> None:
        """Append uint8 NCHW images, and labels that are class ids or -1."""
        if labels.shape != (len(images),):
            raise InvalidInput(f"{split} has {len(images)} images but {labels.size} labels")
        if len(images):
            self.column(split, IMAGE, ImageWriter).add(images)
            self.column(split, LABEL, ClassWriter).add(labels)

    def add_image(self, split: str, levels: NDArray, label: int, kept: KeptFile | None) -> None:
        """Append one CHW image, of any height and width."""
        self.column(split, IMAGE, ImageWriter).add_one(levels, kept)
        self.column(split, LABEL, ClassWriter).add([label])

    def finish(
        self, class_names: Sequence[str], provenance: dict[str, Any], notes: Sequence[str] = ()
    ) -> Manifest:
        if not (splits := self.finish_columns()):
            raise InvalidInput("the source holds no images")
        manifest = Manifest(
            fingerprint=fingerprint_of(splits),
            class_names=self.all_class_names(class_names),
            splits=splits,
            provenance=provenance,
            notes=list(notes),
        )
        self.seal(manifest)
        return manifest

    def finish_columns(self) -> dict[str, SplitEntry]:
        order = sorted(self._writers, key=lambda name: (name != "train", name != "val", name))
        return {split: self._finish_split(self._writers[split]) for split in order}

    def all_class_names(self, given: Sequence[str]) -> list[str]:
        """Classes that have no name are named by their id."""
        writers = (columns.get(LABEL) for columns in self._writers.values())
        largest = max((w.largest for w in writers if isinstance(w, ClassWriter)), default=-1)
        return [*given, *map(str, range(len(given), largest + 1))]

    def seal(self, manifest: Manifest) -> None:
        """Write the manifest and the checksums of its files."""
        _check_alike(manifest)
        if not self._dry:
            write_durably(self.folder / CHECKSUMS, seal_arrays(self.sums))
            text = manifest.model_dump_json(indent=2)
            write_durably(self.folder / "manifest.json", seal_json(text))
            protect(self.folder)
            sync(self.folder)

    def _finish_split(self, writers: Mapping[str, ColumnWriter]) -> SplitEntry:
        first, *others = writers.values()
        for other in (each for each in others if each.count != first.count):
            raise InvalidInput(
                f"{first.where} has {first.count:,} rows, and {other.where} {other.count:,}"
            )
        names = sorted(writers, key=lambda name: (name != IMAGE, name != LABEL))
        entries: dict[str, ColumnEntry] = {name: writers[name].finish() for name in names}
        with_variants = [name for name, entry in entries.items() if entry.holds.variants > 1]
        for name, entry in entries.items():
            entry.draw = min(with_variants) if name in with_variants else None
            entry.source = self._source
            for role, file in entry.files.items():
                if role != KEPT:  # whose index has a CRC for each
                    self.sums[file.path] = writers[name].files[role].sums.result()
        return SplitEntry(count=first.count, columns=entries)

    def _stem(self, split: str, column: str) -> str:
        """A file system may ignore case, or lack a script."""
        if column in (IMAGE, LABEL):
            wanted = f"{split}-{column}s"
        else:
            wanted = f"{split}@{re.sub(r'[^A-Za-z0-9]', '_', column)}"
        stem = f"{wanted}@{len(self._stems)}" if wanted.lower() in self._stems else wanted
        self._stems.add(stem.lower())
        return stem

    def _path(self, stem: str, role: str) -> Path | None:
        name = f"{stem}.npy" if role == "values" else f"{stem}.{role}.npy"
        return None if self._dry else self.folder / name


def check_column(name: str, kind: str) -> None:
    if not is_column_name(name):
        raise InvalidInput(f"{name!r:.80} cannot name a column: use another identifier")
    if not may_hold(name, kind):
        raise InvalidInput(f"the column {name} cannot be of the kind {kind}: use another name")


def _check_alike(manifest: Manifest) -> None:
    """A column has one meaning in all splits, though its shape and its variants may differ."""
    seen: dict[str, tuple[str, str]] = {}
    for split, entry in manifest.splits.items():
        if len(entry.columns) > MAX_COLUMNS:
            raise TooLarge(f"{split} has more than {MAX_COLUMNS} columns: leave some out")
        for name, column in entry.columns.items():
            kind = column.holds
            what = f"{kind.dtype} {kind.kind}" if kind.kind == "array" else kind.kind
            what += f" of {kind.channels} channel(s)" if kind.kind == "image" else ""
            if (first := seen.setdefault(name, (split, what)))[1] != what:
                raise InvalidInput(
                    f"the column {name} is {first[1]} in {first[0]}, and {what} in {split}: make "
                    "them alike"
                )
