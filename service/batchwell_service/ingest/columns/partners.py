"""Takes the images' partners out of a tree before a layout reads it, and adds them to its rows."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

from batchwell._core.schema import DEFAULT_COLUMNS, column_name
from batchwell.errors import InvalidInput
from batchwell_service.ingest.columns import captions, folders, voc
from batchwell_service.ingest.columns.found import Found, Values
from batchwell_service.ingest.source.contents import Contents, Encoded, Partner
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.source.unused_files import first_few, illustrations_of_splits


class Partners:
    """They are sought in the whole source, so `--split` need not name them."""

    def __init__(self, whole: FileTree, chosen: FileTree) -> None:
        self._notes: list[str] = []
        self._found = list(folders.flagged(whole))
        whole = _without(whole, self._taken())
        aside = voc.of_other_tasks(whole, self._notes) | illustrations_of_splits(whole)
        whole = _without(whole, aside)
        self._found += folders.usual_masks(whole, chosen.images)
        self._found += [*captions.sidecars(whole), *captions.coco(whole)]
        self.tree = _without(chosen, aside | self._taken())  # what is left for a layout

    def added_to(self, contents: Contents, tree: FileTree) -> Contents:
        """`tree` is the layout's, and learns which files were used."""
        if not self._found:
            return contents
        listed = contents.images if not tree.used.isdisjoint(tree.images) else None
        splits, taken = dict[str, str](), set(DEFAULT_COLUMNS)
        for image in listed() if listed else ():
            splits[image.name] = image.split
            taken.update(image.others)
        columns, lacking, notes = dict[str, Values](), set[str](), [*self._notes]
        for found in self._found:
            values = found.read(list(splits))
            lacking.update(_check_whole(tree, found, values, splits, notes))
            if values.by_image:
                if listed and found.name in taken and _only_names(found.name, values, listed()):
                    taken.remove(found.name)
                columns[name := column_name(found.name, {*taken, *columns})] = values
                tree.used.update(values.used)
                if name != found.name:
                    notes.append(f"{found.name} ({values.origin}) is stored as the column {name}")
        if not listed:
            return contents

        def images() -> Iterator[Encoded]:
            for image in listed():
                if (file := image.name) not in lacking:
                    row = {n: c.by_image[file] for n, c in columns.items() if file in c.by_image}
                    yield image._replace(others={**image.others, **row})

        if lacking:
            counts = Counter((image.split, image.label) for image in images())
            contents = replace(contents, count=counts.total(), label_counts=counts)
        paired = [f"{name}: {values.origin}" for name, values in columns.items()]
        return replace(contents, images=images, notes=[*contents.notes, *notes], paired=paired)

    def _taken(self) -> set[str]:
        return {file for found in self._found for file in found.files}


def _only_names(column: str, values: Values, images: Iterable[Encoded]) -> bool:
    """Whether a table's column has just the paths of these files, which can take its place."""
    return all(
        isinstance(partner := values.by_image.get(image.name), Partner)
        and isinstance(cell := image.others.get(column), str)
        and cell == partner.name
        for image in images
    )


def _without(tree: FileTree, files: Collection[str]) -> FileTree:
    if not files:
        return tree
    left, beside = (list(filterfalse(files.__contains__, of)) for of in (tree.files, tree.beside))
    return replace(tree, files=left, beside=beside)


def _check_whole(
    tree: FileTree, found: Found, values: Values, splits: dict[str, str], notes: list[str]
) -> Sequence[str]:
    """Return the images to leave out. A split in which none has a value just lacks the column."""
    flags, having = tree.flags, set(map(splits.__getitem__, values.by_image))
    lacking = [file for file in splits if splits[file] in having and file not in values.by_image]
    # Files without an image are to be expected if a flag takes only some of the images.
    strays = () if tree.chosen or flags.exclude or not splits else values.strays
    for names, fact in (
        (lacking, f"image(s) have no {found.name} ({values.origin})"),
        (strays, f"value(s) of {found.name} belong to no image"),
    ):
        if names:
            fact = f"{len(names):,} {fact}, such as {first_few(names)}"
            if not flags.skip_bad:
                raise InvalidInput(
                    f"{fact}: add what is missing, leave them out with --skip-bad, or do without "
                    f"the column, with {found.without}"
                )
            notes.append(f"{fact}, and were left out")
    return lacking
