"""The output of StyleGAN's and EDM's dataset tool: numbered folders, and labels in dataset.json."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from typing import Any

from batchwell._core.schema import PATH
from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.text import read_json
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.split_names import split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of, folders_above
from batchwell_service.ingest.tables.values import path_of
from batchwell_service.store.columns.classes import MAX_CLASSES

EXPECTS = "an EDM or StyleGAN archive: 00000/img00000000.png and dataset.json"
RANK = 20

_NUMBERED = re.compile(r"(.*/|)\d{5}/img\d{8}\.\w+")


def read(tree: FileTree) -> Contents | None:
    if not tree.images:
        return None
    numbered = all(map(_NUMBERED.fullmatch, tree.images))
    listings = {folder_of(file): file for file in tree.find_companions(r"dataset\.json")}
    if not (numbered or listings):
        return None
    listed = defaultdict(list)  # the images under each listing's folder
    for file in tree.images:
        listed[next(filter(listings.__contains__, folders_above(file)), None)].append(file)
    labels = dict.fromkeys(listed.pop(None, []) if numbered else [], -1)
    for folder, listing in listings.items():
        if files := listed[folder]:
            fields = read_json(tree.path(listing))
            has_labels = isinstance(fields, dict) and "labels" in fields
            entries = fields["labels"] if has_labels else None
            names_only = isinstance(entries, list) and all(isinstance(e, str) for e in entries)
            if not numbered and (names_only or not has_labels):  # some other tool's dataset.json
                return None
            if not has_labels:
                raise InvalidInput(
                    f"{listing} has no 'labels': give a list of [path, label], or null"
                )
            unlabelled = entries is None or tree.flags.unlabelled
            labels |= (
                dict.fromkeys(files, -1) if unlabelled else _labels(entries, tree, listing, files)
            )
            tree.used.add(listing)
    if not labels:
        return None
    tree.used.update(labels)
    splits = _splits(tree, [file for file in tree.images if file in labels], listings)

    def images() -> Iterator[Encoded]:
        for file, split in splits.items():
            yield Encoded(split, file, labels[file], tree.location(file), {PATH: path_of(file)})

    counts = Counter((split, labels[file]) for file, split in splits.items())
    return Contents("EDM or StyleGAN", images=images, count=len(splits), label_counts=counts)


def _splits(tree: FileTree, files: list[str], listings: Container[str]) -> dict[str, str]:
    """The tool writes an archive for each split, and only the archive's name says which."""
    splits, archives = {}, dict[str, str]()
    for file in files:
        named = _NUMBERED.fullmatch(file)
        archive = named[1] if named else next(filter(listings.__contains__, folders_above(file)))
        split = splits[file] = tree.split_of(file, split_of_path(archive))
        if archives.setdefault(split, archive) != archive and not tree.flags.gives_splits:
            raise InvalidInput(
                f"{archives[split] or './'} and {archive} would both be {split}: say which is "
                "which with --split NAME=SUBPATH"
            )
    return splits


def _labels(entries: Any, tree: FileTree, listing: str, files: list[str]) -> dict[str, int]:
    folder, labels = folder_of(listing), dict[str, int]()
    for entry in entries if isinstance(entries, list) else [entries]:
        match entry:
            case [str(file), int(label) | float(label)] if (
                0 <= label < MAX_CLASSES and not label % 1
            ):
                if labels.setdefault(folder + file.replace("\\", "/"), int(label)) != label:
                    raise InvalidInput(f"{listing} gives {file} two labels")
            case _:
                raise InvalidInput(f"{listing} has {entry!r:.80} where [path, class id] is due")
    if unlabelled := set(files) - labels.keys():
        raise InvalidInput(
            f"{listing} has no label for {min(unlabelled)}: add one, or {TAKE_THE_IMAGES_ALONE}"
        )
    if not tree.chosen and (absent := labels.keys() - set(files)):
        raise InvalidInput(f"{listing} lists {min(absent)}, which is missing: fetch it again")
    return {file: labels[file] for file in files}
