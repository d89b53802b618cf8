"""Refuses rows as they come, so that nothing is found wrong only once all have been sent."""

import io
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.pillow import MAX_IMAGE_PIXELS, blaming, open_image
from batchwell._core.protocol.parts import Part
from batchwell._core.protocol.writes import Call, ColumnSpec
from batchwell._core.schema import MAX_TEXT_BYTES
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.decoders.pages import Page, PixelFlags, read_pages
from batchwell_service.engine.scheduler import take_turns
from batchwell_service.store.columns.array import array_kind, check_array
from batchwell_service.store.columns.classes import MAX_CLASSES
from batchwell_service.store.writer import check_column

DECODING_BYTES = 32  # for each pixel of a file, at the most
_SPARE_DISK_BYTES, _SPARE_DISK_SHARE = 1 << 30, 0.05


def check_part(part: Part, call: Call) -> int:
    """Check all but the pixels of files, and return the most pixels that one of those has."""
    about, most = part.about, 0
    if about.placed or about.split not in call.counts:
        raise InvalidInput(f"the call has no split {about.split!r}, or its part lacks a column")
    if call.adds_columns and sorted(about.specs) != call.columns:
        raise InvalidInput(
            f"{about.split} has the columns {', '.join(about.specs)}, and the first batch had "
            f"{', '.join(call.columns)}: return the same for every batch"
        )
    if (count := call.counts[about.split]) is not None and part.numbers[-1] >= count:
        raise InvalidInput(f"{about.split} has {count:,} samples, and no number {part.numbers[-1]}")
    for name, spec in about.specs.items():
        check_column(name, spec.kind)
        if spec.kind == "array":
            _check_array(f"{about.split}'s {name}", spec, part.columns[name])
            continue
        if spec.kind == "class":
            ids = part.columns[name]
            for at in np.flatnonzero((ids < -1) | (ids >= MAX_CLASSES))[:1]:
                raise InvalidInput(
                    f"{sample_name(about.split, name, part.numbers[at])} is {ids[at]}: give a "
                    f"class id below {MAX_CLASSES:,}, or -1"
                )
            continue
        for number, row in zip(part.numbers.tolist(), part.columns[name], strict=True):
            take_turns()
            most = max(most, _check_row(sample_name(about.split, name, number), spec.kind, row))
    return most


def sample_name(split: str, column: str, number: int) -> str:
    return f"{column} in sample {number} of {split}"


def _check_array(where: str, spec: ColumnSpec, rows: NDArray) -> None:
    if spec.variants and not spec.shape:
        raise InvalidInput(f"{where} has no axis for its variants")
    check_array(where, array_kind(spec.dtype, spec.shape, spec.variants))
    if spec.dtype == "bool" and rows.view(np.uint8).max() > 1:
        raise InvalidInput(f"{where} is bool, and has other bytes than 0 and 1")


def _check_row(where: str, kind: str, row: object) -> int:
    if isinstance(row, bytes):
        with blaming(where):
            width, height = open_image(io.BytesIO(row)).size
        return width * height
    if isinstance(row, list):
        if not row or max(len(text.encode()) for text in row) > MAX_TEXT_BYTES:
            raise TooLarge(f"{where} must be one or more texts of up to 1 MiB")
        return 0
    array = np.asarray(row)
    if not array.size or (kind == "image" and len(array) not in (1, 3)):
        raise InvalidInput(f"{where} has the shape {array.shape}, which no {kind} has")
    if np.prod(array.shape[-2:]) > MAX_IMAGE_PIXELS:
        raise TooLarge(f"{where} is past the limit of {MAX_IMAGE_PIXELS:,} pixels")
    return 0


def check_files(part: Part) -> None:
    for name in (name for name, spec in part.about.specs.items() if spec.kind == "image"):
        for number, row in zip(part.numbers.tolist(), part.columns[name], strict=True):
            if isinstance(row, bytes):
                take_turns()
                decoded(row, sample_name(part.about.split, name, number), "RGB")


def decoded(data: bytes, name: str, mode: str) -> Page:
    """Decode a file by import's rules. The flags that settle its doubts are import's alone."""
    try:
        with closing(read_pages(data, name, mode, PixelFlags())) as pages:
            page = next(pages)
            return page._replace(image=page.image.copy())
    except InvalidInput as error:
        cause = str(error).partition(": give --")[0]
        raise InvalidInput(f"{cause}: give the PIL image or the array that you want") from None


def check_room(folder: Path, nbytes: int) -> None:
    """Leave the disk some room, which the service's other users need."""
    total, _, free = shutil.disk_usage(folder)
    if nbytes > (room := free - min(_SPARE_DISK_BYTES, int(_SPARE_DISK_SHARE * total))):
        raise TooLarge(
            f"the service's disk has room for {max(room, 0):,} more bytes, and this write needs "
            f"{nbytes:,}: free some there, with `batchwell remove` or client.discard"
        )
