"""What Hugging Face's `save_to_disk` writes: for each split, Arrow files and their `state.json`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.faults import check_unpacked, expecting_whole
from batchwell_service.ingest.files.text import read_json
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.split_names import as_split, natural_order, split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of, name_of
from batchwell_service.ingest.tables.arrow_images import Table, read_columns

EXPECTS = "a folder from Hugging Face's save_to_disk: train/data-00000-of-00001.arrow ..."
RANK = 30

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read(tree: FileTree) -> Contents | None:
    # `datasets` leaves the results of `map` and `shuffle` beside the data, as cache-*.arrow.
    files = sorted(tree.find_data(r"(?!cache-).*\.arrow"), key=natural_order)
    if not files:
        return None
    folders = dict.fromkeys(map(folder_of, files))
    notes = tree.find_companions(r"(state|dataset_info|dataset_dict)\.json")
    tree.used.update(notes)
    for listing in (file for file in notes if name_of(file) == "dataset_dict.json"):
        for split in () if tree.chosen else _entry(tree, listing, "splits") or ():
            if f"{folder_of(listing)}{split}/" not in folders:
                raise InvalidInput(
                    f"{listing} lists the split {split!s:.80}, which is missing: add it, or take "
                    "the rest with --split NAME=SUBPATH"
                )
    splits = {}
    for folder in folders:
        shards, saved = [file for file in files if folder_of(file) == folder], None
        if (state := f"{folder}state.json") in notes:
            shards, saved = _listed(tree, state, shards), _entry(tree, state, "_split")
        parent = folder_of(folder[:-1])
        named = as_split(name_of(folder[:-1])) if f"{parent}dataset_dict.json" in notes else None
        for file in shards:
            splits[file] = named or split_of_path(f"{saved}/{file}")
    return read_columns(tree, "Arrow", splits, _opened)


def _entry(tree: FileTree, file: str, key: str) -> Any:
    fields = read_json(tree.path(file))
    return fields.get(key) if isinstance(fields, dict) else None


def _listed(tree: FileTree, state: str, present: list[str]) -> list[str]:
    try:
        listed = [
            folder_of(state) + each["filename"] for each in _entry(tree, state, "_data_files")
        ]
    except (TypeError, KeyError):
        raise InvalidInput(f"{state} has no list of _data_files: save the dataset again") from None
    if (missing := set(listed) - set(present)) and not tree.chosen:
        raise InvalidInput(
            f"{min(missing):.200} is missing: add it, or take the rest with --split NAME=SUBPATH"
        )
    return [file for file in listed if file not in missing]


@contextmanager
def _opened(path: Path) -> Iterator[Table]:
    import pyarrow
    import pyarrow.ipc

    def batches(columns: list[str]) -> Iterator[Any]:
        nbytes = 0
        for batch in stored_batches():
            check_unpacked(path, nbytes := nbytes + batch.nbytes)
            batch.validate(full=True)
            yield from (batch.slice(start, 64) for start in range(0, batch.num_rows, 64))

    def stored_batches() -> Iterator[Any]:
        if is_stream:
            mapped.seek(0)
            yield from pyarrow.ipc.open_stream(mapped)
        else:
            yield from map(reader.get_batch, range(reader.num_record_batches))

    errors = pyarrow.ArrowException, OSError
    whole = expecting_whole(path.name, "Arrow file", *errors, way_out="save it again")
    with whole, pyarrow.memory_map(str(path)) as mapped:
        is_stream = mapped.read_at(6, 0) != b"ARROW1"  # `datasets` writes streams
        # A stream that is cut between two batches would pass for a shorter one.
        if is_stream and mapped.read_at(8, max(mapped.size() - 8, 0)) != _END_OF_STREAM:
            raise OSError("it lacks the mark that ends a stream")
        reader = (pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file)(mapped)
        yield Table(reader.schema, batches)
