"""CelebA's aligned faces, with the list that puts each in a split, and that of their attributes."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from batchwell._core.arrays import NDArray
from batchwell._core.schema import PATH
from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.attributes import ATTRIBUTES
from batchwell_service.ingest.source.classes import as_id
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.headings import says_id, says_split
from batchwell_service.ingest.source.split_names import split_named
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.source.unused_files import excluding, first_few
from batchwell_service.ingest.tables.formats import read_table
from batchwell_service.ingest.tables.index import ImageIndex, stem_of, unless_excluded
from batchwell_service.ingest.tables.roles.bits import bits_in
from batchwell_service.ingest.tables.roles.key import find_key
from batchwell_service.ingest.tables.values import path_of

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
    splits = _read_partition(path := tree.path(lists[-1]), index := ImageIndex(aligned))
    unlisted = sorted(files[stem] for stem in files.keys() - splits.keys())
    absent = [] if tree.chosen else sorted(splits.keys() - files.keys())
    absent = unless_excluded(absent, tree.flags.exclude)
    notes = [
        f"{path.name} {verb} {len(names):,} image(s){which}, such as {first_few(names)}"
        for verb, names, which in (("omits", unlisted, ""), ("lists", absent, " that are missing"))
        if names
    ]
    names, attributes = list[str](), None
    if listed := tree.find_companions(r"list_attr_celeba\.(txt|csv)"):
        tree.used.update(listed)
        names, attributes = _read_attributes(tree, listed[-1], index)
        if bare := sorted(files[stem] for stem in files.keys() & splits.keys() - attributes.keys()):
            notes.append(f"{listed[-1]} omits {len(bare):,} image(s), such as {first_few(bare)}")
        splits = {stem: split for stem, split in splits.items() if stem in attributes}
    if notes and not tree.flags.skip_bad:
        raise InvalidInput(f"{notes[0]}: add them, or leave them out with --skip-bad")
    stems = sorted(files.keys() & splits.keys(), key=lambda stem: f"{stem}.")
    taken = {files[stem]: tree.split_of(files[stem], splits[stem]) for stem in stems}

    def images() -> Iterator[Encoded]:
        for stem, (file, split) in zip(stems, taken.items(), strict=True):
            bits = {ATTRIBUTES: attributes[stem]} if attributes else {}
            yield Encoded(split, file, -1, tree.location(file), {PATH: path_of(file), **bits})

    counts = Counter((split, -1) for split in taken.values())
    return Contents(
        "CelebA",
        images=images,
        count=len(taken),
        notes=notes,
        label_counts=counts,
        place_names={ATTRIBUTES: names},
    )


def _read_attributes(
    tree: FileTree, file: str, index: ImageIndex
) -> tuple[list[str], dict[str, NDArray]]:
    """Return the attributes' names, and each image's bits. -1 means 0."""
    table = read_table(tree.path(file), index)
    key = find_key(table, index) if table.cells.num_rows else 0
    numbers = [n for n in table.numbers if n != key and not says_id(table.heading(n))]
    way_out = f"mend it, or give {excluding(file)}"
    if not (numbers and table.cells.num_rows) or (bits := bits_in(table, numbers)) is None:
        raise InvalidInput(
            f"{file} needs a line of the attributes' names, and then for each image its name and a "
            f"1 or a -1 for each: {way_out}"
        )
    rows: dict[str, NDArray] = {}
    for name, row in zip(table.text(key).to_pylist(), bits, strict=True):
        if rows.setdefault(stem_of(name).lower(), row).tobytes() != row.tobytes():
            raise InvalidInput(f"{file} has two lines for {name:.80} that differ: {way_out}")
    return list(map(table.heading, numbers)), rows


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
