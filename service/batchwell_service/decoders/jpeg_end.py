"""Tells a JPEG that lacks only its end marker from one that is cut short."""

import re
from collections import defaultdict
from contextlib import suppress

import simplejpeg

_START, _END, _START_OF_SCAN = b"\xff\xd8", b"\xff\xd9", 0xDA
_SEGMENT = re.compile(rb"\xff[^\x00\x01\xd0-\xd9\xff]")  # a marker that a length follows


def with_end_marker(data: bytes) -> bytes | None:
    """Return the file made whole, or None if it lacks more, or is no JPEG."""
    if data.startswith(_START):
        with suppress(ValueError, IndexError):
            whole = data + _END
            space = simplejpeg.decode_jpeg_header(whole)[2]
            channels = {"Gray": 1, "CMYK": 4, "YCCK": 4}.get(space, 3)
            if _finished_channels(data) == channels:
                # It raises if a scan ends early, where Pillow would fill in grey.
                simplejpeg.decode_jpeg(whole, "CMYK" if channels == 4 else "RGB", strict=True)
                return whole
    return None


def _finished_channels(data: bytes) -> int:
    """Count those whose scans reach the last bit of all 64 coefficients.

    A progressive file that is cut between two scans decodes without complaint, but blurred.
    """
    finished, at = defaultdict[int, set[int]](set), 2
    while marker := _SEGMENT.search(data, at):
        at = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2], "big")
        if marker[0][1] == _START_OF_SCAN:
            *channels, first, last, bits = data[marker.end() + 3 : at]
            for channel in channels[::2] if bits & 0xF == 0 else ():
                finished[channel].update(range(first, last + 1))
    return sum(len(coefficients) == 64 for coefficients in finished.values())
