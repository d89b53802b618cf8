"""What the operations that move pixels make of a mask: the same as torchvision v2 does."""

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.engine.ops.geometry.adm_crop import AdmCrop
from batchwell_service.engine.ops.geometry.center_crop import CenterCrop
from batchwell_service.engine.ops.geometry.pad import Pad
from batchwell_service.engine.ops.geometry.resize import Resize
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


def nearest(ids: NDArray, height: int, width: int) -> NDArray:
    """Resize the last two axes as torch does, which takes floor(place * old / new) in float32."""
    for axis, new in ((-2, height), (-1, width)):
        scale = np.float32(ids.shape[axis]) / np.float32(new)
        places = (np.arange(new, dtype=np.float32) * scale).astype(np.intp)
        ids = ids.take(places, axis, mode="clip")
    return ids


def moved(ids: NDArray, operation: Operation) -> NDArray:
    """Return an (H,W) mask after an operation that draws nothing."""
    shapes = Shapes((1, *ids.shape))
    match operation:
        case Resize():
            return nearest(ids, *operation.output_shapes(shapes).table[0, 1:])
        case AdmCrop(size=size):
            ids = nearest(ids, *operation.shapes_on_the_way(shapes)[-1].table[0, 1:])
            top, left = ((side - size) // 2 for side in ids.shape)
            return ids[top : top + size, left : left + size]
        case CenterCrop(size=(height, width)):
            lack = np.maximum(np.subtract((height, width), ids.shape), 0)
            ids = np.pad(ids, np.column_stack((lack // 2, lack - lack // 2)))
            top, left = round((ids.shape[0] - height) / 2), round((ids.shape[1] - width) / 2)
            return ids[top : top + height, left : left + width]
        case Pad(padding=(left, top, right, bottom), padding_mode="constant", fill=(fill,)):
            return np.pad(ids, ((top, bottom), (left, right)), constant_values=fill)
        case Pad(padding=(left, top, right, bottom), padding_mode=mode) if mode != "constant":
            return np.pad(ids, ((top, bottom), (left, right)), mode)
    if operation.moves:
        raise InvalidInput(
            f"--ops: masks cannot follow this {operation.name}: leave it out, or give it one fill"
        )
    return ids
