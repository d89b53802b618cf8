"""Reads a baseline JPEG's header. A *unit* is the standard's MCU: all blocks of one patch."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, subroutine

AC = 4  # tables 0 to 3 are for DC values, and the next four for the others
# For each coefficient in the file's order, its place in a block. Any past the last is at 64.
ZIGZAG = np.array(
    sorted(range(64), key=lambda at: (sum(divmod(at, 8)), at if sum(divmod(at, 8)) % 2 else -at))
    + [64] * 64,
    np.uint8,
)

_SOF0, _DHT, _SOS, _DQT, _DRI, _APP0, _COMMENT = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD, 0xE0, 0xFE

int64 = cast(Callable[[Any], int], np.int64)  # numba's `int` would keep a byte unsigned


class Header(NamedTuple):
    """A file without blocks is of a kind that is not read here."""

    height: int
    width: int
    unit_height: int
    unit_width: int
    scan: int  # where the coded bits start
    blocks: NDArray  # of a unit: each one's component, DC table, AC table and first quantizer
    tables: NDArray  # where each one's sixteen counts of codes are, or 0
    quantizers: NDArray  # four sets of 64


@helper
def _two_bytes(data: NDArray, at: int) -> int:
    return int(int64(data[at]) << 8 | data[at + 1])


@subroutine
def read_header(data: NDArray) -> Header:
    tables, quantizers, at, frame = np.zeros(2 * AC, np.int64), np.zeros(256, np.int32), 2, 0
    while at + 4 <= len(data) and data[at] == 0xFF:
        kind, stop = data[at + 1], at + 2 + _two_bytes(data, at + 2)
        if not at + 4 <= stop <= len(data):
            break
        if kind == _DQT:
            if not _read_quantizers(data, at + 4, stop, quantizers):
                break
        elif kind == _DRI:
            if stop != at + 6 or _two_bytes(data, at + 4):
                break
        elif kind == _SOF0:
            if frame or stop < at + 13 or stop != at + 10 + 3 * int64(data[at + 9]):
                break
            frame = at
        elif kind == _DHT:
            if not _find_tables(data, at + 4, stop, tables):
                break
        elif kind == _SOS:
            if not frame or stop != at + 8 + 2 * int64(data[frame + 9]):
                break
            if _two_bytes(data, stop - 3) != 63 or data[stop - 1]:  # coefficients 0..63, all bits
                break
            return _with_blocks(data, frame, at, tables, quantizers)
        elif not (_APP0 <= kind < _APP0 + 16 or kind == _COMMENT):
            break
        at = stop
    return Header(0, 0, 8, 8, 0, np.empty((0, 4), np.int64), tables, quantizers)


@helper
def _read_quantizers(data: NDArray, at: int, stop: int, quantizers: NDArray) -> bool:
    while at + 65 <= stop and data[at] < 4:
        for place in range(64):
            quantizers[64 * int64(data[at]) + int64(ZIGZAG[place])] = data[at + 1 + place]
        at += 65
    return at == stop


@helper
def _find_tables(data: NDArray, at: int, stop: int, tables: NDArray) -> bool:
    while at + 17 <= stop and not data[at] & 0xEC:
        tables[AC * (data[at] >> 4) + (data[at] & 3)] = at + 1
        symbols = free = 0
        for length in range(1, 17):
            symbols += data[at + length]
            free += int64(data[at + length]) << 16 - length
        if free >= 1 << 16:  # no code is all ones
            return False
        at += 17 + symbols
    return at == stop


@helper
def _with_blocks(
    data: NDArray, frame: int, scan: int, tables: NDArray, quantizers: NDArray
) -> Header:
    """Only one scan of all the components will do, and the first must have the most blocks."""
    height, width = _two_bytes(data, frame + 5), _two_bytes(data, frame + 7)
    components, blocks, count = int64(data[frame + 9]), np.empty((6, 4), np.int64), 0
    across, down = int64(data[frame + 11] >> 4), int64(data[frame + 11] & 15)
    if components == 1:  # whose sampling factors mean nothing
        across = down = int64(1)
    suits = components in (1, 3) and data[scan + 4] == components and data[frame + 4] == 8
    suits = suits and height > 0 and width >= 16 and across in (1, 2) and down in (1, 2)
    for component in range(components if suits else 0):
        named, chosen = frame + 10 + 3 * component, int64(data[scan + 6 + 2 * component])
        dc, ac = chosen >> 4 & 3, AC + (chosen & 3)
        suits &= data[named] == data[scan + 5 + 2 * component] and not chosen & 0xCC
        suits &= tables[dc] > 0 and tables[ac] > 0 and (not component or data[named + 1] == 0x11)
        for _ in range(1 if component else across * down):
            blocks[count, 0], blocks[count, 1], blocks[count, 2] = component, dc, ac
            blocks[count, 3], count = 64 * int64(data[named + 2] & 3), count + 1
    start, blocks = scan + 8 + 2 * components, blocks[: count * suits]
    return Header(height, width, 8 * down, 8 * across, start, blocks, tables, quantizers)
