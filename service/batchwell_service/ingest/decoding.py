"""Decodes image files on all cores, in order, with a bounded number under way."""

import multiprocessing
import os
import signal
import threading
import warnings
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.decoders.kept import choose_decoder
from batchwell_service.decoders.pillow import (
    BadImage,
    as_levels,
    decode,
    has_colour,
    ignore_warnings,
)
from batchwell_service.ingest.shaping import Shaping
from batchwell_service.ingest.source.contents import CHUNK_BYTES, Chunk, Encoded
from batchwell_service.store.packed_writer import KeptFile
from batchwell_service.system.cores import usable_cores

_TASK_IMAGES = 256


class MixedSizes(InvalidInput):
    """The images cannot go into one array."""


class Decoded(NamedTuple):
    """An image's CHW levels, and its file if that is to be kept."""

    levels: NDArray
    kept: KeptFile | None


Result = Decoded | BatchwellError
Task = tuple[list[Encoded], Future[list[Result]]]


class FileDecoder:
    """Decodes a source's image files, and notes those that it skips."""

    def __init__(self, shaping: Shaping, skip_bad: bool) -> None:
        self.shaping, self._skip_bad = shaping, skip_bad
        self.skipped: list[str] = []  # why, for each file
        self.applied = shaping  # with CelebA's defaults, if they were used

    def runs(
        self, images: Callable[[], Iterator[Encoded]]
    ) -> Generator[list[tuple[Encoded, Decoded]], None, None]:
        """Yield the good files in order, a few MiB at a time."""
        with warnings.catch_warnings():
            ignore_warnings()
            mode = "RGB" if any(has_colour(file.data) for file in images()) else "L"
            with closing(self._decode_all(images(), mode)) as tasks:
                for files, results in tasks:
                    yield list(self._good(files, results))

    def chunks(self, images: Callable[[], Iterator[Encoded]]) -> Generator[Chunk, None, None]:
        """Yield the images as arrays, or raise `MixedSizes`."""
        shape = None
        with closing(self.runs(images)) as runs:
            for run in runs:
                for split, pairs in groupby(run, lambda pair: pair[0].split):
                    files, decoded = zip(*pairs, strict=True)
                    if shape is None:
                        shape = decoded[0].levels.shape
                        self.applied = self.shaping.fitted(*decode(files[0].data, "", "L").size)
                    if any(each.levels.shape != shape for each in decoded):
                        raise MixedSizes
                    labels = np.array([file.label for file in files])
                    yield Chunk(split, np.stack([each.levels for each in decoded]), labels)

    def _good(
        self, files: list[Encoded], results: list[Result]
    ) -> Iterator[tuple[Encoded, Decoded]]:
        for file, result in zip(files, results, strict=True):
            if isinstance(result, Decoded):
                yield file, result
            elif not isinstance(result, BadImage):
                raise result
            elif self._skip_bad:
                self.skipped.append(str(result))
            else:
                raise InvalidInput(f"{result}; mend it, or add --skip-bad")

    def _decode_all(
        self, files: Iterator[Encoded], mode: str
    ) -> Generator[tuple[list[Encoded], list[Result]], None, None]:
        # The first are decoded here: they give the size of a task, and may be all that there is.
        per_task = 1
        for count, file in enumerate(files):
            yield [file], (results := _decode_task([file], mode, self.shaping))
            if count >= _TASK_IMAGES:
                per_task = _images_per_task(results)
                break
        else:
            return
        cores = usable_cores()
        pool = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _start_worker)
        under_way: deque[Task] = deque()

        def start(task: list[Encoded]) -> Task:
            return task, pool.submit(_decode_task, task, mode, self.shaping)

        try:
            while (task := list(islice(files, per_task))) or under_way:
                if task:
                    under_way.append(start(task))
                while under_way and (not task or len(under_way) > 2 * cores):
                    oldest, promise = under_way.popleft()
                    per_task = _images_per_task(results := promise.result())
                    if left_over := oldest[len(results) :]:
                        under_way.appendleft(start(left_over))
                    yield oldest[: len(results)], results
        except BrokenProcessPool:
            raise BatchwellError("a decoding process died, perhaps for lack of memory") from None
        finally:
            pool.shutdown(cancel_futures=True)


def _images_per_task(results: list[Result]) -> int:
    return max(
        1, min(_TASK_IMAGES, len(results) * CHUNK_BYTES // (sum(map(_nbytes, results)) or 1))
    )


def _nbytes(result: Result) -> int:
    return result.levels.nbytes if isinstance(result, Decoded) else 0


def _decode_task(files: list[Encoded], mode: str, shaping: Shaping) -> list[Result]:
    """Decode the files, or only the first of them if they prove far larger than those before."""
    results: list[Result] = []
    nbytes = 0
    for file in files:
        try:
            results.append(_decode_one(file, mode, shaping))
        except BatchwellError as error:
            results.append(error)
        if (nbytes := nbytes + _nbytes(results[-1])) > 3 * CHUNK_BYTES:
            break
    return results


def _decode_one(file: Encoded, mode: str, shaping: Shaping) -> Decoded:
    if not shaping.keep_files:
        return Decoded(shaping.apply(decode(file.data, file.name, mode), file.name), None)
    try:
        data = file.data if isinstance(file.data, bytes) else Path(file.data).read_bytes()
    except OSError as error:
        raise BadImage(f"{file.name} cannot be read: {error.strerror}") from None
    levels = as_levels(decode(data, file.name, mode))
    crc = zlib.crc32(np.ascontiguousarray(levels.transpose(1, 2, 0)).data)
    kept = KeptFile(file.name, data, choose_decoder(data, levels), crc)
    return Decoded(np.ascontiguousarray(levels), kept)


def _start_worker() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    ignore_warnings()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=watch, daemon=True).start()
