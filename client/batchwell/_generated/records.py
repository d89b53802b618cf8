"""A result's record of how it was made, kept where it travels with the result and no tool looks.

It is JSON: the comment of a .zip or an .npz, or a text chunk in the first PNG of a folder.
"""

import json
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

from batchwell._generated import files

_PREFIX = b"batchwell\0"  # in a PNG, the chunk's keyword
_TEXT = b"tEXt"
_AFTER_HEADER = 33  # a PNG's signature and its IHDR chunk


def write(kind: str, path: Path, record: dict[str, Any]) -> None:
    text = _PREFIX + json.dumps(record, sort_keys=True).encode()
    if kind == "folder":
        png = (first := path / files.png_name(0)).read_bytes()
        chunk = b"".join(
            [struct.pack(">I", len(text)), _TEXT, text, struct.pack(">I", zlib.crc32(_TEXT + text))]
        )
        first.write_bytes(png[:_AFTER_HEADER] + chunk + png[_AFTER_HEADER:])
    else:
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = text


def read(path: Path) -> dict[str, Any] | None:
    """Return None for a result that has none, such as one that `export` wrote."""
    if files.kind_of(path) == "folder":
        chunk = files.read_png(path, 0)[_AFTER_HEADER:]
        text = chunk[8 : 8 + int.from_bytes(chunk[:4], "big")]
    else:
        with zipfile.ZipFile(path) as archive:
            text = archive.comment
    return json.loads(text.removeprefix(_PREFIX)) if text.startswith(_PREFIX) else None
