"""CelebA's aligned faces, with the list that puts each in a split. Attributes are not read."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.classes import as_id
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.headings import says_split
from batchwell_service.ingest.source.split_names import split_named
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables.formats import read_table
from batchwell_service.ingest.tables.index import ImageIndex, stem_of
from batchwell_service.ingest.tables.roles import find_key

EXPECTS = "CelebA: img_align_celeba/ with list_eval_partition.txt or .csv"
RANK = 20

_SPLITS = dict[int | None, str](enumerate(("train", "val", "test")))


def read(tree: FileTree) -> Contents | None:
    lists = tree.find_companions(r"list_eval_partition\.(txt|csv)")
    if not lists or not tree.images:
        return None
    aligned = [file for file in tree.images if "img_align_celeba/" in file] or tree.images
    # By stem, since the list says .jpg of the PNG copies too.
    files = {stem_of(file).lower(): file for file in aligned}
    tree.used.update(lists, files.values())
    splits = _read_partition(path := tree.path(lists[-1]), ImageIndex(aligned))
    unlisted = sorted(files[stem] for stem in files.keys() - splits.keys())
    absent = [] if tree.chosen or tree.flags.exclude else sorted(splits.keys() - files.keys())
    notes = [
        f"{path.name} {verb} {len(names):,} image(s){which}, such as {first_few(names)}"
        for verb, names, which in (("omits", unlisted, ""), ("lists", absent, " that are missing"))
        if names
    ]
    if notes and not tree.flags.skip_bad:
        raise InvalidInput(f"{notes[0]}: add them, or leave them out with --skip-bad")
    stems = sorted(files.keys() & splits.keys(), key=lambda stem: f"{stem}.")
    taken = {files[stem]: tree.split_of(files[stem], splits[stem]) for stem in stems}

    def images() -> Iterator[Encoded]:
        return (Encoded(split, file, -1, tree.location(file)) for file, split in taken.items())

    counts = Counter((split, -1) for split in taken.values())
    return Contents("CelebA", images=images, count=len(taken), notes=notes, label_counts=counts)


def _read_partition(path: Path, index: ImageIndex) -> dict[str, str]:
    """The splits are under their heading, or else next to the names."""
    table = read_table(path, index)
    if not table.cells.num_rows or table.cells.num_columns < 2:
        raise InvalidInput(f"{path.name} has no line of an image's name, a comma, and 0, 1 or 2")
    key = find_key(table, index)
    others = [number for number in table.numbers if number != key]
    column = min(others, key=lambda n: (not says_split(table.heading(n)), n < key, abs(n - key)))
    splits: dict[str, str] = {}
    for name, cell in zip(*(table.text(n).to_pylist() for n in (key, column)), strict=True):
        if not (split := _SPLITS.get(as_id(cell)) or split_named(cell)):
            raise InvalidInput(f"{path.name} has {cell!r:.40} for {name:.80}: give 0, 1 or 2")
        if splits.setdefault(stem_of(name).lower(), split) != split:
            raise InvalidInput(f"{path.name} puts {name} in two splits: remove one of its lines")
    return splits
