"""Doubts about folders that stand where classes do, but may be something else."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import combinations

from batchwell._core.schema import DEFAULT_COLUMNS, SEGMENTATION, column_name
from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.classes import are_sentences
from batchwell_service.ingest.source.flags import ColumnFlag
from batchwell_service.ingest.source.folders import Folder
from batchwell_service.ingest.source.split_names import split_named, split_within, words_of
from batchwell_service.ingest.source.tree import FileTree, name_of
from batchwell_service.ingest.source.unused_files import excluding, first_few

_SHARD = re.compile(r"(.*(shard|part|batch|chunk|images?|train|fold)[-_ ]?\d+|\d+000)", re.I)
_KIND_OF_FILE = re.compile(
    r"(jpe?g|png)?(images|imgs)|(.*\s)?(masks|labels|annotations|trimaps|segmentations)"
    r"|segmentation( class| object)?|seg|gt( fine| coarse)?|ground ?truths?|jpeg images"
).fullmatch
# With the same file names in each, these are two sides of one sample.
_SIDES = {
    "source", "target", "src", "tgt", "input", "output", "original", "edited", "before", "after",
    "lr", "hr", "low", "high", "noisy", "clean", "blur", "sharp", "hazy", "left", "right", "rgb",
    "depth", "conditioning", "control", "edges", "sketch", "image", "img", "mask", "label",
}  # fmt: skip
_MOST_SIDES = 4


def check_class_folders(tree: FileTree, folders: Sequence[Folder]) -> list[str]:
    """Raise any doubt that `--class-depth` has not settled, and return the notes."""
    names = sorted({folder.class_name for folder in folders} - {""})
    if not names or tree.flags.class_depth is not None:
        return []
    if doubt := _other_reading(names, folders):
        raise InvalidInput(
            f"the folders {first_few(names)} look like {doubt}. If they are classes, give "
            "--class-depth 1"
        )
    numbers = {name: label for label, name in enumerate(names) if re.fullmatch(r"[0-9]+", name)}
    moved = [name for name, label in numbers.items() if int(name) != label]
    if not moved or 2 * len(numbers) < len(names):
        return []
    return [
        f"numbered classes are sorted as text, as ImageFolder does, so {moved[0]} has the label "
        f"{numbers[moved[0]]}. A table given with --labels keeps the numbers"
    ]


def _other_reading(names: Sequence[str], folders: Sequence[Folder]) -> str | None:
    shards = sum(bool(_SHARD.fullmatch(name)) for name in names)
    if shards >= max(len(names) - 1, 2 * len(names) / 3, 1):
        return "shard numbers: --class-depth 0 gives no labels"
    if 3 * sum(bool(split_within(name)) + bool(split_named(name)) for name in names) > len(names):
        return "splits: give --split NAME=SUBPATH for each"
    if kinds := [name for name in names if _KIND_OF_FILE(" ".join(words_of(name)))]:
        name = max(reversed(kinds), key=lambda name: not name.lower().endswith(("images", "imgs")))
        flag = ColumnFlag(SEGMENTATION, name, "mask")
        return f"kinds of file, as images and masks are: {_pairing_or_leaving_out(flag)}"
    if _are_paired(names, folders):
        flag = ColumnFlag(column_name(names[-1].lower(), DEFAULT_COLUMNS), names[-1], "image")
        return f"the halves of pairs, with the same file names: {_pairing_or_leaving_out(flag)}"
    if are_sentences(names):
        return "captions: --class-depth 0 gives no labels"
    if all(len(name) <= 2 for name in names) and all(map(_is_index_letter, folders)):
        return (
            "first letters: --class-depth 2 takes the folders in them, and --class-depth 0 gives "
            "no labels"
        )
    return None


def _pairing_or_leaving_out(flag: ColumnFlag) -> str:
    return (
        f"make a column of each but one, as with {flag}, or leave out the unwanted ones, as with "
        f"{excluding(flag.subpath)}, and give --class-depth 0"
    )


def _is_index_letter(folder: Folder) -> bool:
    """As in a/abbey/, or in 0/0123456789abcdef.jpg."""
    pattern = rf"(^|/)({re.escape(folder.class_name)})/\2([^/]*/|[0-9a-f]{{14}})"
    return not folder.class_name or re.search(pattern, folder.files[0], re.I) is not None


def _are_paired(names: Sequence[str], folders: Sequence[Folder]) -> bool:
    # CycleGAN's trainA and trainB are published as two classes.
    if len(names) > _MOST_SIDES or folders[0].class_name not in folders[0].files[0].split("/"):
        return False
    stems = defaultdict[str, set[str]](set)
    for folder in folders:
        stems[folder.class_name].update(name_of(file).rpartition(".")[0] for file in folder.files)
    return any(
        len(shared := stems[a] & stems[b]) >= 0.9 * max(len(stems[a]), len(stems[b]))
        and (_name_sides(a, b) or not _are_counted(shared))
        for a, b in combinations(names, 2)
    )


def _name_sides(*names: str) -> bool:
    return all(re.search(r"(^|_)[AB]$", name) or _SIDES & {*words_of(name)} for name in names)


def _are_counted(stems: Collection[str]) -> bool:
    """Classes of equal size may each number their files, so that the names mean nothing."""
    numbers = {int(found[-1]) for stem in stems if (found := re.findall(r"\d{1,18}", stem))}
    return len(stems) < 3 or (len(numbers) == len(stems) and max(numbers) <= len(stems))
