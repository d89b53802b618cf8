"""CelebA's aligned faces, with the list that puts each in a split. Attributes are not read."""

from collections.abc import Iterator
from pathlib import Path

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.text import read_rows
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.tree import FileTree, folder_of, is_image
from batchwell_service.ingest.tables.index import stem_of

EXPECTS = "CelebA: img_align_celeba/ with list_eval_partition.txt or .csv"
RANK = 20

_SPLITS = {"0": "train", "1": "val", "2": "test"}


def read(tree: FileTree) -> Contents | None:
    lists = tree.find_companions(r"list_eval_partition\.(txt|csv)")
    if not lists or not tree.images:
        return None
    aligned = [file for file in tree.images if "img_align_celeba/" in file] or tree.images
    # By stem, since the list says .jpg of the PNG copies too.
    files = {stem_of(file).lower(): file for file in aligned}
    tree.used.update(lists, files.values())
    splits = _read_partition(path := tree.path(lists[-1]))
    if unlisted := files.keys() - splits.keys():
        raise InvalidInput(
            f"{path.name} does not list {files[min(unlisted)]}: add it, or give --layout "
            "image-folders"
        )
    folder, suffix = folder_of(aligned[0]), aligned[0].rpartition(".")[2]

    def images() -> Iterator[Encoded]:
        for stem in listed:  # one that is listed but absent is a bad file
            file = files.get(stem, f"{folder}{stem}.{suffix}")
            location = tree.location(file) if stem in files else ""
            yield Encoded(tree.split_of(file, splits[stem]), file, -1, location)

    listed = sorted(files if tree.chosen else splits, key=lambda stem: f"{stem}.")
    return Contents("CelebA", images=images, count=len(listed))


def _read_partition(path: Path) -> dict[str, str]:
    splits: dict[str, str] = {}
    for line, cells in read_rows(path):
        words = " ".join(cells).lower().split()
        if not splits and not any(map(is_image, words)):
            continue  # a title or a header
        name, *rest = sorted(words, key=is_image, reverse=True)
        if not is_image(name) or len(rest) != 1 or rest[0] not in _SPLITS:
            raise InvalidInput(
                f"{path.name}, line {line} is {' '.join(words)!r:.80}: "
                "give an image's name, and 0, 1 or 2"
            )
        if splits.setdefault(stem_of(name), _SPLITS[rest[0]]) != _SPLITS[rest[0]]:
            raise InvalidInput(f"{path.name}, line {line} puts {name} in a second split")
    if not splits:
        raise InvalidInput(f"{path.name} has no line of an image's name, a comma, and 0, 1 or 2")
    return splits
