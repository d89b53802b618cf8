"""The GPU's kernel that writes noise into one box of each image. It gives the CPU's bits."""

import triton
import triton.language as tl

_BLOCK = tl.constexpr(1024)


# fmt: off
@triton.jit(do_not_specialize=["channels", "rows", "columns", "per_pixel"])
def write_noise(
    values: tl.tensor, boxes: tl.tensor, normals: tl.tensor,
    channels: int, rows: int, columns: int, per_pixel: int,
) -> None:
    # fmt: on
    sample = tl.program_id(0).to(tl.int64)
    image, box = values + sample * channels * rows * columns, boxes + sample * 6
    # The boxes may be a server's, so none is trusted to lie inside its image.
    top, left = tl.maximum(tl.load(box), 0), tl.maximum(tl.load(box + 1), 0)
    height = tl.maximum(tl.minimum(tl.load(box + 2), rows - top), 0).to(tl.int32)
    width = tl.maximum(tl.minimum(tl.load(box + 3), columns - left), 0).to(tl.int32)
    key = tl.load(box + 5).to(tl.uint64) << 32 | tl.load(box + 4).to(tl.uint64)

    size = channels * height * width
    for start in range(0, size, _BLOCK):
        element = start + tl.arange(0, _BLOCK)
        line, channel = element // width, element // (height * width)
        half = tl.where(per_pixel != 0, element, channel)
        block = (half >> 3).to(tl.uint32)
        zeros = tl.zeros_like(block)
        w0, w1, w2, w3 = tl.philox(key, block, zeros, zeros, zeros)
        odd = (half & 2) != 0
        word = tl.where((half & 4) != 0, tl.where(odd, w3, w2), tl.where(odd, w1, w0))
        chosen = tl.where((half & 1) != 0, word >> 16, word & 0xFFFF).to(tl.int32)
        y, x = top + line - channel * height, left + element - line * width
        place = (channel * rows + y) * columns + x
        tl.store(image + place, tl.load(normals + chosen), element < size)
