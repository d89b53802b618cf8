"""A version that is made from another, and uses its files where it has the same columns."""

from collections.abc import Collection, Sequence

from batchwell._core.schema import IMAGE, LABEL
from batchwell_service.store.fingerprint import fingerprint_of
from batchwell_service.store.folder import HELD, VersionFolder
from batchwell_service.store.growing import GrowingArray
from batchwell_service.store.manifest import FORMAT_VERSION, ColumnEntry, Manifest, SplitEntry
from batchwell_service.store.writer import DatasetWriter


def derive(
    base: VersionFolder,
    writer: DatasetWriter,
    without: Collection[str] = (),
    notes: Sequence[str] = (),
) -> Manifest:
    """Finish a version that has the writer's columns, in place of the base's or beside them."""
    before, added = base.require_ready().manifest, writer.finish_columns()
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
