"""Finds every picture in a folder of samples, whatever wrote it."""

import mimetypes
import os
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageMode

from batchwell.errors import InvalidInput

_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PDF", "WMF"}  # though Pillow knows them
_NEWER_SUFFIXES = (".avif", ".heic", ".heif", ".jxl", ".exr")


def find_pictures(
    folder: Path, deep: bool | None, suffixes: str | None
) -> tuple[list[str], tuple[int, int]]:
    """Return the files in torch-fidelity's order, and the height and width that they share."""
    paths = list(_files_in(folder, deep is not False, set()))
    if suffixes is not None:
        wanted = {f".{each.strip().lstrip('.').lower()}" for each in suffixes.split(",")}
        paths = [path for path in paths if path.suffix.lower() in wanted]
    known = Image.registered_extensions().items()
    expected = {*_NEWER_SUFFIXES, *(suffix for suffix, kind in known if kind not in _NOT_PICTURES)}
    sides = {path: found for path in paths if (found := _sides_of(path, expected))}
    if not sides:
        raise InvalidInput("the samples hold no picture: give a folder or a zip of picture files")
    first, folders = next(iter(sides)), {path.parent for path in sides}
    nested = next((path for path in sides if not folders.isdisjoint(path.parent.parents)), None)
    if nested and deep is None:
        raise InvalidInput(
            f"there are pictures in {nested.parent.name}/, and others in a folder above it: give "
            "samples_find_deep=True to score them all, or False to leave subfolders out"
        )
    if odd := next((path for path in sides if sides[path] != sides[first]), None):
        raise InvalidInput(f"{odd} and {first} differ in size: keep only the samples there")
    return sorted(map(os.path.realpath, sides)), sides[first]


def _files_in(folder: Path, deep: bool, seen: set[Path]) -> Iterator[Path]:
    """Hidden files are not samples: macOS writes a ._NAME.png beside each, or into __MACOSX."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if not path.is_dir():
            yield path
        elif deep and path.resolve() not in seen:
            yield from _files_in(path, deep, seen)


def _sides_of(path: Path, picture_suffixes: set[str]) -> tuple[int, int] | None:
    """Return None for a file that is no picture, such as a table of labels."""
    try:
        image = Image.open(path)
    except (OSError, ValueError) as error:
        media_type = mimetypes.guess_type(path.name)[0] or ""
        if path.suffix.lower() in picture_suffixes or media_type.startswith("image/"):
            raise InvalidInput(f"{path} cannot be read ({error}): convert or remove it") from None
        return None
    with image:
        if image.format in _NOT_PICTURES:
            return None
        if ImageMode.getmode(image.mode).typestr not in ("|u1", "|b1"):  # Pillow would clip it
            raise InvalidInput(f"{path} has more than 8 bits a channel: save it with 8")
        if image.format != "MPO" and getattr(image, "is_animated", False):  # that is a JPEG
            raise InvalidInput(f"{path} holds several pictures: give each a file, or remove it")
        return image.height, image.width
