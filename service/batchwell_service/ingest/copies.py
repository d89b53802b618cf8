"""Stores a torchvision dataset's images for `batchwell.DataLoader`, which runs this module.

Its input is pickles: the options, then a list of paths or chunks of NCHW levels, then None.
"""

import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageFile

from batchwell._core.arrays import NDArray
from batchwell._core.cores import usable_cores
from batchwell._core.pillow import ignore_warnings
from batchwell.errors import BatchwellError, InvalidInput
from batchwell.version import __version__
from batchwell_service.decoders.kept import decode_converted, decoder_fault, kept_as
from batchwell_service.store.columns.image import KeptFile
from batchwell_service.store.columns.packed import Decoder
from batchwell_service.store.store import Store
from batchwell_service.store.unused import delete_unused_copies
from batchwell_service.store.writer import DatasetWriter

_SPLIT, _MOST_THREADS = "train", 16


def store_copy(store: Store, name: str, content: Iterator[Any]) -> Iterator[int]:
    """Yield how many images are done. They have no labels: the dataset itself gives those."""
    ImageFile.LOAD_TRUNCATED_IMAGES = next(content).get("truncated", False)
    with store.workspace() as scratch:
        writer, done = DatasetWriter(scratch / "built"), 0
        for part in content:
            if isinstance(part, np.ndarray):
                writer.add(_SPLIT, part, np.full(len(part), -1))
                yield (done := done + len(part))
                continue
            for levels, kept in _decoded(part):
                writer.add_image(_SPLIT, levels, -1, kept)
                yield (done := done + 1)
        manifest = writer.finish([], {"layout": "torchvision", "batchwell": __version__})
        store.commit(name, writer.folder, manifest, replace=True)


def _decoded(paths: list[bytes]) -> Iterator[tuple[NDArray, KeptFile]]:
    if fault := decoder_fault():
        raise InvalidInput(fault)
    count = min(usable_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(count) as threads:
        under_way = deque[Future[tuple[NDArray, KeptFile]]]()
        for path in paths:
            under_way.append(threads.submit(_decode, os.fsdecode(path)))
            if len(under_way) > 2 * count:
                yield under_way.popleft().result()
        yield from (each.result() for each in under_way)


def _decode(path: str) -> tuple[NDArray, KeptFile]:
    try:
        pixels = decode_converted(data := Path(path).read_bytes(), 3)
    except InvalidInput as error:
        raise InvalidInput(f"{path!r}{str(error).removeprefix('it')}") from None
    levels = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    return levels, kept_as(data, levels, pixels, otherwise=Decoder.CONVERTED)._replace(path=path)


def _content() -> Iterator[Any]:
    """A closed pipe means that the script has gone."""
    yield pickle.load(sys.stdin.buffer)
    while isinstance(part := pickle.load(sys.stdin.buffer), np.ndarray):
        yield part
    if part is not None:
        pickle.load(sys.stdin.buffer)
    threading.Thread(target=lambda: os.read(0, 1) or os._exit(1), daemon=True).start()
    yield from [] if part is None else [part]


if __name__ == "__main__":
    ignore_warnings()
    try:
        delete_unused_copies(cache := Store(Path(sys.argv[1])))
        for number in store_copy(cache, sys.argv[2], _content()):
            print(number, flush=True)
    except (BatchwellError, OSError) as error:
        sys.exit(str(error))
