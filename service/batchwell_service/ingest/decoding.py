"""Decodes image files on all cores, in order, with a bounded number under way."""

import io
import multiprocessing
import os
import signal
import threading
import warnings
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from batchwell._core.arrays import NDArray
from batchwell.errors import BatchwellError, InvalidInput, TooLarge
from batchwell_service.decoders.kept import choose_decoder
from batchwell_service.decoders.pages import Page, PixelFlags, has_colour, read_pages
from batchwell_service.decoders.pillow import BadImage, as_levels, blaming, ignore_warnings
from batchwell_service.ingest.shaping import Shaping
from batchwell_service.ingest.source.contents import CHUNK_BYTES, Chunk, Encoded
from batchwell_service.store.columns.image import KeptFile

_TASK_IMAGES = 256
_MAX_FILE_LEVELS = 1 << 30  # all the pages of a file are held at once


class MixedSizes(InvalidInput):
    """The images cannot go into one array."""


class Decoded(NamedTuple):
    """An image's CHW levels, and its file if that is to be kept."""

    levels: NDArray
    kept: KeptFile | None
    size: tuple[int, int]  # its width and height before it was shaped
    highest: int | None  # these two are its `Page`'s
    flags: tuple[str, ...]


Result = list[Decoded] | BatchwellError  # of a file
Task = tuple[list[Encoded], Future[list[Result]]]


class FileDecoder:
    """Decodes a source's image files, and notes those that it skips."""

    def __init__(self, shaping: Shaping, flags: PixelFlags, skip_bad: bool, workers: int) -> None:
        self.shaping, self._flags, self._skip_bad, self._workers = shaping, flags, skip_bad, workers
        self.skipped: list[str] = []  # why, for each file
        self._applied = shaping  # with CelebA's defaults, if they were used
        self._used_flags: set[str] = set()
        self._brightest: tuple[int, str] | None = None  # of the 16-bit files that declare no depth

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
            colour = any(has_colour(file.data, file.name, self._flags) for file in images())
            with closing(self._decode_all(images(), "RGB" if colour else "L")) as tasks:
                for files, results in tasks:
                    yield list(self._good(files, results))
        self._check_depth()

    def chunks(self, images: Callable[[], Iterator[Encoded]]) -> Generator[Chunk, None, None]:
        """Yield the images as arrays, or raise `MixedSizes`."""
        shape = None
        with closing(self.runs(images)) as runs:
            for run in runs:
                for split, pairs in groupby(run, lambda pair: pair[0].split):
                    files, decoded = zip(*pairs, strict=True)
                    if shape is None:
                        shape = decoded[0].levels.shape
                        self._applied = self.shaping.fitted(*decoded[0].size)
                    if any(each.levels.shape != shape for each in decoded):
                        raise MixedSizes
                    labels = np.array([file.label for file in files])
                    levels = np.stack([each.levels for each in decoded])
                    yield Chunk(split, levels, labels, [file.others for file in files])

    def _good(
        self, files: list[Encoded], results: list[Result]
    ) -> Iterator[tuple[Encoded, Decoded]]:
        for file, result in zip(files, results, strict=True):
            if isinstance(result, list):
                for page in result:
                    self._used_flags.update(page.flags)
                    if page.highest is not None:
                        self._brightest = max(self._brightest or (0, ""), (page.highest, file.name))
                    yield file, page
            elif not isinstance(result, BadImage):
                raise result
            elif self._skip_bad:
                self.skipped.append(str(result))
            else:
                raise InvalidInput(f"{result}; mend it, or add --skip-bad")

    def _check_depth(self) -> None:
        """A camera's 12 bits in 16-bit files would become the levels 0..15."""
        if self._brightest and (bits := self._brightest[0].bit_length()) < 16:
            highest, name = self._brightest
            raise InvalidInput(
                f"the 16-bit files declare no depth, and their highest level is only {highest:,}, "
                f"in {name}: give --bits {max(bits, 8)} if the levels have that many bits, or "
                "--bits 16 if the images are that dark"
            )

    def _decode_all(
        self, files: Iterator[Encoded], mode: str
    ) -> Generator[tuple[list[Encoded], list[Result]], None, None]:
        # The first are decoded here: they give the size of a task, and may be all that there is.
        per_task = 1
        for count, file in enumerate(files):
            yield [file], (results := _decode_task([file], mode, self.shaping, self._flags))
            if count >= _TASK_IMAGES:
                per_task = _images_per_task(results)
                break
        else:
            return
        pool = _pool(self._workers)
        under_way: deque[Task] = deque()

        def start(task: list[Encoded]) -> Task:
            return task, pool.submit(_decode_task, task, mode, self.shaping, self._flags)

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


def _images_per_task(results: list[Result]) -> int:
    return max(
        1, min(_TASK_IMAGES, len(results) * CHUNK_BYTES // (sum(map(_nbytes, results)) or 1))
    )


def _nbytes(result: Result) -> int:
    return sum(page.levels.nbytes for page in result) if isinstance(result, list) else 0


def _decode_task(
    files: list[Encoded], mode: str, shaping: Shaping, flags: PixelFlags
) -> list[Result]:
    """Decode the files, or only the first of them if they prove far larger than those before."""
    results: list[Result] = []
    nbytes = 0
    for file in files:
        try:
            results.append(_decode_file(file, mode, shaping, flags))
        except BatchwellError as error:
            results.append(error)
        if (nbytes := nbytes + _nbytes(results[-1])) > 3 * CHUNK_BYTES:
            break
    return results


def _decode_file(file: Encoded, mode: str, shaping: Shaping, flags: PixelFlags) -> list[Decoded]:
    data, decoded, nbytes = file.data, [], 0
    if shaping.keep_files and isinstance(data, str):  # read once, so that what is kept was decoded
        with blaming(file.name):
            data = Path(data).read_bytes()
    with closing(read_pages(data, file.name, mode, flags)) as pages:
        for page in pages:
            levels, kept = as_levels(page.image), None
            if shaping.keep_files:
                levels, kept = np.ascontiguousarray(levels), _kept(page, levels)
            else:
                levels = shaping.apply(levels, page.name)
            decoded.append(Decoded(levels, kept, page.image.size, page.highest, page.flags))
            if (nbytes := nbytes + levels.nbytes) > _MAX_FILE_LEVELS:
                raise TooLarge(
                    f"{file.name}'s pages are past the limit of 1 GiB of levels: split the file, "
                    "or shrink them with --size"
                )
    return decoded


def _kept(page: Page, levels: NDArray) -> KeptFile:
    """Where the service would read the file otherwise, a PNG of the levels takes its place."""
    pixels = np.ascontiguousarray(levels.transpose(1, 2, 0))
    if not isinstance(data := page.file, bytes):
        bare = Image.frombytes(page.image.mode, page.image.size, pixels.tobytes())  # no metadata
        bare.save(png := io.BytesIO(), "PNG", compress_level=1)
        data = png.getvalue()
    return KeptFile(data, choose_decoder(data, levels), zlib.crc32(pixels.data))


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
