"""The tensors that carry `count` rows of each kind of column.

The service lays a frame out by them, and the client checks it against them.
"""

from collections.abc import Sequence

from batchwell._core.protocol.plan import ErasedValue, Wire
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import IMAGE, LABEL, Array, Mask


def tensor_name(column: str, part: str = "") -> str:
    """Return the name of a column's main tensor, or of another part of it."""
    if column == IMAGE:
        return part or "images"
    name = "labels" if column == LABEL else column
    return f"{name}.{part}" if part else name


def class_specs(column: str, count: int, one_hot_width: int | None) -> TensorSpecs:
    return ((tensor_name(column), "int64", (count, one_hot_width) if one_hot_width else (count,)),)


def array_specs(column: str, count: int, kind: Array) -> TensorSpecs:
    return ((tensor_name(column), kind.dtype, (count, *kind.shape)),)


def row_specs(name: str, count: int) -> TensorSpecs:
    """In place of an array's values, where they lie in its stored file."""
    return ((tensor_name(name, "rows"), "int64", (count,)),)


def text_specs(column: str, count: int, nbytes: int) -> TensorSpecs:
    return (tensor_name(column, "ends"), "int64", (count,)), (
        tensor_name(column),
        "uint8",
        (nbytes,),
    )


def mask_specs(column: str, count: int, kind: Mask, pixels: int) -> TensorSpecs:
    """Masks that have no one shape lie end to end, in so many pixels."""
    if kind.shape:
        return ((column, kind.dtype, (count, *kind.shape)),)
    return (tensor_name(column, "shapes"), "int64", (count, 2)), (column, kind.dtype, (pixels,))


def erased_shape(count: int, erasures: Sequence[ErasedValue]) -> tuple[int, int, int]:
    """A box is its top, left, height and width. If any holds noise, two words of a key follow."""
    return count, len(erasures), 6 if any(isinstance(each, str) for each in erasures) else 4


def image_specs(
    column: str,
    count: int,
    shape: tuple[int, ...],
    wire: Wire,
    dtype: str,
    erasures: Sequence[ErasedValue],
    noisy: bool,
) -> TensorSpecs:
    if wire == "values":
        log_det = tensor_name(column, "log_det"), "float32", (count,)
        return log_det, (tensor_name(column), dtype, (count, *shape))
    erased = [("erased", "int64", erased_shape(count, erasures))] if erasures else []
    counters = [("counters", "int64", (count, 2))] if noisy else []
    return *erased, *counters, ("pixels", "uint8", (count, *shape))


def file_tensors(column: str) -> tuple[str, str, str]:
    return f"{column}.ends", f"{column}.crcs", f"{column}.files"


def file_specs(column: str, count: int, nbytes: int) -> TensorSpecs:
    """Kept files lie end to end. Each has the CRC-32 of the HWC levels that it decodes to."""
    ends, crcs, files = file_tensors(column)
    return (ends, "int64", (count,)), (crcs, "int64", (count,)), (files, "uint8", (nbytes,))


def ragged_image_specs(column: str, count: int, levels: int) -> TensorSpecs:
    """The images have their own shapes, and lie end to end."""
    shapes = tensor_name(column, "shapes"), "int64", (count, 3)
    return shapes, (tensor_name(column, "pixels"), "uint8", (levels,))
