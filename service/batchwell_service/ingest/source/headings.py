"""What the name of a column says that it holds."""

import re
from collections.abc import Sequence

# In order of preference. Kaggle's ImageNet has the class first in its PredictionString.
_LABELS = (
    "label", "finelabel", "labels", "class", "cls", "labelid", "classid", "classidx", "classindex",
    "classlabel", "target", "categoryid", "category", "labelname", "classname", "categoryname",
    "predictionstring",
)  # fmt: skip
_IDS = r"|(image|img|photo|file|sample|row)?(id|idx|index|number|no)|unnamed0"
_FILES = r"(image|img|photo|picture|file)?(file)?(name|path)s?|image|img|photo|picture|file|fname"
_SPLITS = r"(data)?(split|set)|subset|partition|phase|usage"
_DESCRIPTIONS = (
    r"(caption|text|prompt|description|comment|title|url|md5|sha\d*|hash|width|height|size|date"
    r"|time|author|licen[cs]e|score|weight|k?fold|tags?|objects|bbox|boxe)s?"
)


def plain(heading: str) -> str:
    """`Class ID`, `class_id` and `ClassId` are one heading."""
    return re.sub(r"[\W_]+", "", heading.lower())


def label_headings(headings: Sequence[str]) -> list[str]:
    """Return the headings that say label, the likeliest first."""
    known = [heading for heading in headings if plain(heading) in _LABELS]
    return sorted(known, key=lambda heading: _LABELS.index(plain(heading)))


def label_heading(headings: Sequence[str]) -> str | None:
    return next(iter(label_headings(headings)), None)


def says_id(heading: str) -> bool:
    """An empty heading counts, since pandas writes one over its row numbers."""
    return re.fullmatch(_IDS, plain(heading)) is not None


def says_image_id(heading: str) -> bool:
    return (
        re.fullmatch("(image|img|photo|file)(id|idx|index|number|no)", plain(heading)) is not None
    )


def says_file(heading: str) -> bool:
    return re.fullmatch(_FILES, plain(heading)) is not None


def says_split(heading: str) -> bool:
    return re.fullmatch(_SPLITS, plain(heading)) is not None


def says_description(heading: str) -> bool:
    return re.fullmatch(_DESCRIPTIONS, plain(heading)) is not None


def is_known(heading: str) -> bool:
    kinds = (says_id, says_file, says_split, says_description)
    return bool(plain(heading)) and (
        plain(heading) in _LABELS or any(says(heading) for says in kinds)
    )
