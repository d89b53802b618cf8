"""What the name of a column says that it holds."""

import re
from collections.abc import Callable, Sequence

from batchwell_service.ingest.source.split_names import split_within, words_of

# In order of preference. Kaggle's ImageNet has the class first in its PredictionString.
_LABELS = (
    "label", "finelabel", "labels", "class", "cls", "labelid", "classid", "classidx", "classindex",
    "classlabel", "target", "categoryid", "category", "labelname", "classname", "categoryname",
    "predictionstring",
)  # fmt: skip
_BOOKKEEPING = ("key", "uid", "seed", "status", "exif")


def plain(heading: str) -> str:
    """`Class ID`, `class_id` and `ClassId` are one heading."""
    return re.sub(r"[\W_]+", "", heading.lower())


def label_heading(headings: Sequence[str]) -> str | None:
    """Return the likeliest of the headings that say label."""
    known = [heading for heading in headings if plain(heading) in _LABELS]
    return min(known, key=lambda heading: _LABELS.index(plain(heading)), default=None)


def _saying(pattern: str) -> Callable[[str], bool]:
    return lambda heading: re.fullmatch(pattern, plain(heading)) is not None


# An empty heading counts, since pandas writes one over its row numbers.
says_id = _saying("|(image|img|photo|file|sample|row)?(id|idx|index|number|no)|unnamed0")
says_image_id = _saying("(image|img|photo|file)(id|idx|index|number|no)")
says_file = _saying(
    "(image|img|photo|picture|file)?(file)?(name|path)s?|image|img|photo|picture|file|fname"
)
says_split = _saying("(data)?(split|set)|subset|partition|phase|usage")
says_description = _saying(
    r"(caption|text|prompt|description|comment|title|url|md5|sha\d*|hash|width|height|size|date"
    r"|time|author|licen[cs]e|score|weight|k?fold|tags?|objects|bbox|boxe)s?"
)


def is_about_splits(heading: str) -> bool:
    """As `split`, `official_split` and `is_valid` are."""
    return says_split(heading) or "split" in words_of(heading) or bool(split_within(heading))


def could_name_labels(heading: str) -> bool:
    """`species_id` could, and `image_id`, `original_width` and `seed` could not."""
    last = "".join(words_of(heading)[-1:])
    other = says_id(heading) or says_file(heading) or is_about_splits(heading)
    return not (other or says_description(last) or last in _BOOKKEEPING)


def is_known(heading: str) -> bool:
    kinds = (says_id, says_file, says_split, says_description)
    return bool(plain(heading)) and (
        plain(heading) in _LABELS or any(says(heading) for says in kinds)
    )
