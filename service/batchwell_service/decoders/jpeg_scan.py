"""Finds the way through a baseline JPEG's coded bits, without decoding any pixel.

A *unit* is the standard's MCU: the blocks of all components for one patch of pixels. The files are
untrusted and compiled code checks no bounds, so every read here is guarded, or lies within `SLACK`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy import uint64

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, subroutine
from batchwell_service.decoders.words import first_marker_byte, load_word, store_word

SLACK = 512  # bytes after a scan. A block has at most 64 codes of 16 bits, each with 15 more
DHT, SOF0, SOS = 0xC4, 0xC0, 0xDA
AC = 4  # tables 0 to 3 are for DC values, and the next four for the others

_DQT, _DRI, _JFIF, _ADOBE, _COMMENT = 0xDB, 0xDD, 0xE0, 0xEE, 0xFE
_QUICK_BITS = 10

int64 = cast(Callable[[Any], int], np.int64)  # numba's `int` would keep a byte unsigned


class Header(NamedTuple):
    """A file without blocks is of a kind that is not read here."""

    height: int
    width: int
    unit_height: int
    unit_width: int
    blocks: NDArray  # of a unit: each one's component, DC table and AC table
    tables: NDArray  # where each one's sixteen counts of codes are, or 0
    segments: NDArray  # the start and the stop of each that a decoder needs. The last is the scan's


@helper
def peek(scan: NDArray, bit: int) -> uint64:
    """Return a word whose highest 57 bits or more are the scan's next."""
    word: uint64 = load_word(scan, bit >> 3)
    return word << uint64(bit & 7)


@helper
def _two_bytes(data: NDArray, at: int) -> int:
    return int(int64(data[at]) << 8 | data[at + 1])


@subroutine
def read_header(data: NDArray) -> Header:
    tables, segments = np.zeros(2 * AC, np.int64), np.empty((32, 2), np.int64)
    at, frame, count = 2, 0, 0
    while at + 4 <= len(data) and data[at] == 0xFF and count < len(segments):
        kind, stop = data[at + 1], at + 2 + _two_bytes(data, at + 2)
        if not at + 4 <= stop <= len(data):
            break
        if kind in (DHT, SOF0, SOS, _DQT, _JFIF, _ADOBE):
            segments[count, 0], segments[count, 1] = at, stop
            count += 1
        elif kind == _DRI:
            if stop != at + 6 or _two_bytes(data, at + 4):
                break
        elif not (_JFIF <= kind < _JFIF + 16 or kind == _COMMENT):
            break
        if kind == SOF0:
            if frame or stop < at + 13 or stop != at + 10 + 3 * int64(data[at + 9]):
                break
            frame = at
        if kind == DHT and not _find_tables(data, at + 4, stop, tables):
            break
        if kind == SOS:
            if not frame or stop != at + 8 + 2 * int64(data[frame + 9]):
                break
            return _with_blocks(data, frame, at, tables, segments[:count])
        at = stop
    return Header(0, 0, 8, 8, np.empty((0, 3), np.int64), tables, segments[:0])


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
    data: NDArray, frame: int, scan: int, tables: NDArray, segments: NDArray
) -> Header:
    """Only one scan of all the components will do, and the first must have the most blocks."""
    height, width = _two_bytes(data, frame + 5), _two_bytes(data, frame + 7)
    components, blocks, count = int64(data[frame + 9]), np.empty((12, 3), np.int64), 0
    across, down = int64(data[frame + 11] >> 4), int64(data[frame + 11] & 15)
    if components == 1:  # whose sampling factors mean nothing
        across = down = int64(1)
    suits = components in (1, 3) and data[scan + 4] == components and data[frame + 4] == 8
    suits = suits and height > 0 and width > 0 and 0 < across * down <= 8 and max(across, down) <= 4
    for component in range(components if suits else 0):
        named, chosen = frame + 10 + 3 * component, int64(data[scan + 6 + 2 * component])
        dc, ac = chosen >> 4 & 3, AC + (chosen & 3)
        suits &= data[named] == data[scan + 5 + 2 * component] and not chosen & 0xCC
        suits &= tables[dc] > 0 and tables[ac] > 0 and (not component or data[named + 1] == 0x11)
        for _ in range(1 if component else across * down):
            blocks[count, 0], blocks[count, 1], blocks[count, 2] = component, dc, ac
            count += 1
    return Header(height, width, 8 * down, 8 * across, blocks[: count * suits], tables, segments)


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
def _step(table: int, length: int, symbol: int) -> int:
    """Pack how many bits a code takes with its value, how many the value, and how many places."""
    size, zeros = symbol & 15, symbol >> 4
    places = 1 if table < AC else zeros + 1 if size or zeros == 15 else 64
    return length + size | size << 5 | places << 9


