"""Decodes image files on all cores, in order, with a bounded number under way."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.pillow import BadImage, ignore_warnings
from batchwell._core.schema import IMAGE
from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.decoders.pages import PixelFlags, has_colour
from batchwell_service.ingest.columns.rows import ImageValue
from batchwell_service.ingest.samples import Decoded, Rules, decode_sample
from batchwell_service.ingest.shaping import Shaping
from batchwell_service.ingest.source.contents import CHUNK_BYTES, Chunk, Encoded, Partner

_TASK_IMAGES = 256


class MixedSizes(InvalidInput):
    """The images of the column that it names cannot go into one array."""


Result = list[Decoded] | BatchwellError  # of a file
Task = tuple[list[Encoded], Future[list[Result]]]


class FileDecoder:
    """Decodes a source's image files, and notes those that it skips."""

    def __init__(
        self,
        shaping: Shaping,
        flags: PixelFlags,
        skip_bad: bool,
        workers: int,
        kept: Collection[str] = (),
    ) -> None:
        self.shaping, self._flags, self._skip_bad, self._workers = shaping, flags, skip_bad, workers
        self.kept, self._modes = kept, dict[str, str]()
        self.skipped: list[str] = []  # why, for each file
        self._applied = shaping  # with CelebA's defaults, if they were used
        self._used_flags: set[str] = set()
        # For each column, the highest level and name of each 16-bit file that declares no depth.
        self._highest = defaultdict[str, list[tuple[int, str]]](list)
        self._shapes: dict[str, tuple[int, ...]] = {}  # of each column of images
        self._first_arrays: dict[tuple[str, str], tuple[str, str]] = {}  # by split and column

    def provenance(self) -> dict[str, object]:
        """Return the flags that changed the levels, after the files have been decoded."""
        shaped = {**self._applied._asdict(), "crop": list(self._applied.crop or ())}.items()
        return {
            **{flag: value for flag, value in shaped if value and flag != "celeba"},
            **{flag: getattr(self._flags, flag) for flag in sorted(self._used_flags)},
            "files_skipped": len(self.skipped),
        }

    def runs(
        self, images: Callable[[], Iterator[Encoded]]
    ) -> Generator[list[tuple[Encoded, Decoded]], None, None]:
        """Yield the good files' images in order, a few MiB at a time."""
        with warnings.catch_warnings():
            ignore_warnings()
            with closing(self._decode_all(self._with_modes(images))) as tasks:
                for files, results in tasks:
                    yield list(self._good(files, results))
        self._check_depth()

    def chunks(self, images: Callable[[], Iterator[Encoded]]) -> Generator[Chunk, None, None]:
        """Yield the images as arrays, or raise `MixedSizes`."""
        with closing(self.runs(images)) as runs:
            for run in runs:
                for split, pairs in groupby(run, lambda pair: pair[0].split):
                    files, decoded = zip(*pairs, strict=True)
                    if IMAGE not in self._shapes:
                        self._applied = self.shaping.fitted(*decoded[0].size)
                    for each in decoded:
                        self._check_shape(IMAGE, each.image)
                    labels = np.array([file.label for file in files])
                    levels = np.stack([each.image.levels for each in decoded])
                    yield Chunk(split, levels, labels, list(map(row_of, files, decoded)))

    def _with_modes(self, images: Callable[[], Iterator[Encoded]]) -> Iterator[Encoded]:
        """Settle whether a column is grey or RGB before the first of its files passes."""

        def settle(column: str, files: Iterable[Encoded | Partner]) -> None:
            colour = any(has_colour(each.data, each.name, self._flags) for each in files)
            self._modes[column] = "RGB" if colour else "L"

        settle(IMAGE, images())
        for file in images():
            for column, partner in _partners(file).items():
                if partner.kind == "image" and column not in self._modes:
                    settle(column, filter(None, (_partners(f).get(column) for f in images())))
            yield file

    def _admit(self, file: Encoded, sample: Decoded) -> None:
        for column, value in {IMAGE: sample.image, **sample.partners}.items():
            source = file.others.get(column)
            name = source.name if isinstance(source, Partner) else file.name
            if isinstance(value, ImageValue):
                self._used_flags.update(value.flags)
                if value.highest is not None:
                    self._highest[column].append((value.highest, name))
                if column != IMAGE and not (value.kept or self.shaping.ops):
                    self._check_shape(column, value)
            elif isinstance(value, np.ndarray):
                kind = f"{value.dtype} {value.shape}"
                first = self._first_arrays.setdefault((file.split, column), (kind, name))
                if kind != first[0]:
                    raise InvalidInput(
                        f"{name} is {kind}, and {first[1]} is {first[0]}: give all of {column} one "
                        "shape and dtype"
                    )

    def _check_shape(self, column: str, image: ImageValue) -> None:
        if self._shapes.setdefault(column, image.levels.shape) != image.levels.shape:
            raise MixedSizes(column)

    def _good(
        self, files: list[Encoded], results: list[Result]
    ) -> Iterator[tuple[Encoded, Decoded]]:
        for file, result in zip(files, results, strict=True):
            if isinstance(result, list):
                for sample in result:
                    self._admit(file, sample)
                    yield file, sample
            elif not isinstance(result, BadImage):
                raise result
            elif self._skip_bad:
                self.skipped.append(str(result))
            else:
                raise InvalidInput(f"{result}; mend it, or add --skip-bad")

    def _check_depth(self) -> None:
        """A camera's 12 bits in 16-bit files would become the levels 0..15."""
        for files in map(sorted, self._highest.values()):
            (highest, name), (low, dark) = files[-1], files[(len(files) - 1) // 4]
            if (bits := highest.bit_length()) < 16:
                raise InvalidInput(
                    "the 16-bit files declare no depth, and their highest level is only "
                    f"{highest:,}, in {name}: give --bits {max(bits, 8)} if the levels have that "
                    "many bits, or --bits 16 if the images are that dark"
                )
            if low.bit_length() <= 14:
                raise InvalidInput(
                    f"the 16-bit files declare no depth, and {name} reaches {highest:,}, but a "
                    f"quarter or more stay within {low:,}, as {dark} does: give --bits 16 if those "
                    "are that dark, or else save all with one depth"
                )

    def _rules(self) -> Rules:
        return Rules(self.shaping, self._flags, {**self._modes}, self.kept)

    def _decode_all(
        self, files: Iterator[Encoded]
    ) -> Generator[tuple[list[Encoded], list[Result]], None, None]:
        # The first are decoded here: they give the size of a task, and may be all that there is.
        per_task = 1
        for count, file in enumerate(files):
            yield [file], (results := _decode_task([file], self._rules()))
            if count >= _TASK_IMAGES:
                per_task = _images_per_task(results)
                break
        else:
            return
        pool = _pool(self._workers)
        under_way: deque[Task] = deque()

        def start(task: list[Encoded]) -> Task:
            return task, pool.submit(_decode_task, list(map(_only_files, task)), self._rules())

        try:
            while (task := list(islice(files, per_task))) or under_way:
                if task:
                    under_way.append(start(task))
                while under_way and (not task or len(under_way) > 2 * self._workers):
                    oldest, promise = under_way.popleft()
                    per_task = _images_per_task(results := promise.result())
                    if left_over := oldest[len(results) :]:
                        under_way.appendleft(start(left_over))
                    yield oldest[: len(results)], results
        except BrokenProcessPool:
            raise BatchwellError("a decoding process died, perhaps for lack of memory") from None
        finally:
            pool.shutdown(cancel_futures=True)


def row_of(file: Encoded, decoded: Decoded) -> dict[str, Any]:
    return {**file.others, **decoded.partners}


def _partners(file: Encoded) -> dict[str, Partner]:
    return {column: each for column, each in file.others.items() if isinstance(each, Partner)}


def _only_files(file: Encoded) -> Encoded:
    """Plain values need not travel to a worker."""
    return file._replace(others=_partners(file)) if file.others else file


def _images_per_task(results: list[Result]) -> int:
    return max(
        1, min(_TASK_IMAGES, len(results) * CHUNK_BYTES // (sum(map(_nbytes, results)) or 1))
    )


def _nbytes(result: Result) -> int:
    return sum(sample.nbytes for sample in result) if isinstance(result, list) else 0


def _decode_task(files: list[Encoded], rules: Rules) -> list[Result]:
    """Decode the files, or only the first of them if they prove far larger than those before."""
    results: list[Result] = []
    nbytes = 0
    for file in files:
        try:
            results.append(decode_sample(file, rules))
        except BatchwellError as error:
            results.append(error)
        if (nbytes := nbytes + _nbytes(results[-1])) > 3 * CHUNK_BYTES:
            break
    return results


def _pool(workers: int) -> Executor:
    """A spawned process first enters the working folder by name, which `sudo -u` may not allow."""
    with suppress(OSError):
        if os.access(Path.cwd(), os.X_OK):
            return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    return ThreadPoolExecutor(workers)


def _start_worker() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    ignore_warnings()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=watch, daemon=True).start()
