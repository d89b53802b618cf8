"""Every file of a source is used, or is known to be noise, or is a doubt, or is in a note."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

from batchwell._core.schema import SEGMENTATION
from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX, without_archive_suffix
from batchwell_service.ingest.source.flags import ColumnFlag, matching
from batchwell_service.ingest.source.peeking import image_format, may_have_labels, packed_images
from batchwell_service.ingest.source.split_names import split_named, split_within
from batchwell_service.ingest.source.tree import (
    FileTree,
    folder_of,
    folders_holding,
    is_illustration,
    is_image,
    name_of,
    stem_of,
)

_NOISE = re.compile(
    r"([^.]*[-_ ])?(read_?me|licen[cs]es?)"
    r"([-_.](en|mit|bsd|gpl|apache|cc[-\w]*|data(set)?|images))?"
    r"(\.(txt|md|rst|html?|pdf|rtf|docx?))?|readme\..*\.(txt|md)"
    r"|(copying|copyright|notice|citation|changelog|authors)(\.(txt|md|rst|cff|bib))?"
    r"|(.*[-_.])?(md5|sha\d+|check)sums?([-_.].*)?|.*\.(md5|sha\d+|sfv)(\.txt)?"
    r"|.*sample[-_ ]?submission.*|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
).fullmatch
_DATA = re.compile(
    r".*\.(csv|tsv|txt|lst|jsonl?|mat|xml|xlsx?|ods|pkl|pt|np[yz]|h5|hdf5|parquet|arrow|tfrecords?)"
    r"(\.gz)?",
    re.IGNORECASE,
).fullmatch
_ARCHIVE = re.compile(f".*{ARCHIVE_SUFFIX}", re.IGNORECASE).fullmatch
_SEALED = re.compile(
    r"(.*?)(\.part\d+|\.tar)?\.(7z|rar|zst|lz4|z\d\d|(7z|zip|tar|gz)\.(\d+|a[a-z]))", re.I
).fullmatch
_OF_LABELS = re.compile(r"label|class|categor|anno|truth|target|solution|\.(mat|xlsx?|ods)$", re.I)
_OF_ROWS = re.compile(
    r"\.[ct]sv|(^|[-_])y[-_.]", re.IGNORECASE
)  # beside arrays, one for each image
_OF_SPLITS = re.compile("split|partition|setid", re.IGNORECASE)
OF_COCO_TASKS = r"(instances|person_keypoints|stuff|panoptic|image_info)_.*\.json"
MASK_ENDING = re.compile(
    r"[-_.](mask|seg(mentation)?|gt|label|anno(tation)?|trimap)s?(?=([-_]?\d+)?\.\w+$)", re.I
)
_ANY_ENDING = re.compile(r"[-_.][A-Za-z]+(?=\.\w+$)")
_AS_A_TABLE = "save it as a CSV of file,label,split and give --labels FILE"
_AS_AN_ARRAY = "put them with the images, as in y_train.npy beside x_train.npy"


def is_noise(file: str) -> bool:
    return not is_image(file) and _NOISE(name_of(file)) is not None


def first_few(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def excluding(pattern: str) -> str:
    return f"--exclude {shlex.quote(pattern)}"


def excluding_only(path: str, files: Iterable[str]) -> str:
    """Spell the flag that spares whatever has the same name further down."""
    found = matching(path, files)
    return excluding(path if found == matching(f"./{path}", found) else f"./{path}")


def illustrations_of_splits(tree: FileTree) -> set[str]:
    """Return the pictures of a dataset beside its splits, as GTSRB's Meta/ with Meta.csv."""
    siblings = defaultdict(list)
    for folder in () if tree.flags.gives_splits else folders_holding(tree.images) - {""}:
        siblings[folder_of(folder[:-1])].append(folder)
    starts: list[str] = []
    for parent, folders in siblings.items():
        rest = [each for each in folders if not split_named(name_of(each[:-1]))]
        if len(folders) - len(rest) > 1 and all(
            is_illustration(each[len(parent) :]) for each in rest
        ):
            starts += (each[:-1] + end for each in rest for end in ("/", ".csv"))
    return {file for file in tree.files if file.startswith(tuple(starts))} if starts else set()


def unused(tree: FileTree, files: Iterable[str]) -> list[str]:
    read_from = folders_holding(tree.used)  # an archive may have been read, unpacked
    return [
        file
        for file in files
        if not (file in tree.used or is_noise(file))
        and f"{without_archive_suffix(file)}/" not in read_from
    ]


def notes_on_unused(tree: FileTree, files: Iterable[str], layout: str) -> Iterator[str]:
    by_suffix = defaultdict(list)
    for file in unused(tree, files):
        by_suffix[name_of(file).partition(".")[2].lower()].append(file)
    rare_first = sorted(by_suffix.values(), key=len)
    if mixed := list(chain.from_iterable(rare_first)):
        yield f"reading it as {layout} leaves out {first_few(mixed, 8)}"


