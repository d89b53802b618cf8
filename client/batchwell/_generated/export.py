"""One process's samples to a file or a folder, whole or not at all."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchwell._core.arrays import NDArray
from batchwell._core.tensors import is_tensor
from batchwell._generated import files
from batchwell._generated.arrays import as_array
from batchwell.batch import Batch
from batchwell.errors import AlreadyExists, InvalidInput

_PIECE_ELEMENTS, _PIECE_SAMPLES = 2 << 20, 4096


def export(pieces: Iterable[NDArray], path: Path, converter: files.Converter) -> int:
    """Refuse a path that is taken, or is being written, before the first piece is asked for."""

    def check_free() -> None:
        if files.is_taken(path):
            raise AlreadyExists(f"{path} exists, and export never overwrites: pick another name")

    check_free()
    if any(files.parts_folder(path).glob("*.part")):
        raise AlreadyExists(f"{path} is being collected: finish that, or pick another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.locked(lock := path.with_name(f".{path.name}.lock"), wait=False) as got:
        if not got:
            raise AlreadyExists(
                f"another process is exporting to {path}. To join the samples of several ranks, "
                "use collect"
            )
        try:
            check_free()
            with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as scratch:
                built = Path(scratch, "samples")
                count = files.write(files.kind_of(path), pieces, built, converter)
                # A link never overwrites, which matters where the lock does nothing. It also fails
                # for a folder, whose rename is as safe, and on file systems without links.
                try:
                    os.link(built, path)
                except OSError:
                    check_free()
                    built.replace(path)
        finally:
            with suppress(OSError):
                lock.unlink()
    return count


def piece_size(image_shape: Sequence[int]) -> int:
    """Return how many samples go in one request."""
    return max(1, min(_PIECE_SAMPLES, _PIECE_ELEMENTS // math.prod(image_shape)))


def batches_of(samples: Any) -> Iterable[Any]:
    if getattr(samples, "_is_endless", False):
        raise InvalidInput("an endless loader never ends: give some of its batches, with islice")
    return [samples] if isinstance(samples, Batch) or hasattr(samples, "ndim") else samples


def pieces_of(samples: Any) -> Iterator[NDArray]:
    """Cut a tensor, or an iterable of batches, into arrays of a bounded size."""
    shape = None
    for batch in batches_of(samples):
        if _has_labels(batch):
            raise InvalidInput(
                "these are pairs of images and labels: give the images alone. To write a dataset's "
                "real images, use export_reference"
            )
        if isinstance(batch, Batch) and batch.images is None:
            raise InvalidInput(f"a batch of {', '.join(batch.columns)} has no images to export")
        if isinstance(batch, Batch) and isinstance(batch.images, list):
            raise InvalidInput("a batch has several views: give one of them, as batch.images[0]")
        images = batch.images[batch.mask] if isinstance(batch, Batch) else batch
        images = images if is_tensor(images) else as_array(images)
        images = images[None] if images.ndim == 3 else images
        shape = shape or tuple(images.shape[1:])
        if images.ndim != 4 or tuple(images.shape[1:]) != shape or 0 in shape:
            raise InvalidInput(
                f"a batch has the shape {tuple(images.shape)}: give batches of one C, H and W"
            )
        rows = piece_size(shape)
        yield from (as_array(images[start : start + rows]) for start in range(0, len(images), rows))


def _has_labels(batch: Any) -> bool:
    if not (isinstance(batch, list | tuple) and len(batch) > 1):
        return False
    return getattr(batch[0], "ndim", 0) >= 3 > getattr(batch[1], "ndim", 0)
