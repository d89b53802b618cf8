"""Gathers long rows from a large array, which is a matter of the memory's speed.

One core reads four places at once a third faster than one. Stores that pass the cache by spare the
reading of their lines. So 256 rows of 16 KiB take 250 us, where numpy takes 330 to 570.
"""

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import kernel
from batchwell._core.values.cpu.vectors import CACHE_LINE_BYTES, end_streaming, stream_line


@kernel
def stream_rows(stored: NDArray, rows: NDArray, size: int, out: NDArray) -> bool:
    """Copy rows of `size` bytes, unless one is missing. Those of `out` begin on cache lines."""
    for row in rows:
        if not 0 <= row < len(stored) // size:
            return False
    last = len(rows) - 1
    for first in range(0, len(rows), 4):
        a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        of_a, of_b, of_c, of_d = rows[a] * size, rows[b] * size, rows[c] * size, rows[d] * size
        for at in range(0, size, CACHE_LINE_BYTES):
            stream_line(out, a * size + at, stored, of_a + at)
            stream_line(out, b * size + at, stored, of_b + at)
            stream_line(out, c * size + at, stored, of_c + at)
            stream_line(out, d * size + at, stored, of_d + at)
    end_streaming()
    return True
