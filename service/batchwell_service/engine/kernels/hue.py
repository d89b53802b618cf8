"""Turns the hue as torchvision does on a PIL image: to 8-bit HSV, a shift of H, and back.

Pillow mixes float32 and float64 there. The forms below use only what vectorizes well, and are
tested to give its result for all 2^24 colours.
"""

from typing import Any

from numpy import float32, float64, int32, uint8

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel
from batchwell_service.engine.kernels.images import Images, current, plane
from batchwell_service.engine.kernels.turns import Turns, must_stop

_FULL = float32(255)
_BLOCK, _PIXEL_WORK = 1 << 16, 50


@helper
def _either(condition: Any, chosen: Any, other: Any) -> Any:
    """Both are computed first, so that LLVM sees no branch."""
    return chosen if condition else other


@helper
def to_hsv(red: Any, green: Any, blue: Any) -> tuple[Any, Any, Any]:
    value = max(red, max(green, blue))
    chroma = uint8(value - min(red, min(green, blue)))
    # The hue in sixths of a turn: an offset for the strongest primary, plus up to one each way.
    is_red, is_green, divisor = red == value, green == value, float32(max(chroma, uint8(1)))
    offset = _either(is_red, 0.0, _either(is_green, 2.0, 4.0))
    forwards = (
        float32(uint8(value - _either(is_red, blue, _either(is_green, red, green)))) / divisor
    )
    backwards = (
        float32(uint8(value - _either(is_red, green, _either(is_green, blue, red)))) / divisor
    )
    turn = float64(float32(offset + float64(forwards) - float64(backwards))) * (1 / 6) + 1
    turn = _either(turn >= 1, turn - 1, turn)
    saturation = float32(chroma) / float32(max(value, uint8(1)))
    return int32(float64(float32(turn)) * 255), int32(float64(saturation) * 255), value


@helper
def _dimmed(value: Any, loss: Any) -> uint8:
    return uint8(int32(float64(value) * (1 - float64(loss)) + 0.5))


@helper
def to_rgb(hue: Any, saturation: Any, value: Any) -> tuple[Any, Any, Any]:
    sector = int32(float32(int32(6 * hue)) / _FULL)
    within, strength = float32(int32(6 * hue - 255 * sector)) / _FULL, float32(saturation) / _FULL
    falling, rising = float64(strength * within), float64(strength) * (1 - float64(within))
    least, middle = _dimmed(value, strength), _dimmed(value, _either(sector & 1, falling, rising))
    # Bit s of a mask says whether it holds in sector s. Sector 6 is sector 0.
    bit = uint8(1 << sector)
    return (
        _either(bit & 0b1100001, value, _either(bit & 0b0010010, middle, least)),
        _either(bit & 0b0000110, value, _either(bit & 0b1001001, middle, least)),
        _either(bit & 0b0011000, value, _either(bit & 0b0100100, middle, least)),
    )


@helper
def _shift(red: NDArray, green: NDArray, blue: NDArray, shift: Any) -> None:
    for at in range(len(red)):
        hue, saturation, value = to_hsv(red[at], green[at], blue[at])
        red[at], green[at], blue[at] = to_rgb(int32((hue + shift) & 255), saturation, value)


@kernel
def shift_hue(images: Images, shifts: NDArray, turns: Turns) -> None:
    """Add to the 8-bit hue of colour images, in place. It wraps at 256."""
    for i in range(len(images.rows)):
        (image, shape), shift = current(images, i), shifts[i]
        red, green, blue = plane(image, shape, 0), plane(image, shape, 1), plane(image, shape, 2)
        for start in range(0, len(red), _BLOCK):
            stop = min(start + _BLOCK, len(red))
            if must_stop(turns, (stop - start) * _PIXEL_WORK):
                break
            _shift(red[start:stop], green[start:stop], blue[start:stop], shift)
