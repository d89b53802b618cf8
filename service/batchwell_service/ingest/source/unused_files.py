"""Every file of a source is used, or is known to be noise, or is a doubt, or is in a note."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

from batchwell._core.schema import SEGMENTATION
from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX, without_archive_suffix
from batchwell_service.ingest.source.flags import ColumnFlag
from batchwell_service.ingest.source.peeking import first_members, image_format, mentions_labels
from batchwell_service.ingest.source.split_names import split_within
from batchwell_service.ingest.source.tree import (
    FileTree,
    folder_of,
    folders_holding,
    is_illustration,
    is_image,
    name_of,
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
_OF_LABELS = re.compile(r"label|class|categor|anno|truth|target|solution|\.(mat|xlsx?|ods)$", re.I)
_OF_SPLITS = re.compile("split|partition|setid", re.IGNORECASE)
_MASK = re.compile(r"(.+)([-_.](?:mask|seg|segmentation|gt|label))(?:[-_]?\d+)?\.\w+", re.I)
_AS_A_TABLE = "save it as a CSV of file,label,split and give --labels FILE"


def is_noise(file: str) -> bool:
    return not is_image(file) and _NOISE(name_of(file)) is not None


def first_few(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def excluding(pattern: str) -> str:
    return f"--exclude {shlex.quote(pattern)}"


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
    files = _without_sidecars(tree, unused(tree, tree.files))
    by_name = set[str]()
    for file in files:
        if is_image(file):
            if not (tree.flags.layout or is_illustration(file) or tree.has_few_images):
                raise InvalidInput(
                    f"reading it as {layout} leaves out images, such as {file}: give "
                    "--layout image-folders to read those, or go without them, with "
                    f"{excluding(folder_of(file)[:-1] or file)}"
                )
        elif _ARCHIVE(file):
            by_name = by_name or set(map(name_of, tree.used))
            images = map(name_of, filter(is_image, first_members(tree.path(file))))
            if not tree.flags.layout and not by_name.issuperset(images):
                raise InvalidInput(
                    f"{file} holds images that would be left out: name it and the rest with "
                    f"--split NAME=SUBPATH, or give {excluding(file)}"
                )
        elif not _DATA(file) and (kind := image_format(tree.path(file))):
            _, dot, suffix = name_of(file).rpartition(".")
            raise InvalidInput(
                f"{file} is a {kind} image, and import takes no file with that suffix: convert "
                f"such files to PNG or JPEG, or give {excluding(f'*.{suffix}' if dot else file)}"
            )


def check_no_mask_is_an_image(images: Collection[str]) -> None:
    if masks := [found for found in map(_MASK.fullmatch, _that_may_be_masks(images)) if found]:
        stems = {image.rpartition(".")[0] for image in images}
        for mask in (mask for mask in masks if mask[1] in stems):
            pattern = f"*{mask[2]}*"
            flag = ColumnFlag(SEGMENTATION, "*/" * mask[0].count("/") + pattern, "mask")
            raise InvalidInput(
                f"{mask[0]} looks like a mask of the image beside it, and would be a sample of its "
                f"own: give {flag}, or {excluding(pattern)}"
            )


def check_no_table_is_lost(tree: FileTree, splits: Collection[str], bare: Collection[str]) -> None:
    """Catch an unread file that has what the result lacks. `bare` has the splits without labels."""
    flags = tree.flags
    for file in _without_sidecars(tree, unused(tree, tree.files)):
        if not (_DATA(name := name_of(file)) or _ARCHIVE(name)) or flags.layout:
            continue
        split = split_within(name)
        if not flags.gives_splits and (
            split not in (None, "train", *splits) or (_OF_SPLITS.search(name) and len(splits) == 1)
        ):
            raise InvalidInput(
                f"{file} seems to hold or list a split, and was not read: name each split's files "
                f"with --split NAME=SUBPATH, or {_AS_A_TABLE}. To go without, give "
                f"{excluding(file)}"
            )
        lacks_labels = split in bare or len(bare) == len(splits)
        if lacks_labels and (_OF_LABELS.search(name) or mentions_labels(tree.path(file))):
            raise InvalidInput(
                f"{file} seems to hold labels, and was not read: {_AS_A_TABLE}. To go without, "
                f"give --class-depth 0 or {excluding(file)}"
            )


def _that_may_be_masks(images: Iterable[str]) -> Iterator[str]:
    """A search with no groups is ten times as fast."""
    return filter(re.compile("[-_.](?:mask|seg|gt|label)", re.IGNORECASE).search, images)


def _without_sidecars(tree: FileTree, files: list[str]) -> list[str]:
    """Leave out what belongs to one image, as its boxes or its caption do."""
    if not files:
        return files
    stems = {name_of(file).partition(".")[0] for file in tree.used if is_image(file)}
    return [
        file for file in files if not _DATA(file) or name_of(file).partition(".")[0] not in stems
    ]