def check_no_image_is_lost(tree: FileTree, layout: str) -> None:
    """`tree.files` has none that `--split` or a catalogue name has set aside."""
    for file in unused(tree, tree.files):
        if is_image(file):
            if not (tree.flags.layout or is_illustration(file) or tree.has_few_images):
                raise InvalidInput(
                    f"reading it as {layout} leaves out images, such as {file}: give "
                    "--layout image-folders to read those, or go without them, with "
                    f"{excluding_only(folder_of(file)[:-1] or file, tree.files)}"
                )
        elif not _DATA(file) and (kind := image_format(tree.path(file))):
            _, dot, suffix = name_of(file).rpartition(".")
            raise InvalidInput(
                f"{file} is a {kind} image, and import takes no file with that suffix: convert "
                f"such files to PNG or JPEG, or give {excluding(f'*.{suffix}' if dot else file)}"
            )


def check_no_archive_is_lost(tree: FileTree, files: Sequence[str], of_folders: bool) -> None:
    """An archive that was not read must be a copy of some of the source's `files`."""
    left = [] if tree.flags.layout else [file for file in tree.others if file not in tree.used]
    for file in filter(_ARCHIVE, left):
        packed = set(packed_images(tree.path(file)))
        packed.difference_update(*(matching(each, packed) for each in tree.flags.exclude))
        own = f"{without_archive_suffix(file)}/"
        loose = [each for each in files if each.startswith(own) and is_image(each)] or files
        if packed and (lost := Counter(map(name_of, packed)) - Counter(map(name_of, loose))):
            raise InvalidInput(
                f"{file} holds images that would be left out, such as {min(lost)}: unpack it, or "
                "name it and the rest with --split NAME=SUBPATH, and --class-depth 1 if those are "
                f"classes. To go without, give {excluding(file)}"
            )
    for found in filter(None, map(_SEALED, left)):
        if of_folders and f"{found[1]}/" not in folders_holding(tree.used):
            raise InvalidInput(
                f"{found[0]} may hold images, and import opens only whole zip and tar files: "
                f"unpack it, or give {excluding(found[0])}"
            )


def check_no_mask_is_an_image(images: Sequence[str], any_ending: bool) -> None:
    """`any_ending` also suspects one such as _depth, if a third of the first images have it."""
    masks = list(filter(None, map(MASK_ENDING.search, images)))
    first = list(filter(None, map(_ANY_ENDING.search, images[:90]))) if any_ending else []
    stems = {image.rpartition(".")[0] for image in images} if masks or first else ()
    masks, twins = ([m for m in each if m.string[: m.start()] in stems] for each in (masks, first))
    for mask in masks or (twins if 3 * len(twins) >= len(images[:90]) else ()):
        pattern = f"*{mask[0]}*"
        flag = ColumnFlag(SEGMENTATION, "*/" * mask.string.count("/") + pattern, "mask")
        raise InvalidInput(
            f"{mask.string} looks like a mask of the image beside it, and would be a sample of its "
            f"own: give {flag}, or {excluding(pattern)}"
            + ("" if masks else ". If it is a sample, give --class-depth 1, or 0 for no labels")
        )


def check_no_table_is_lost(tree: FileTree, splits: Collection[str], bare: Collection[str]) -> None:
    """Catch an unread file that has what the result lacks. `bare` has the splits without labels."""
    left = [] if tree.flags.layout else unused(tree, tree.others)
    files = [file for file in left if _DATA(file) or _ARCHIVE(file) or _SEALED(file)]
    stems = set(map(stem_of, tree.used.intersection(tree.images))) if files else set()
    sidecars = 0
    for file in files:
        # The files that each belong to one image, as its boxes do, are all alike.
        is_sidecar = not stems.isdisjoint(
            ((name := name_of(file)).partition(".")[0], stem_of(name))
        )
        if is_sidecar and (sidecars := sidecars + name.lower().endswith(".json")) > 8:
            continue
        split = None if is_sidecar else split_within(name)
        if not (tree.flags.gives_splits or is_sidecar) and (
            split not in (None, "train", *splits) or (_OF_SPLITS.search(name) and len(splits) == 1)
        ):
            raise InvalidInput(
                f"{file} seems to hold or list a split, and was not read: name each split's files "
                f"with --split NAME=SUBPATH, or {_AS_A_TABLE}. To go without, give "
                f"{excluding(file)}"
            )
        if (split in bare or len(bare) == len(splits)) and not re.match(OF_COCO_TASKS, name):
            by_name = _OF_LABELS.search(name) or (not stems and _OF_ROWS.search(name))
            if (by_name and not is_sidecar) or may_have_labels(tree.path(file), stems):
                raise InvalidInput(
                    f"{file} seems to hold labels, and was not read: "
                    f"{_AS_A_TABLE if stems else _AS_AN_ARRAY}. To go without, give "
                    f"--class-depth 0 or {excluding('*.json' if is_sidecar else file)}"
                )
