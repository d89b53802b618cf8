"""What a file that no layout has read seems to hold, by its first bytes."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Set
from contextlib import closing, suppress
from pathlib import Path

from batchwell._core.pillow import OTHER_IMAGES
from batchwell_service.ingest.files.archives import tar_members
from batchwell_service.ingest.source.tree import is_image, stem_of

_SIGNATURES = {
    **OTHER_IMAGES,
    "AVIF": rb"....ftypavi",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "TIFF or camera RAW": rb"II[*+RU]|MM\0[*+]|FUJIFILM|....ftypcrx",
}
# Formats that have no signature, or whose name is that of their suffix.
_SUFFIXES = re.compile(
    r".*\.(hei[cf]|jp2|j2k|jxl|dcm|exr|hdr|pfm|tga|pcx|psd|qoi|dds|pnm|pam|dib|apng|fits|nii|raw)"
    r"(\.gz)?",
    re.IGNORECASE,
)
_MEMBERS = 200
_TEXT_BYTES = 1 << 16


def image_format(path: Path) -> str | None:
    if named := _SUFFIXES.fullmatch(path.name):
        return named[1].upper()
    start = _start(path, 132)
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start, re.S)), None)


def packed_images(archive: Path) -> list[str]:
    """Return the images in an archive, as far as it can be read. A tar must begin with some."""
    names: list[str] = []
    with suppress(OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile):
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as opened:
                names = opened.namelist()
        else:
            with closing(tar_members(archive)) as members:
                for _, member in members:
                    names.append(member.name.removeprefix("./"))
                    if len(names) == _MEMBERS and not any(map(is_image, names)):
                        break
    paths = (name.replace("\\", "/") for name in names)
    return [path for path in paths if is_image(path) and "/." not in f"/{path}"]


def may_have_labels(path: Path, image_stems: Set[str]) -> bool:
    """Whether a JSON file has a key such as `label`, or names several of the images."""
    text = (
        _start(path, _TEXT_BYTES).decode(errors="replace") if path.suffix.lower() == ".json" else ""
    )
    strings = re.findall(r'"([^"]*)"', text)
    named = image_stems & {stem_of(s) if is_image(s) else s for s in strings}
    return len(named) > 1 or bool(
        re.search(r'(?i)"(labels?|class|category)(_?(id|name))?"\s*:', text)
    )


def _start(path: Path, count: int) -> bytes:
    if not path.is_file():  # a broken link, or a pipe, which would never answer
        return b""
    with suppress(OSError), path.open("rb") as file:
        return file.read(count)
    return b""
