"""Reads the coefficients out of a baseline JPEG's coded bits."""

import numpy as np
from numpy import uint64

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, subroutine
from batchwell_service.decoders.jpeg.header import AC, ZIGZAG, Header, int64
from batchwell_service.decoders.jpeg.words import first_marker_byte, load_word, store_word

SLACK = 512  # bytes after a scan. A block has at most 64 codes of 16 bits, each with 15 more
BLOCK = 80  # the room for a block's coefficients, with a place for those that are none

_QUICK_BITS = 10
_TABLE = (1 << _QUICK_BITS) + 1  # with a power of two, LLVM makes an index with the slow `shld`
_NO_CODE = 128 | 1 | 64 << 8  # the step for bits that no code has, which ends a block


@subroutine
def unstuffed(data: NDArray, at: int, wanted: int) -> NDArray:
    """Return so many of a scan's bytes, or all, without the zeros after 0xFF. `SLACK` follows."""
    wanted = min(wanted, len(data) - at)
    scan, done = np.empty(wanted + 8 + SLACK, np.uint8), 0
    while done < wanted and at + 1 < len(data):
        if at + 9 <= len(data):
            word = load_word(data, at)
            store_word(scan, done, word)
            plain = first_marker_byte(word)
            if plain == 8:  # as a branch, so that the next load need not wait for this one
                at, done = at + 8, done + 8
                continue
            at, done = at + plain, done + plain
        if data[at] == 0xFF and data[at + 1]:
            break
        scan[done] = data[at]
        at, done = at + 1 + (data[at] == 0xFF), done + 1
    scan[done : done + SLACK] = 0
    return scan[: done + SLACK]


@helper
def _peek(scan: NDArray, bit: int) -> uint64:
    """Return a word whose highest 57 bits or more are the scan's next."""
    word: uint64 = load_word(scan, bit >> 3)
    return word << uint64(bit & 7)


@helper
def _step(table: int, length: int, symbol: int) -> int:
    """Pack a code's length with its value's, the places that it moves on, and the value's mask."""
    size, zeros = symbol & 15, symbol >> 4
    places = 1 if table < AC else zeros + 1 if size or zeros == 15 else 64
    return length + size | places << 8 | (1 << size) - 1 << 16


@subroutine
def quick_steps(data: NDArray, header: Header) -> NDArray:
    """Return each table's step for the next `_QUICK_BITS` bits, or 0 where the code is longer."""
    steps = np.zeros(2 * AC * _TABLE, np.uint32)
    for table in range(2 * AC):
        counts = header.tables[table]
        symbol, place = counts + 16, table * _TABLE
        for length in range(1, _QUICK_BITS + 1 if counts else 0):
            for _ in range(data[counts + length - 1]):
                step = _step(table, length, int64(data[symbol]))
                for _ in range(1 << _QUICK_BITS - length):
                    steps[uint64(place)] = step
                    place += 1
                symbol += 1
    return steps


@subroutine
def _long_step(data: NDArray, counts: int, table: int, word: uint64) -> int:
    first, symbols, step = 0, counts + 16, _NO_CODE
    for length in range(1, 17):
        rank, count = int64(word >> uint64(64 - length)) - first, int64(data[counts + length - 1])
        if 0 <= rank < count:
            step = _step(table, length, int64(data[symbols + rank]))
            break
        first, symbols = first + count << 1, symbols + count
    return step


@helper
def _value(word: uint64, step: int) -> int:
    """A value whose first bit is 0 is negative."""
    mask = step >> 16
    bits = int64(word >> uint64(-step & 63)) & mask
    return bits - (mask & 2 * bits - mask >> 63)


@subroutine
def read_units(
    data: NDArray,
    header: Header,
    steps: NDArray,
    scan: NDArray,
    bit: int,
    dc: NDArray,
    units: int,
    out: NDArray,
) -> int:
    """Return the bit after so many units, or -1. `dc` follows each component's value.

    The coefficients go into `out`, which must be zeros. If it has room for only one block, they
    are thrown away. The loops pass no array to a helper that branches: counting its references
    would triple the time.
    """
    blocks, tables, end, block = header.blocks, header.tables, 8 * (len(scan) - SLACK), 0
    quick, stride = uint64(64 - _QUICK_BITS), BLOCK * (len(out) > BLOCK)
    for number in range(units * len(blocks)):
        if not 0 <= bit <= end:
            bit = -1
            break
        word, table, first = _peek(scan, bit), blocks[block, 1], uint64(number * stride)
        step = int64(steps[uint64(table * _TABLE) + (word >> quick)])
        if not step:
            step = _long_step(data, tables[table], table, word)
        component, table, place = blocks[block, 0], blocks[block, 2], (step >> 8 & 255) - 1
        dc[component] += _value(word, step)
        out[first], earlier = dc[component], word
        while place < 63:
            # The word comes from a load that began a code earlier, and so is not waited for.
            word, bit = earlier << uint64(step & 63), bit + (step & 63)
            earlier = _peek(scan, bit)
            step = int64(steps[uint64(table * _TABLE) + (word >> quick)])
            if not step:
                step = _long_step(data, tables[table], table, word)
            place += step >> 8 & 255
            out[first + ZIGZAG[uint64(place)]] = _value(word, step)
        bit = -1 if step == _NO_CODE else bit + (step & 63)
        block = block + 1 if block + 1 < len(blocks) else 0
    return bit if bit <= end else -1
