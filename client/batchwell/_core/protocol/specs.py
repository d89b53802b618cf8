"""The tensors that carry `count` rows of each kind of column.

The service lays a frame out by them, and the client checks it against them.
"""

from batchwell._core.protocol.plan import Wire
from batchwell._core.protocol.wire import TensorSpecs


def class_specs(count: int, one_hot_width: int | None) -> TensorSpecs:
    return (("labels", "int64", (count, one_hot_width) if one_hot_width else (count,)),)


def image_specs(
    count: int, shape: tuple[int, ...], wire: Wire, dtype: str, erasures: int, noisy: bool
) -> TensorSpecs:
    if wire == "values":
        return ("log_det", "float32", (count,)), ("images", dtype, (count, *shape))
    erased = [("erased", "int64", (count, erasures, 4))] if erasures else []
    counters = [("counters", "int64", (count, 2))] if noisy else []
    return *erased, *counters, ("pixels", "uint8", (count, *shape))


def ragged_image_specs(count: int, levels: int) -> TensorSpecs:
    """The images have their own shapes, and lie end to end."""
    return ("shapes", "int64", (count, 3)), ("pixels", "uint8", (levels,))
