"""Decodes image files on all cores, in order, with a bounded number under way."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from itertools import groupby, islice

import numpy as np

from batchwell._protocol.wire import Array
from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.sources.contents import CHUNK_BYTES, Chunk, Encoded
from batchwell_service.sources.image_file import BadImage, decode, has_colour
from batchwell_service.sources.shaping import Shaping

Result = Array | BatchwellError
_TASK_IMAGES = 256


class Decoder:
    """Turns a source's image files into chunks, and notes those that it skips."""

    def __init__(self, shaping: Shaping, skip_bad: bool) -> None:
        self._shaping, self._skip_bad = shaping, skip_bad
        self._first: tuple[str, Array] | None = None
        self.skipped: list[str] = []  # why, for each file
        self.applied = shaping  # with CelebA's defaults, if they were used

    def chunks(self, images: Callable[[], Iterator[Encoded]]) -> Generator[Chunk, None, None]:
        mode = "RGB" if any(map(has_colour, images())) else "L"
        with closing(self._decode_all(images(), mode)) as tasks:
            for task, results in tasks:
                good = [pair for pair in zip(task, results, strict=True) if self._accept(*pair)]
                for split, run in groupby(good, lambda pair: pair[0].split):
                    files, arrays = zip(*run, strict=True)
                    yield Chunk(split, np.stack(arrays), np.array([file.label for file in files]))

    def _accept(self, file: Encoded, result: Result) -> bool:
        if isinstance(result, BadImage):
            if not self._skip_bad:
                raise InvalidInput(f"{result}; mend it, or add --skip-bad")
            self.skipped.append(str(result))
            return False
        if isinstance(result, BatchwellError):
            raise result
        if self._first is None:
            self._first = file.name, result
            self.applied = self._shaping.fitted(*decode(file, "L").size)
        name, first = self._first
        if result.shape != first.shape:
            raise InvalidInput(
                f"{name} is {first.shape[2]}x{first.shape[1]}, but {file.name} is "
                f"{result.shape[2]}x{result.shape[1]}: add --size N to give them one size"
            )
        return True

    def _decode_all(
        self, files: Iterator[Encoded], mode: str
    ) -> Generator[tuple[list[Encoded], list[Result]], None, None]:
        # The first are decoded here: they give the size of a task, and may be all that there is.
        for count, file in enumerate(files):
            yield [file], _decode_task([file], mode, self._shaping)
            if count >= _TASK_IMAGES and self._first:
                break
        else:
            return
        per_task = max(1, min(_TASK_IMAGES, CHUNK_BYTES // self._first[1].nbytes))
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        pool = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _end_with_parent)
        under_way: deque[tuple[list[Encoded], Future[list[Result]]]] = deque()
        try:
            while (task := list(islice(files, per_task))) or under_way:
                if task:
                    under_way.append((task, pool.submit(_decode_task, task, mode, self._shaping)))
                if not task or len(under_way) > 2 * (cores or 1):
                    oldest, promise = under_way.popleft()
                    yield oldest, promise.result()
        except BrokenProcessPool:
            raise BatchwellError("a decoding process died, perhaps for lack of memory") from None
        finally:
            pool.shutdown(cancel_futures=True)


def _decode_task(files: list[Encoded], mode: str, shaping: Shaping) -> list[Result]:
    results: list[Result] = []
    for file in files:
        try:
            results.append(shaping.apply(decode(file, mode), file.name))
        except BatchwellError as error:
            results.append(error)
    return results


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=watch, daemon=True).start()
