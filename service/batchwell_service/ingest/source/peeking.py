"""What a file that no layout has read seems to hold, by its first bytes."""

import re
import tarfile
import zipfile
import zlib
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from batchwell_service.ingest.files.archives import tar_members

_SIGNATURES = {
    "HEIC": rb"....ftyp(hei|hev|mif1|msf1)",
    "AVIF": rb"....ftypavi",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "TIFF or camera RAW": rb"II[*+RU]|MM\0[*+]|FUJIFILM|....ftypcrx",
    "JPEG 2000": rb"\0\0\0\x0cjP|\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL|\xff\x0a",
    "DICOM": rb".{128}DICM",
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


def first_members(archive: Path) -> list[str]:
    """Return some names in an archive, or none if it cannot be read."""
    with suppress(OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile):
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as opened:
                return [name for name in opened.namelist() if "/." not in f"/{name}"]
        with closing(tar_members(archive)) as members:
            names = (member.name.removeprefix("./") for _, member in islice(members, _MEMBERS))
            return [name for name in names if "/." not in f"/{name}"]
    return []


def mentions_labels(path: Path) -> bool:
    """Whether a JSON file has a key such as `label`."""
    key = rb'"(labels?|class|category)(_?(id|name))?"\s*:'
    return path.suffix.lower() == ".json" and bool(re.search(key, _start(path, _TEXT_BYTES), re.I))


def _start(path: Path, count: int) -> bytes:
    if not path.is_file():  # a broken link, or a pipe, which would never answer
        return b""
    with suppress(OSError), path.open("rb") as file:
        return file.read(count)
    return b""