@subroutine
def quick_steps(data: NDArray, header: Header) -> NDArray:
    """Return each table's step for the next `_QUICK_BITS` bits, or 0 where the code is longer."""
    steps = np.zeros((2 * AC, 1 << _QUICK_BITS), np.uint16)
    for table in range(2 * AC):
        counts = header.tables[table]
        symbol, place = counts + 16, 0
        for length in range(1, _QUICK_BITS + 1 if counts else 0):
            for _ in range(data[counts + length - 1]):
                step = _step(table, length, int64(data[symbol]))
                for _ in range(1 << _QUICK_BITS - length):
                    steps[table, uint64(place)] = step
                    place += 1
                symbol += 1
    return steps


@subroutine
def _long_step(data: NDArray, counts: int, table: int, word: uint64) -> int:
    """Return the step of a code of any length, or 0 if there is none."""
    first, symbols, step = 0, counts + 16, 0
    for length in range(1, 17):
        rank, count = int64(word >> uint64(64 - length)) - first, int64(data[counts + length - 1])
        if 0 <= rank < count:
            step = _step(table, length, int64(data[symbols + rank]))
        first, symbols = first + count << 1, symbols + count
    return step


@subroutine
def walk(
    data: NDArray,
    header: Header,
    steps: NDArray,
    scan: NDArray,
    bit: int,
    dc: NDArray,
    count: int,
    marks: NDArray,
) -> int:
    """Return the bit after so many blocks from a unit's start, or -1.

    `dc` follows each component's value. For each block of the first unit, `marks` gets its first
    bit, the one after its DC value, and that value. No array is passed on in the inner loops, where
    counting its references would triple the time.
    """
    blocks, tables, end, block = header.blocks, header.tables, 8 * (len(scan) - SLACK), 0
    quick = uint64(64 - _QUICK_BITS)
    for number in range(count):
        if not 0 <= bit <= end:
            bit = -1
            break
        word, table = peek(scan, bit), blocks[block, 1]
        step = int64(steps[uint64(table), word >> quick]) or _long_step(
            data, tables[table], table, word
        )
        size, component, table = step >> 5 & 15, blocks[block, 0], blocks[block, 2]
        value = int64(word >> uint64(1) >> uint64(63 - (step & 31))) & (1 << size) - 1
        dc[component] += value - (2 * value < 1 << size) * ((1 << size) - 1)
        if number < len(marks):
            marks[number, 0], marks[number, 1], marks[number, 2] = (
                bit,
                bit + (step & 31),
                dc[component],
            )
        bit, place = bit + (step & 31), 1
        while place < 64 and step:
            word = peek(scan, bit)
            for _ in range(2):  # after up to 31 bits, a word still has any code's 16
                step = int64(steps[uint64(table), word >> quick])
                if not step:
                    step = _long_step(data, tables[table], table, word)
                word <<= uint64(step & 31)
                bit, place = bit + (step & 31), place + (step >> 9)
                if place >= 64:
                    break
        bit, block = bit if step else -1, block + 1 if block + 1 < len(blocks) else 0
    return bit if bit <= end else -1
