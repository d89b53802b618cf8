"""SVHN's cropped digits: MATLAB files with `X` (32,32,3,N) and `y`, in which 10 is the digit 0."""

import math
from collections.abc import Iterator
from pathlib import Path

from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.sources.arrays import check_levels, checked_labels, field, in_chunks
from batchwell_service.sources.contents import Chunk, Contents
from batchwell_service.sources.limits import check_unpacked
from batchwell_service.sources.source import Source

EXPECTS = "SVHN's train_32x32.mat and test_32x32.mat, and perhaps extra_32x32.mat"
RANK = 10


def read(source: Source) -> Contents | None:
    # torchvision fetches only the splits that were asked for, so any may be absent.
    files = {split: source.optional(rf"{split}_32x32\.mat") for split in ("train", "test", "extra")}
    if not any(files.values()):
        return None
    chunks = (chunk for split, path in files.items() if path for chunk in _chunks(split, path))
    return Contents("SVHN", chunks, class_names=list("0123456789"))


def _chunks(split: str, path: Path) -> Iterator[Chunk]:
    import scipy.io

    try:
        check_unpacked(path, sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(path)))
        fields = scipy.io.loadmat(path, variable_names=("X", "y"))
    except BatchwellError:
        raise
    except Exception as error:  # scipy's parser raises nearly every kind
        raise InvalidInput(f"{path.name} is not a whole MATLAB 5 file: {error!s:.200}") from None
    check_levels(pixels := field(fields, "X", path.name), path.name)
    if pixels.shape[:3] != (32, 32, 3) or pixels.ndim > 4:
        raise InvalidInput(f"{path.name} has X of shape {pixels.shape}, not (32, 32, 3, N)")
    images = pixels.reshape(32, 32, 3, -1, order="A").transpose(3, 2, 0, 1)
    labels = checked_labels(field(fields, "y", path.name), len(images), path.name, 0, 10)
    yield from in_chunks(split, images, labels % 10)
