"""Every file of a source is used, or is known to be noise, or is named in a warning."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX, without_archive_suffix
from batchwell_service.ingest.source.tree import FileTree, folders_holding, is_image, name_of

_NOISE = re.compile(
    r"([^.]*[-_ ])?(read_?me|licen[cs]es?)"
    r"([-_.](en|mit|bsd|gpl|apache|cc[-\w]*|data(set)?|images))?"
    r"(\.(txt|md|rst|html?|pdf|rtf|docx?))?|readme\..*\.(txt|md)"
    r"|(copying|copyright|notice|citation|changelog|authors)(\.(txt|md|rst|cff|bib))?"
    r"|(.*[-_.])?(md5|sha\d+|check)sums?([-_.].*)?|.*\.(md5|sha\d+|sfv)(\.txt)?"
    r"|.*sample[-_ ]?submission.*|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
).fullmatch

_WAYS_OUT = {
    r".*\.(csv|tsv|txt|jsonl)(\.gz)?": "give --labels FILE for a table that labels image files",
    rf".*{ARCHIVE_SUFFIX}": "to add an archive, name it and the rest with --split NAME=SUBPATH",
    r".*\.(np[yz]|h5|hdf5|parquet|arrow|mdb)": "to read those instead, give --layout or their path",
    r".*\.(json|mat|xml|xlsx?|ods|ya?ml|pkl|cls)": (
        "if labels or splits are in there, save them as a CSV of file,label,split and give --labels"
    ),
    r".*\.(hei[cf]|jp2|jxl|dcm|exr|svg|raw|dng)": "convert such images to PNG",
    r".*": "move away what is not part of the dataset",
}
_FOR_IMAGES = "to read them, give --layout image-folders, or name them with --split NAME=SUBPATH"


def is_noise(file: str) -> bool:
    return not is_image(file) and _NOISE(name_of(file)) is not None


def first_few(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def left_out(tree: FileTree, files: Iterable[str], layout: str) -> Iterator[str]:
    """Name the files that a layout passed over, with one warning for each kind."""
    read_from = folders_holding(tree.used)
    by_way_out = defaultdict(list)
    for file in files:
        if file in tree.used or is_noise(file):
            continue
        if is_image(file):
            by_way_out[_FOR_IMAGES].append(file)
        elif f"{without_archive_suffix(file)}/" not in read_from:  # else it was read, unpacked
            kind = next(kind for kind in _WAYS_OUT if re.fullmatch(kind, file, re.I | re.S))
            by_way_out[_WAYS_OUT[kind]].append(file)
    for way_out, unread in by_way_out.items():
        yield f"reading it as {layout} leaves out {first_few(unread, 5)}: {way_out}"
