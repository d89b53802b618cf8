"""The samples of an unfinished collection, in a folder beside where its result will be.

    samples.npz.parts/ID.part    an .npz of `numbers`, uint8 NHWC `levels`, and JSON `about` them

A part appears whole, by a rename, and never changes. The result is in place before any part is
deleted. So ranks need no lock to be right, and a kill at any point loses nothing. The lock only
spares them from all merging at once.
"""

import json
import math
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from batchwell._disk import sync
from batchwell._protocol.wire import Array
from batchwell._samples import files
from batchwell._samples.export import piece_size
from batchwell.errors import InvalidInput, StateMismatch, differences


class Parts:
    """What this process has seen of the folder. `about` must be the same in every part."""

    def __init__(self, result: Path, about: dict[str, Any] | None = None) -> None:
        self.result, self.folder = result, files.parts_folder(result)
        self.about = json.loads(json.dumps(about))  # None takes the first part's
        self.on_disk = np.zeros(about["total"] if about else 0, bool)
        self._shape: list[int] | None = None
        self._seen: set[Path] = set()

    @property
    def is_complete(self) -> bool:
        return bool(self._seen and self.on_disk.all())

    def scan(self) -> None:
        with self._unless_merged_meanwhile():
            for path in sorted(set(self.folder.glob("*.part")) - self._seen):
                about, numbers = _read(path, "about", "numbers")
                about = json.loads(about.item())
                self._check(about.pop("shape"), about)
                self.on_disk[numbers] = True
                self._seen.add(path)

    def add(self, numbers: Array, levels: Array) -> None:
        self._check(list(levels.shape[1:]), self.about)
        path = self.folder / f"{uuid.uuid4().hex}.part"
        about = json.dumps({**self.about, "shape": self._shape})
        with self._unless_merged_meanwhile():
            with (unfinished := path.with_suffix(".unfinished")).open("wb") as file:
                np.savez(file, about=about, numbers=numbers, levels=levels)
            sync(unfinished)
            unfinished.replace(path)
            sync(self.folder)
            self._seen.add(path)
        self.on_disk[numbers] = True

    def merge(self, converter: files.Converter, wait: bool) -> None:
        """Write the result of a complete set, unless another process is doing that."""
        with self._unless_merged_meanwhile(), files.locked(self.folder / "lock", wait) as got:
            if not got:
                return
            if not files.is_taken(self.result):
                self._write_result(converter)
        self.delete()

    def delete(self) -> None:
        if self.about and files.count_samples(self.result) != self.about["total"]:
            raise InvalidInput(
                f"{self.result} is in the way of the samples in {self.folder}: move it, and "
                "collect again"
            )
        shutil.rmtree(self.folder, ignore_errors=True)

    def _write_result(self, converter: files.Converter) -> None:
        kind, built = files.kind_of(self.result), self.folder / f"{uuid.uuid4().hex}.merging"
        with tempfile.TemporaryFile(dir=self.folder) as file:
            files.write(kind, self._in_order(file), built, converter)
        for path in (*built.glob("*"), built):  # the parts are about to go
            sync(path)
        if not files.is_taken(self.result):
            built.replace(self.result)
            sync(self.result.parent)

    def _in_order(self, file: IO[bytes]) -> Iterator[Array]:
        """Ranks' numbers interleave, so each sample is first put in its place in a file."""
        assert self._shape
        nbytes = math.prod(self._shape)
        for path in sorted(self._seen):
            for number, image in zip(*_read(path, "numbers", "levels"), strict=True):
                file.seek(int(number) * nbytes)
                file.write(image.tobytes())
        file.seek(0)
        while piece := file.read(piece_size(self._shape) * nbytes):
            yield np.frombuffer(piece, np.uint8).reshape(-1, *self._shape)

    def _check(self, shape: list[int], about: dict[str, Any]) -> None:
        if self.about is None:
            self.about, self.on_disk = about, np.zeros(about["total"], bool)
        if changed := differences(about, self.about):
            raise StateMismatch(
                f"{self.folder} holds samples that were collected with {changed}: "
                "give every rank those values, pick another path, or delete that folder"
            )
        self._shape = self._shape or shape
        if shape != self._shape:
            raise InvalidInput(
                f"these samples are {shape} (H, W, C), and others in {self.folder} are "
                f"{self._shape}: give one shape"
            )

    @contextmanager
    def _unless_merged_meanwhile(self) -> Iterator[None]:
        """Another process may finish the result, and delete the folder under this one."""
        try:
            yield
        except OSError:
            if not files.is_taken(self.result):
                raise


def _read(path: Path, *names: str) -> list[Array]:
    try:
        with path.open("rb") as file, np.load(file) as part:
            return [part[name] for name in names]
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidInput(
            f"{path} is damaged ({error}): delete it, and collect again to make its samples anew"
        ) from None
