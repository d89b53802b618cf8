"""LSUN's LMDB databases, one for each category and split, whose values are image files."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.extras import import_extra
from batchwell_service.ingest.source.classes import sorted_names
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.split_names import split_named, split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of

EXPECTS = "LSUN's CATEGORY_SPLIT_lmdb/data.mdb, or another LMDB of image files"
RANK = 20


def read(tree: FileTree) -> Contents | None:
    if not (files := tree.find_data(r"data\.mdb")):
        return None
    tree.used.update(files, tree.find(r"lock\.mdb"))
    places = {file: _category_and_split(tree, file) for file in files}
    categories = {category for category, _ in places.values() if category}
    ids, class_names = sorted_names(categories if len(categories) > 1 else ())
    counts = Counter[tuple[str, int]]()
    for file, (category, split) in places.items():
        with _transaction(tree.path(file)) as transaction:
            counts[split, ids.get(category, -1)] += transaction.stat()["entries"]

    def images() -> Iterator[Encoded]:
        for file, (category, split) in places.items():
            with _transaction(tree.path(file)) as transaction:
                for key, value in transaction.cursor():
                    name = f"{key.decode(errors='replace')} in {file}"
                    yield Encoded(split, name, ids.get(category, -1), value)

    return Contents(
        "LMDB", images=images, count=counts.total(), class_names=class_names, label_counts=counts
    )


def _category_and_split(tree: FileTree, file: str) -> tuple[str, str]:
    folder = Path(folder_of(file)).name or tree.path(file).resolve().parent.name
    category, _, last = (stem := re.sub(r"[-_.]lmdb$", "", folder)).rpartition("_")
    if split := split_named(last):
        return category, tree.split_of(file, split)
    return stem, tree.split_of(file, split_of_path(file))


@contextmanager
def _transaction(path: Path) -> Iterator[Any]:
    lmdb = import_extra("lmdb", "lmdb", "reading an LMDB database")
    try:
        with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as database:
            # The file is mapped, so reading past a cut would kill the process.
            needed = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
            if path.stat().st_size < needed:
                raise lmdb.Error("it is cut short")
            with database.begin() as transaction:
                yield transaction
    except lmdb.Error as error:
        cause = str(error).removeprefix(f"{path}: ")
        raise InvalidInput(
            f"{path.parent.name}/{path.name} is not a whole LMDB database ({cause}): fetch it again"
        ) from None
