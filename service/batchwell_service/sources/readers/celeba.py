"""CelebA's aligned faces, with the list that puts each in a split. Attributes are not read."""

from collections.abc import Iterator
from pathlib import Path

from batchwell.errors import InvalidInput
from batchwell_service.sources.contents import Contents, Encoded
from batchwell_service.sources.source import Source, is_image
from batchwell_service.sources.text import read_rows

EXPECTS = "CelebA: img_align_celeba/ with list_eval_partition.txt or .csv"
RANK = 20

_SPLITS = {"0": "train", "1": "val", "2": "test"}


def read(source: Source) -> Contents | None:
    lists = source.find(r"list_eval_partition\.(txt|csv)")
    if not lists or not source.images:
        return None
    aligned = [file for file in source.images if "img_align_celeba/" in file] or source.images
    files = {file.rpartition("/")[2].lower(): file for file in aligned}
    splits = _read_partition(path := source.path(lists[-1]))
    if unlisted := files.keys() - splits.keys():
        raise InvalidInput(f"{path.name} does not list {files[min(unlisted)]}")
    folder = aligned[0][: aligned[0].rfind("/") + 1]

    def images() -> Iterator[Encoded]:
        for name in sorted(splits):  # one that is listed but absent is a bad file
            file = files.get(name, folder + name)
            yield Encoded(splits[name], file, -1, source.location(file) if name in files else "")

    return Contents("CelebA", images=images, count=len(splits))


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
        if splits.setdefault(name, _SPLITS[rest[0]]) != _SPLITS[rest[0]]:
            raise InvalidInput(f"{path.name}, line {line} puts {name} in a second split")
    if not splits:
        raise InvalidInput(f"{path.name} has no line of an image's name, a comma, and 0, 1 or 2")
    return splits
