"""An image that travels as its kept file, and is decoded here."""

import zlib
from typing import Any, NamedTuple

from batchwell._core.arrays import Bytes
from batchwell.errors import InvalidInput

_checked_kinds: set[Any] = set()  # of JPEG, which this process's Pillow decodes as import did


class KeptFile(NamedTuple):
    """A file's bytes, with what import found in them."""

    data: Bytes
    channels: int
    levels_crc: int

    def decoded(self) -> Any:
        """Return a PIL image of the stored levels, with nothing of the file's metadata."""
        import PIL

        from batchwell._core.pillow import decode

        image = decode(self.data.tobytes(), "its file", "RGB" if self.channels == 3 else "L")
        # The check costs a fifth of decoding, and another libjpeg differs on all files of a kind.
        layers = getattr(image, "layer", None)
        kind = layers and (tuple(layers), "progressive" in image.info)
        if kind not in _checked_kinds and zlib.crc32(image.tobytes()) != self.levels_crc:
            raise InvalidInput(
                f"Pillow {PIL.__version__} here decodes its file to other levels than were "
                "imported: install Pillow's wheel from PyPI, or give wire='values', with which the "
                "service decodes"
            )
        _checked_kinds.update([kind] if kind else [])
        image = image.copy()
        image.info = {}
        return image
