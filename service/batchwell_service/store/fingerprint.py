"""A dataset's fingerprint, from the hashes of its images and labels. The formula never changes.

The fingerprint is the SHA-256 of one line for each split, sorted by name: `SPLIT NxCxHxW
SHA256(pixels) SHA256(labels)`, each ending in a newline. Where a split's shapes differ, its line is
`SPLIT NxC SHA256(pixels) SHA256(labels) SHA256(sides)`, where the sides are each image's height and
width as int64. The pixels are the decoded levels, also of kept files. For a split that was made
without images, the line has its count and its columns' hashes.
"""

import hashlib
from collections.abc import Mapping

from batchwell._core.schema import IMAGE, LABEL, Image
from batchwell_service.store.manifest import SplitEntry


def fingerprint_of(splits: Mapping[str, SplitEntry]) -> str:
    lines = "".join(f"{name} {_identity(splits[name])}\n" for name in sorted(splits))
    return hashlib.sha256(lines.encode()).hexdigest()


def _identity(split: SplitEntry) -> str:
    """Without an image it covers every column, or it would tell few datasets apart."""
    image = split.columns.get(IMAGE)
    if not (image and isinstance(image.holds, Image)):
        columns = sorted(split.columns.items())
        return " ".join([str(split.count), *(f"{name}={each.identity}" for name, each in columns)])
    shape = "x".join(map(str, (split.count, *(image.holds.shape or [image.holds.channels]))))
    label = split.columns[LABEL]
    labels = label.hash if label.holds.kind == "class" else label.identity
    return " ".join(filter(None, (shape, image.hash, labels, image.sides_hash)))
