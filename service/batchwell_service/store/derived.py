"""A version that is made from another, and uses its files where it has the same columns."""

import math
from collections.abc import Collection, Mapping, Sequence

from batchwell._core.protocol.buckets import MadeInBuckets
from batchwell._core.schema import IMAGE, LABEL
from batchwell.errors import DatasetUnavailable, InvalidInput
from batchwell_service.store.fingerprint import fingerprint_of
from batchwell_service.store.folder import HELD, VersionFolder
from batchwell_service.store.growing import GrowingArray
from batchwell_service.store.manifest import (
    FORMAT_VERSION,
    ColumnEntry,
    Manifest,
    SplitEntry,
    Version,
)
from batchwell_service.store.store import Store
from batchwell_service.store.writer import DatasetWriter


def derive(
    base: VersionFolder,
    writer: DatasetWriter,
    without: Collection[str] = (),
    notes: Sequence[str] = (),
    added: Mapping[str, SplitEntry] | None = None,
) -> Manifest:
    """Finish a version that has the writer's columns, in place of the base's or beside them.

    `added` has those, if they are finished already.
    """
    before, added = base.require_ready().manifest, added or writer.finish_columns()
    splits = {}
    for name, split in before.splits.items():
        new = added[name].columns if name in added else {}
        assert not new or added[name].count == split.count
        kept = {
            column: new.get(column) or _borrowed(base, entry, writer)
            for column, entry in split.columns.items()
            if column not in without
        }
        splits[name] = SplitEntry(count=split.count, columns=kept | new)
    rewritten = any({IMAGE, LABEL} & split.columns.keys() for split in added.values())
    manifest = before.changed(
        format_version=FORMAT_VERSION,
        fingerprint=fingerprint_of(splits) if rewritten else before.fingerprint,
        class_names=writer.all_class_names(before.class_names),
        splits=splits,
        notes=list(dict.fromkeys([*before.notes, *notes])),
    )
    writer.seal(manifest)
    return manifest


def note_inputs(
    added: SplitEntry, base: SplitEntry, hashes: Mapping[str, str], variants: Sequence[int]
) -> None:
    """Record what new columns were made from, so that they are served with just that."""
    follows: dict[str, tuple[int, ...]] = {}
    inputs = dict(hashes)
    for entry in (base.columns[name] for name in hashes if name in base.columns):
        inputs = (entry.inputs or {}) | inputs
        follows |= {entry.draw: tuple(variants)} if entry.draw else {}
        follows |= {d: of if len(of) == 1 else tuple(variants) for d, of in entry.follows.items()}
    for entry in added.columns.values():
        entry.inputs = {n: h for n, h in inputs.items() if n != LABEL and n not in added.columns}
        entry.follows = follows
        if follows and len(variants) > 1:
            entry.draw = min(draw for draw, of in follows.items() if len(of) > 1)
        while len(variants) == 1 and entry.draw in follows:  # views, in the place of their input
            entry.draw += "+"


def note_buckets(added: SplitEntry, base: SplitEntry, made: Mapping[str, MadeInBuckets]) -> None:
    for name in added.columns.keys() & made.keys():
        entry, how = added.columns[name], made[name]
        sizes = [math.prod(each) for each in how.shapes or () if each is not None]
        fits = entry.holds.kind == "array" and entry.holds.shape == (max(sizes, default=0),)
        if how.sides_of not in base.columns or not (
            how.shapes is None or (fits and len(how.shapes) == len(how.buckets))
        ):
            raise InvalidInput(f"{name}'s rows are not those of its buckets")
        identity = base.columns[how.sides_of].identity
        entry.in_buckets = how.model_copy(update={"sides_identity": identity})


def carry_added_columns(store: Store, name: str, before: Version) -> None:
    """Give a version that was imported again the columns that were added to the one before it."""
    versions = store.versions(name)
    try:
        old, new = (store.folder(name, version) for version in (before, versions[-1]))
    except DatasetUnavailable:  # which the import was to mend
        return
    if before.fingerprint != new.manifest.fingerprint or not (old.is_ready and new.is_ready):
        return
    with store.workspace() as scratch:
        writer, added = DatasetWriter(scratch / "built"), dict[str, SplitEntry]()
        for split, theirs in old.manifest.splits.items():
            ours = dict(new.manifest.splits[split].columns)
            carried = {}
            for column, entry in theirs.columns.items():  # each comes after its inputs
                if entry.inputs is not None and column not in ours and is_current(entry, ours):
                    ours[column] = carried[column] = _borrowed(old, entry, writer)
            added |= {split: SplitEntry(count=theirs.count, columns=carried)} if carried else {}
        if added:
            store.append(name, versions, writer.folder, derive(new, writer, added=added))


def is_current(entry: ColumnEntry, beside: Mapping[str, ColumnEntry]) -> bool:
    """Whether those of its inputs that are among these columns are as they were."""
    inputs = (entry.inputs or {}).items()
    return all(beside[name].identity == digest for name, digest in inputs if name in beside)


def _borrowed(base: VersionFolder, entry: ColumnEntry, writer: DatasetWriter) -> ColumnEntry:
    files = {}
    for role, file in entry.files.items():
        if base.is_held(file):
            copy = GrowingArray(writer.folder / file.path, file.dtype)
            copy.append(base.arrays[HELD + file.path])
            files[role], writer.sums[file.path] = copy.finish(), copy.sums.result()
            continue
        path = f"../{base.place_of(file).parent.name}/{base.place_of(file).name}"
        files[role] = file.model_copy(update={"path": path})
        if file.path in base.arrays:
            writer.sums[path] = base.arrays[file.path]
    return entry.model_copy(update={"files": files})
