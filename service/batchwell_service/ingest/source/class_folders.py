"""Doubts about folders that stand where classes do, but may be something else."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations

from batchwell._core.schema import DEFAULT_COLUMNS, SEGMENTATION, column_name
from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.classes import are_sentences, composed
from batchwell_service.ingest.source.flags import ColumnFlag
from batchwell_service.ingest.source.folders import Folder
from batchwell_service.ingest.source.split_names import split_named, split_within, words_of
from batchwell_service.ingest.source.tree import FileTree, folder_of, stem_of
from batchwell_service.ingest.source.unused_files import MASK_ENDING, excluding, first_few

_SHARD = re.compile(r"(.*(shard|part|batch|chunk|images?|train|fold)[-_ ]?\d+|\d+000)", re.I)
_OF_IMAGES = re.compile(r"(jpe?g ?|png)?(images|imgs)").fullmatch
_OF_MASKS = re.compile(
    r"(.*\s)?(masks|labels|annotations|trimaps|segmentations)"
    r"|segmentation( class| object)?|seg|gt( fine| coarse)?|ground ?truths?"
).fullmatch
_MASK_OR_CLASS = {"mask", "label", "annotation"}
_COPY = re.compile(r"(.+?)( ?\(\d+\)|[-_ ]+copy( ?\d+)?)", re.IGNORECASE).fullmatch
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
    _check_no_masks_within(folders)
    if not names or tree.flags.class_depth is not None:
        return []
    if not (tree.flags.rename_class or tree.flags.distinct_classes or tree.flags.classes_from):
        _check_lone_folders(folders)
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


def _check_no_masks_within(folders: Sequence[Folder]) -> None:
    """Catch cat/masks/1.png beside cat/1.png, which no number of levels makes a class."""
    by_kind = defaultdict[tuple[str, str], list[Folder]](list)
    for folder in folders:
        by_kind[folder.class_name, _mask_part(folder)].append(folder)
    for (name, part), masks in by_kind.items():
        if part and _stems(masks) & _stems(by_kind.get((name, ""), ())):
            raise InvalidInput(
                f"{masks[0].files[0]} looks like a mask, and would be a sample of its own: give "
                f"{ColumnFlag(SEGMENTATION, part, 'mask')}, or {excluding(part)}"
            )


def _mask_part(folder: Folder) -> str:
    """Return the innermost part of a folder's path that says masks."""
    parts = reversed(folder_of(folder.files[0]).split("/")[-3:])
    return next((p for p in parts if _OF_MASKS(_spaced(p)) or p.lower() in _MASK_OR_CLASS), "")


def _check_lone_folders(folders: Sequence[Folder]) -> None:
    classes = defaultdict[str | None, set[str]](set)
    for folder in folders:
        classes[folder.split].add(composed(folder.class_name))
    train = classes.pop("train", set())
    for split, (name, *others) in classes.items():
        if name and not others and name not in train and len(train) > 1:
            raise InvalidInput(
                f"{name} is the only folder of {split}, and no class of train: give --unlabelled "
                f"{split}. If it is a class, give --rename-class OLD=NEW or --distinct-classes"
            )


def _other_reading(names: Sequence[str], folders: Sequence[Folder]) -> str | None:
    shards = sum(bool(_SHARD.fullmatch(name)) for name in names)
    if shards >= max(len(names) - 1, 2 * len(names) / 3, 1):
        return "shard numbers: --class-depth 0 gives no labels"
    if _are_splits(names, folders):
        return "splits: give --split NAME=SUBPATH for each"
    for copy in filter(None, map(_COPY, names)):
        if copy[1] in names:
            return f"classes and a copy of {copy[1]}: give {excluding(copy[0])}"
    masks = [_mask_part(each) for each in folders if _OF_MASKS(_spaced(each.class_name))]
    if masks or any(_OF_IMAGES(_spaced(name)) for name in names):
        rest = [name for name in names if not _OF_IMAGES(_spaced(name))] or names
        flag = ColumnFlag(SEGMENTATION, next(filter(None, masks), rest[-1]), "mask")
        return f"kinds of file, as images and masks are: {_pairing_or_leaving_out(flag)}"
    if half := _second_half(names, folders):
        flag = ColumnFlag(column_name(half.lower(), DEFAULT_COLUMNS), half, "image")
        if half.lower() in _MASK_OR_CLASS:
            flag = ColumnFlag(SEGMENTATION, half, "mask")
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
        f"{excluding(flag.subpath)}, and give --class-depth 0 unless a table has the labels"
    )


def _are_splits(names: Sequence[str], folders: Sequence[Folder]) -> bool:
    """A `train` of images is a class beside bus and car, and a split beside query and gallery."""
    marked = [name for name in names if split_within(name) or name.lower() in ("query", "gallery")]
    if len(names) > 2 and [name.lower() for name in marked] == ["train"]:
        own = (folder_of(each.files[0]) for each in folders if each.class_name in marked)
        if all(f"/{path.lower()}".endswith("/train/") for path in own):
            return False
    return 3 * sum(bool(split_within(n)) + bool(split_named(n)) for n in marked) > len(names)


def _is_index_letter(folder: Folder) -> bool:
    """As in a/abbey/, or in 0/0123456789abcdef.jpg."""
    pattern = rf"(^|/)({re.escape(folder.class_name)})/\2([^/]*/|[0-9a-f]{{14}})"
    return not folder.class_name or re.search(pattern, folder.files[0], re.I) is not None


def _second_half(names: Sequence[str], folders: Sequence[Folder]) -> str | None:
    # CycleGAN's trainA and trainB are published as two classes.
    if len(names) > _MOST_SIDES or folders[0].class_name not in folders[0].files[0].split("/"):
        return None
    stems = {name: _stems(each for each in folders if each.class_name == name) for name in names}
    for a, b in combinations(sorted(names, key=lambda name: name.lower() in _MASK_OR_CLASS), 2):
        share = len(shared := stems[a] & stems[b]) / max(len(stems[a]), len(stems[b]))
        if share >= 0.5 and b.lower() in _MASK_OR_CLASS and "mask" not in a.lower():
            return b
        if share >= 0.9 and (_name_sides(a, b) or not _are_counted(shared)):
            return b
    return None


def _stems(folders: Iterable[Folder]) -> set[str]:
    """They lack the ending of a mask's name."""
    return {stem_of(MASK_ENDING.sub("", file)) for folder in folders for file in folder.files}


def _spaced(name: str) -> str:
    return " ".join(words_of(name))


def _name_sides(*names: str) -> bool:
    """As lr and hr do, or rain and norain."""
    short, long = sorted((name.lower() for name in names), key=len)
    if re.sub(r"^(non?|de|un)[-_ ]?|[-_ ]?free$", "", long) == short != long:
        return True
    return all(re.search(r"(^|_)[AB]$", name) or _SIDES & {*words_of(name)} for name in names)


def _are_counted(stems: Collection[str]) -> bool:
    """Classes of equal size may each number their files, so that the names mean nothing."""
    numbers = {int(found[-1]) for stem in stems if (found := re.findall(r"\d{1,18}", stem))}
    return len(stems) < 3 or (len(numbers) == len(stems) and max(numbers) <= len(stems))
