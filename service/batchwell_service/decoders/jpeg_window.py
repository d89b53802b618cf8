"""Cuts a window out of a baseline JPEG, as a smaller JPEG that decodes to the same levels.

A decoder can only start where it knows the bit and each component's last DC value. An *entry point*
holds those: 28 bits for the place in the unstuffed scan, and 12 for each value. Every row of units
has as many, evenly spread. A window's rows are copied bit by bit, but for their first DC values,
which are coded anew. For that, the DC tables gain the codes that they lack.
"""

import numpy as np
from numpy import uint64

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel, subroutine
from batchwell_service.decoders.jpeg_scan import (
    AC,
    DHT,
    SLACK,
    SOF0,
    Header,
    int64,
    peek,
    quick_steps,
    read_header,
    unstuffed,
    walk,
)
from batchwell_service.decoders.words import first_marker_byte, load_word, store_word

_DC_BITS, _DC_SIZES = 12, 12
_MOST_BITS = 1 << 64 - 3 * _DC_BITS
_DC_ZERO = 1 << _DC_BITS - 1
_TABLE_BYTES = 5 + 16 + 2 * _DC_SIZES + 4
_ROW_BYTES = 16  # what three new DC values may add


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
    scan, steps = unstuffed(data, header.segments[-1, 1], len(data)), quick_steps(data, header)
    if in_a_row < 1 or 8 * len(scan) >= _MOST_BITS:
        return none
    entries, bit, dc = np.empty(down * in_a_row, uint64), 0, np.zeros(3, np.int64)
    no_marks = np.empty((0, 3), np.int64)
    for entry in range(len(entries)):
        entries[entry] = bit
        for value in dc:
            if abs(value) >= _DC_ZERO:
                return none
            entries[entry] = entries[entry] << uint64(_DC_BITS) | uint64(value + _DC_ZERO)
        units = (entry + 1) * across // in_a_row - entry * across // in_a_row
        bit = walk(data, header, steps, scan, bit, dc, units * len(header.blocks), no_marks)
        if bit < 0:
            return none
    return entries if (bit + 7) // 8 == len(scan) - SLACK else none


