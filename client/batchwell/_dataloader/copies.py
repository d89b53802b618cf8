"""The stored copy of a torchvision dataset's images, which is made once for all runs and ranks."""

import os
import pickle
import subprocess
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from batchwell._core.arrays import NDArray
from batchwell._core.private import alone_with, locked
from batchwell._dataloader.known import Known
from batchwell._dataloader.notices import CannotHelp, waiting_for
from batchwell._dataloader.service import run_module

_FORMAT = 1  # raise it when an import would store something else


class Copy:
    """It is not deleted for as long as this object lives."""

    def __init__(self, cache: Path, known: Known, used: Sequence[int] | None) -> None:
        keys, content = known.to_store(used)
        self._cache, self.name = cache, f"{_FORMAT}-{content}"
        self._rows = dict(zip(keys, count()))
        held = locked(self._mark, shared=True)
        assert held
        weakref.finalize(self, held.close)
        self.note_use()
        self.store(known, keys, None)

    def rows(self, keys: Sequence[Hashable]) -> NDArray | None:
        """Return None if it lacks any of these images."""
        with suppress(KeyError):
            return np.fromiter(map(self._rows.__getitem__, keys), np.int64, len(keys))
        return None

    def note_use(self) -> None:
        with suppress(OSError):
            os.utime(self._mark)

    def store(self, known: Known, keys: list[Hashable], before: int | None) -> None:
        """Do nothing unless the copy's stamp is still that, which is None if there is no copy."""
        if self.stamp() != before:
            return
        with ExitStack() as stack:
            with waiting_for("another process, which is reading the same images"):
                stack.enter_context(alone_with(self._cache / "storing" / self.name))
            if self.stamp() == before:
                self._import(known.content(keys), len(keys))

    @property
    def _mark(self) -> Path:
        return self._cache / "used" / self.name

    @property
    def _list(self) -> Path:
        return self._cache / "datasets" / self.name / "versions.json"

    def stamp(self) -> int | None:
        with suppress(FileNotFoundError):
            return self._list.stat().st_mtime_ns
        return None

    def _import(self, content: Iterator[Any], total: int) -> None:
        """The importer says how many are done, line by line, or else why it has stopped."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        child, said = run_module("ingest.copies", self._cache, self.name, **pipes), ""
        sender = threading.Thread(target=_send, args=(content, child.stdin), daemon=True)
        bar = tqdm(desc="batchwell reads the images (first run only)", total=total, unit=" images")
        try:
            sender.start()
            for line in child.stdout or ():
                if line.strip().isdigit():
                    bar.update(int(line) - bar.n)
                else:
                    said = line.decode(errors="replace").strip() or said
            if status := child.wait():
                raise CannotHelp(said or f"its importer ended with the status {status}")
        finally:
            bar.close()
            child.kill()
            sender.join()
            with suppress(OSError), child:  # which closes the pipes
                pass


def _send(content: Iterator[Any], pipe: IO[bytes]) -> None:
    """The pipe then stays open: the importer ends if it closes."""
    with suppress(OSError):
        for each in content:
            pickle.dump(each, pipe, 5)
        pickle.dump(None, pipe)
        pipe.flush()
