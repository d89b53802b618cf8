"""Unpacks zip and tar files. Only regular files are written, and only under the given folder."""

import os
import posixpath
import re
import shutil
import tarfile
import zipfile
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.ingest.files.faults import check_unpacked, naming_damage

ARCHIVE_SUFFIX = r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))"

_MAX_MEMBERS = 5_000_000
_UTF8_FLAG = 1 << 11


def without_archive_suffix(name: str) -> str:
    return re.sub(f"{ARCHIVE_SUFFIX}$", "", name, flags=re.IGNORECASE)


def tar_members(path: Path) -> Generator[tuple[tarfile.TarFile, tarfile.TarInfo], None, None]:
    """Yield each member with its open archive, in bounded memory, and notice a cut."""
    with tarfile.open(path, tarinfo=_WholeHeader) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # 0.5 KB for each
            yield archive, member
        assert archive.fileobj
        archive.fileobj.read(1 << 20)  # the checksum of a compressed tar lies past its padding


class Unpacker:
    """Unpacks an archive, and any archives inside it, within one allowance."""

    def __init__(self, outermost: Path) -> None:
        self._outermost, self._bytes, self._members = outermost, 0, 0

    def unpack(self, path: Path, folder: Path) -> None:
        folder.mkdir()
        with naming_damage(path):
            if tarfile.is_tarfile(path):
                self._unpack_tar(path, folder)
            elif zipfile.is_zipfile(path):
                self._unpack_zip(path, folder)
            else:
                with path.open("rb") as file:
                    start = file.read(24)
                raise InvalidInput(
                    f"{path.name} is not an archive, or only part of one: it begins {start!r}. "
                    "A failed download often saves a web page instead; fetch it again"
                )

    def _unpack_zip(self, path: Path, folder: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if each.filename[-1:] not in "/\\"]
            self._count(sum(member.file_size for member in members), len(members))
            for member in members:
                name = member.filename
                if not member.flag_bits & _UTF8_FLAG:  # as unzip does, take the bytes as they are
                    name = os.fsdecode(member.orig_filename.encode("cp437").partition(b"\0")[0])
                _write(archive.open(member), _place(folder, name, path))

    def _unpack_tar(self, path: Path, folder: Path) -> None:
        links = []
        with closing(tar_members(path)) as members:
            for archive, member in members:
                self._count(member.size, 1)
                if member.isreg() and (file := archive.extractfile(member)):
                    _write(file, _place(folder, member.name, path))
                elif member.islnk() or member.issym():
                    start = posixpath.dirname(member.name) if member.issym() else ""
                    links.append((member.name, posixpath.join(start, member.linkname)))
        for name, target in links:
            original = _place(folder, posixpath.normpath(target), path)
            if not original.is_file():
                raise InvalidInput(
                    f"{name!r} in {path.name} links to no file of that archive: unpack it first"
                )
            (link := _place(folder, name, path)).parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(original)

    def _count(self, nbytes: int, members: int) -> None:
        self._bytes, self._members = self._bytes + nbytes, self._members + members
        check_unpacked(self._outermost, self._bytes)
        if self._members > _MAX_MEMBERS:
            raise TooLarge(f"{self._outermost.name} has more than {_MAX_MEMBERS:,} files")


class _WholeHeader(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the archive's end, and drops the rest."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if archive.offset and type(error).__name__ != "EOFHeaderError":
                raise tarfile.ReadError(error) from None
            raise


def _place(folder: Path, member: str, archive: Path) -> Path:
    parts = member.replace("\\", "/").split("/")
    if ".." in parts:
        raise InvalidInput(f"{archive.name} has {member!r:.200}, which points outside the archive")
    return folder.joinpath(*parts)


def _write(file: IO[bytes], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with file, target.open("wb") as out:
        shutil.copyfileobj(file, out)