@helper
def _span(start: int, stop: int, unit: int, side: int) -> tuple[int, int]:
    """Return the units around some pixels. Chroma is blended with that of the next pixel, and in
    another way in an image of under five."""
    margin = unit > 8
    first = max(0, min(start - margin, side - 5 * margin)) // unit
    return first, -(-min(stop + margin, side) // unit)


@kernel
def cut_window(
    data: NDArray, entries: NDArray, top: int, bottom: int, left: int, right: int
) -> tuple[NDArray, int, int]:
    """Return a JPEG that covers these pixels, or no bytes, and the top and left of its own."""
    header, failed = read_header(data), (np.empty(0, np.uint8), 0, 0)
    if not (len(header.blocks) and 0 <= top < bottom <= header.height):
        return failed
    down, _ = _units(header)
    if not (0 <= left < right <= header.width and len(entries) >= down and not len(entries) % down):
        return failed
    rows = _span(top, bottom, header.unit_height, header.height)
    columns = _span(left, right, header.unit_width, header.width)
    codes, tables = np.zeros((AC, _DC_SIZES, 2), np.int64), np.empty(AC * _TABLE_BYTES, np.uint8)
    tables = _whole_dc_tables(data, header, codes, tables)
    coded = _splice(data, header, entries, codes, rows, columns) if len(tables) else tables
    if not len(coded):
        return failed
    top, left = rows[0] * header.unit_height, columns[0] * header.unit_width
    height = min(header.height, rows[1] * header.unit_height) - top
    width = min(header.width, columns[1] * header.unit_width) - left
    return _as_file(data, header, tables, coded, height, width), top, left


@subroutine
def _whole_dc_tables(data: NDArray, header: Header, codes: NDArray, out: NDArray) -> NDArray:
    """Return DHT segments that have a code for every size, and note each code with its length.

    The new codes are four bits longer than the longest, which leaves all others as they are.
    """
    done = 0
    for table in range(AC):
        counts = header.tables[table]
        if not counts:
            continue
        at, code, spare = done + 21, 0, 4
        for length in range(16):
            spare = length + 5 if data[counts + length] else spare
        for length in range(1, 17):
            before = at
            for rank in range(_DC_SIZES if length == spare else data[counts + length - 1]):
                size = rank if length == spare else int64(data[counts + 16 + at - done - 21])
                if size >= _DC_SIZES or spare > 16:
                    return out[:0]
                if codes[table, size, 1]:
                    if length == spare:
                        continue
                    return out[:0]
                codes[table, size, 0], codes[table, size, 1], out[at] = code, length, size
                at, code = at + 1, code + 1
            out[done + 4 + length], code = at - before, code << 1
        out[done], out[done + 1], out[done + 2] = 0xFF, DHT, 0
        out[done + 3], out[done + 4], done = at - done - 2, table, at
    return out[:done]


@helper
def _put(out: NDArray, bit: int, word: uint64, count: int) -> int:
    """Append a word's highest bits, from 1 to 56 of them."""
    kept = uint64(out[uint64(bit >> 3)] & 0xFF00 >> (bit & 7)) << uint64(56)
    store_word(out, bit >> 3, kept | word >> uint64(bit & 7))
    return bit + count


@helper
def _copy_bits(scan: NDArray, start: int, stop: int, out: NDArray, done: int) -> int:
    """Return the bits written so far, or -1."""
    if min(start, done) < 0 or not start <= stop <= 8 * (len(scan) - SLACK):
        return -1
    if done + stop - start > 8 * (len(out) - _ROW_BYTES):
        return -1
    for bit in range(start, stop, 56):
        done = _put(out, done, peek(scan, bit), min(56, stop - bit))
    return done


@subroutine
def _seek(
    data: NDArray,
    header: Header,
    steps: NDArray,
    scan: NDArray,
    entries: NDArray,
    unit: int,
    dc: NDArray,
) -> int:
    """Return a unit's first bit, or -1, and put the DC values before it into `dc`."""
    down, across = _units(header)
    in_a_row = len(entries) // down
    entry = min(((unit + 1) * in_a_row - 1) // across, len(entries) - 1)
    packed = entries[entry]
    for component in range(2, -1, -1):
        dc[component] = int64(packed & uint64(2 * _DC_ZERO - 1)) - _DC_ZERO
        packed >>= uint64(_DC_BITS)
    count = (unit - entry * across // in_a_row) * len(header.blocks)
    return walk(data, header, steps, scan, int64(packed), dc, count, header.blocks[:0])


@subroutine
def _splice(
    data: NDArray,
    header: Header,
    entries: NDArray,
    codes: NDArray,
    rows: tuple[int, int],
    columns: tuple[int, int],
) -> NDArray:
    """Return the window's unstuffed scan, or no bytes."""
    (down, across), blocks = _units(header), header.blocks
    below = rows[1] * (len(entries) // down)
    wanted = (
        int64(entries[below] >> uint64(3 * _DC_BITS + 3)) + 1 if below < len(entries) else len(data)
    )
    scan, steps = unstuffed(data, header.segments[-1, 1], wanted), quick_steps(data, header)
    out = np.empty(len(scan) + _ROW_BYTES * (rows[1] - rows[0]), np.uint8)
    dc, written, done = np.zeros(3, np.int64), np.zeros(3, np.int64), 0
    marks = np.empty((len(blocks), 3), np.int64)
    for row in range(rows[0], rows[1]):
        start = _seek(data, header, steps, scan, entries, row * across + columns[0], dc)
        if walk(data, header, steps, scan, start, dc, len(blocks), marks) < 0:
            return out[:0]
        for block in range(len(blocks)):
            component, table, size = blocks[block, 0], blocks[block, 1], 0
            if block and not component:  # it follows from the one before, as it did
                continue
            done = _copy_bits(scan, start, marks[block, 0], out, done)
            start, change = marks[block, 1], marks[block, 2] - written[component]
            while abs(change) >> size:
                size += 1
            if done < 0 or size >= _DC_SIZES:
                return out[:0]
            count = codes[table, size, 1] + size
            value = codes[table, size, 0] << size | (change - (change < 0)) & (1 << size) - 1
            done = _put(out, done, uint64(value) << uint64(64 - count), count)
        stop = _seek(data, header, steps, scan, entries, row * across + columns[1], written)
        done = _copy_bits(scan, start, stop, out, done)
        if done < 0:
            return out[:0]
    return out[: _put(out, done, ~uint64(0), 7) >> 3]


@subroutine
def _as_file(
    data: NDArray, header: Header, tables: NDArray, coded: NDArray, height: int, width: int
) -> NDArray:
    segments = header.segments
    out = np.empty(segments[-1, 1] + len(tables) + 2 * len(coded) + 16, np.uint8)
    out[0], out[1], done = 0xFF, 0xD8, 2
    for segment in range(len(segments)):
        start, stop = segments[segment, 0], segments[segment, 1]
        for at in range(len(tables) if segment + 1 == len(segments) else 0):
            out[done], done = tables[at], done + 1
        for at in range(start, stop):
            out[done + at - start] = data[at]
        if data[start + 1] == SOF0:
            out[done + 5], out[done + 6] = height >> 8, height & 255
            out[done + 7], out[done + 8] = width >> 8, width & 255
        done += stop - start
    at = 0
    while at < len(coded):
        if at + 8 <= len(coded):
            word = load_word(coded, at)
            store_word(out, done, word)
            plain = first_marker_byte(word)
            if plain == 8:
                at, done = at + 8, done + 8
                continue
            at, done = at + plain, done + plain
        out[done], out[done + 1] = coded[at], 0
        at, done = at + 1, done + 1 + (coded[at] == 0xFF)
    out[done], out[done + 1] = 0xFF, 0xD9
    return out[: done + 2]
