"""The output of StyleGAN's and EDM's dataset tool: numbered folders, and labels in dataset.json."""

import re
from collections.abc import Iterator
from typing import Any

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.text import read_json
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.store.writer import MAX_CLASSES

EXPECTS = "an EDM or StyleGAN archive: 00000/img00000000.png and dataset.json"
RANK = 20

_NUMBERED = re.compile(r"(.*/)?\d{5}/img\d{8}\.\w+")


def read(tree: FileTree) -> Contents | None:
    if not tree.images:
        return None
    numbered = all(map(_NUMBERED.fullmatch, tree.images))
    path = tree.optional_path(r"dataset\.json")
    notes = read_json(path) if path else {}
    has_labels = isinstance(notes, dict) and "labels" in notes
    entries = notes["labels"] if has_labels else None
    names_only = isinstance(entries, list) and all(isinstance(each, str) for each in entries)
    if not numbered and (names_only or not has_labels):  # some other tool's dataset.json
        return None
    if path and not has_labels:
        raise InvalidInput("dataset.json has no 'labels': give a list of [path, label], or null")
    labels = None if entries is None or tree.flags.unlabelled else _labels(entries, tree)
    tree.used.update(tree.images)

    def images() -> Iterator[Encoded]:
        for file in tree.images:
            label = labels[file] if labels else -1
            yield Encoded(tree.split_of(file, "train"), file, label, tree.location(file))

    return Contents("EDM or StyleGAN", images=images, count=len(tree.images))


def _labels(entries: Any, tree: FileTree) -> dict[str, int]:
    folder = tree.find_companions(r"dataset\.json")[0][: -len("dataset.json")]
    labels: dict[str, int] = {}
    for entry in entries if isinstance(entries, list) else [entries]:
        match entry:
            case [str(file), int(label) | float(label)] if (
                0 <= label < MAX_CLASSES and not label % 1
            ):
                if labels.setdefault(folder + file.replace("\\", "/"), int(label)) != label:
                    raise InvalidInput(f"dataset.json gives {file} two labels")
            case _:
                raise InvalidInput(f"dataset.json has {entry!r:.80} where [path, class id] is due")
    if unlabelled := set(tree.images) - labels.keys():
        raise InvalidInput(
            f"dataset.json has no label for {min(unlabelled)}: add one, or {TAKE_THE_IMAGES_ALONE}"
        )
    if not tree.chosen and (absent := labels.keys() - set(tree.images)):
        raise InvalidInput(f"dataset.json lists {min(absent)}, which is missing: fetch it again")
    return labels
