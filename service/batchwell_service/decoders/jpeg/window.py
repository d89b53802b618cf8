"""Finds a file's entry points, and decodes a window from those next to it.

Decoding can only start where the bit and each component's last DC value are known. An *entry point*
holds those: 28 bits for the place in the unstuffed scan, and 12 for each value. Every row of units
has as many, evenly spread.
"""

import numpy as np
from numpy import uint16, uint64

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel, subroutine
from batchwell_service.decoders.jpeg.header import Header, int64, read_header
from batchwell_service.decoders.jpeg.pixels import ROW, write_block, write_colours
from batchwell_service.decoders.jpeg.scan import BLOCK, SLACK, quick_steps, read_units, unstuffed

_DC_BITS = 12
_MOST_BITS, _DC_ZERO = 1 << 64 - 3 * _DC_BITS, 1 << _DC_BITS - 1
_END_OF_IMAGE = 0xD9
_SPARE = 64  # bytes around a row of levels, which whole vectors may reach into

Span = tuple[int, int]


@helper
def _units(header: Header) -> tuple[int, int]:
    return -(-header.height // header.unit_height), -(-header.width // header.unit_width)


@kernel
def find_entry_points(data: NDArray, most: int) -> NDArray:
    """Return up to so many, or none for a file that is too small or of another kind."""
    header, none = read_header(data), np.empty(0, uint64)
    if not len(header.blocks):
        return none
    down, across = _units(header)
    in_a_row = min(across, most // down)
    scan, steps = unstuffed(data, header.scan, len(data)), quick_steps(data, header)
    if in_a_row < 1 or 8 * len(scan) >= _MOST_BITS:
        return none
    entries, bit, dc = np.empty(down * in_a_row, uint64), 0, np.zeros(3, np.int64)
    unused = np.empty(BLOCK, np.int16)
    for entry in range(len(entries)):
        entries[entry] = bit
        for value in dc:
            if abs(value) >= _DC_ZERO:
                return none
            entries[entry] = entries[entry] << uint64(_DC_BITS) | uint64(value + _DC_ZERO)
        units = (entry + 1) * across // in_a_row - entry * across // in_a_row
        bit = read_units(data, header, steps, scan, bit, dc, units, unused)
        if bit < 0:
            return none
    length = len(scan) - SLACK
    end = header.scan + length + np.count_nonzero(scan == 0xFF)  # each had a zero after it
    is_last = end + 2 <= len(data) and data[end] == 0xFF and data[end + 1] == _END_OF_IMAGE
    return entries if is_last and (bit + 7) // 8 == length else none


@helper
def _span(start: int, stop: int, unit: int, side: int) -> Span:
    """Return the units around some pixels. Subsampled chroma is blended with the next pixel's."""
    return max(0, start - (unit > 8)) // unit, -(-min(stop + (unit > 8), side) // unit)


@kernel
def decode_window(data: NDArray, entries: NDArray, window: NDArray, image: NDArray) -> bool:
    """Fill (top, bottom, left, right) of a CHW image, and say whether that was possible.

    Pixels beside the window may be overwritten with anything.
    """
    header, (top, bottom, left, right) = read_header(data), window
    channels, height, width = image.shape
    fits = (
        0 <= top < bottom <= height == header.height and 0 <= left < right <= width == header.width
    )
    if not (fits and len(header.blocks) and (channels == 3 or channels == len(header.blocks) == 1)):
        return False
    if not len(entries) or len(entries) % _units(header)[0]:
        return False
    rows = _span(top, bottom, header.unit_height, height)
    columns = _span(left, right, header.unit_width, width)
    # Y, Cb and Cr each have as much room, and then come two rows for chroma at its full width.
    stride = (columns[1] - columns[0]) * header.unit_width + _SPARE
    area = (rows[1] - rows[0]) * header.unit_height * stride
    planes = np.empty(_SPARE + min(3, len(header.blocks)) * area + 2 * stride, np.uint8)
    if not _decode_units(data, header, entries, rows, columns, planes, stride, area):
        return False
    _write_window(header, window, rows[0], columns, planes, stride, area, image)
    return True


@subroutine
def _decode_units(
    data: NDArray,
    header: Header,
    entries: NDArray,
    rows: Span,
    columns: Span,
    planes: NDArray,
    stride: int,
    area: int,
) -> bool:
    (down, across), blocks, quantizers = _units(header), header.blocks, header.quantizers
    in_a_row, count = len(entries) // down, columns[1] - columns[0]
    nearest = ((columns[0] + 1) * in_a_row - 1) // across
    wanted = (
        int64(entries[rows[1] * in_a_row] >> uint64(3 * _DC_BITS + 3)) + 1
        if rows[1] < down
        else len(data)
    )
    scan, steps = unstuffed(data, header.scan, wanted), quick_steps(data, header)
    coefficients = np.zeros(BLOCK * (count * len(blocks) + 1), np.int16)
    unused, dc, wide = coefficients[-BLOCK:], np.zeros(3, np.int64), header.unit_width // 8
    for row in range(rows[1] - rows[0]):
        packed = entries[(rows[0] + row) * in_a_row + nearest]
        for component in range(2, -1, -1):
            dc[component] = int64(packed & uint64(2 * _DC_ZERO - 1)) - _DC_ZERO
            packed >>= uint64(_DC_BITS)
        skipped = columns[0] - nearest * across // in_a_row
        bit = read_units(data, header, steps, scan, int64(packed), dc, skipped, unused)
        if read_units(data, header, steps, scan, bit, dc, count, coefficients) < 0:
            return False
        for block in range(len(blocks)):
            component, first = blocks[block, 0], blocks[block, 3]
            y, x, step = row * header.unit_height + block // wide * 8, block % wide * 8, 8 * wide
            if component:
                y, x, step = 8 * row, 0, 8
            target = _SPARE + component * area + y * stride + x
            for unit in range(count):
                source = BLOCK * (unit * len(blocks) + block)
                write_block(
                    planes, target + unit * step, stride, coefficients, source, quantizers, first
                )
    return True


@subroutine
def _write_window(
    header: Header,
    window: NDArray,
    first_row: int,
    columns: Span,
    planes: NDArray,
    stride: int,
    area: int,
    image: NDArray,
) -> None:
    """Subsampled chroma takes 3/4 of the nearest value and 1/4 of the next, down and across."""
    (channels, height, width), (top, bottom, left, right) = image.shape, window
    out, pairs, sums = image.reshape(-1), planes.view(uint16), np.zeros(stride + 2, uint16)
    tall, wide, is_grey = header.unit_height > 8, header.unit_width > 8, len(header.blocks) == 1
    known = min(8 * columns[1], width + wide >> wide) - 8 * columns[0]
    count, origin = -(-known // ROW) * ROW, _SPARE - columns[0] * header.unit_width
    widened, biases = _SPARE + 3 * area, (8, 7) if tall else (4, 8)
    for y in range(top, bottom):
        luma = origin + (y - first_row * header.unit_height) * stride
        if is_grey:
            for channel in range(channels):
                target = (channel * height + y) * width
                for x in range(left, right):
                    out[uint64(target + x)] = planes[uint64(luma + x)]
            continue
        chroma = luma + area, luma + 2 * area
        for component in range(2 if tall or wide else 0):
            plane, near = _SPARE + (1 + component) * area - 8 * first_row * stride, y >> tall
            far = min(max(near + tall * (2 * (y & 1) - 1), 0), height - 1 >> tall)
            near, far, target = (
                plane + near * stride,
                plane + far * stride,
                widened + component * stride,
            )
            for x in range(count):
                sums[uint64(x + 1)] = 3 * planes[uint64(near + x)] + planes[uint64(far + x)]
            sums[0], sums[known + 1] = sums[1], sums[known]
            for x in range(0 if wide else count):
                planes[uint64(target + x)] = uint16(sums[uint64(x + 1)] + 1 + (y & 1)) >> 2
            for x in range(count if wide else 0):
                own = 3 * sums[uint64(x + 1)]
                even, odd = own + sums[uint64(x)] + biases[0], own + sums[uint64(x + 2)] + biases[1]
                pairs[uint64(target // 2 + x)] = uint16(even) >> 4 | uint16(odd) >> 4 << 8
            chroma = origin + 3 * area, origin + 3 * area + stride
        for start in range(left, right, ROW):
            x = min(start, width - ROW)
            red, each = y * width + x, height * width
            write_colours(
                out,
                (red, red + each, red + 2 * each),
                planes,
                (luma + x, chroma[0] + x, chroma[1] + x),
            )
