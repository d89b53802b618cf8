"""The user's own .npy and .npz files. Their names and keys say what each array is."""

from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from batchwell._core.arrays import NDArray
from batchwell.errors import BatchwellError
from batchwell_service.sources.array_names import Stored
from batchwell_service.sources.arrays import Header, map_npy, map_npz, npz_headers
from batchwell_service.sources.contents import Contents
from batchwell_service.sources.readers.imagenet_batches import has_batches
from batchwell_service.sources.source import Source
from batchwell_service.sources.stored_arrays import images_in, read_arrays

EXPECTS = ".npy or .npz arrays: images and labels, arr_0 and arr_1, or x_train, y_train ..."
RANK = 30


def read(source: Source) -> Contents | None:
    files = source.find_data(r".*\.np[yz]", _count)
    if not files or (has_batches(source) and not source.guidance.layout):
        return None

    def opened(file: str, key: str | None) -> nullcontext[NDArray]:
        path = source.path(file)
        return nullcontext(map_npz(path, key, source.scratch) if key else map_npy(path, file))

    def arrays_of(file: str) -> list[Stored]:
        headers = _headers(source.path(file))
        return [
            Stored(
                file, None if [*headers] == ["arr_0"] else key, header, partial(opened, file, key)
            )
            for key, header in headers.items()
        ]

    return read_arrays(source, "numpy arrays", files, arrays_of)


def _headers(path: Path) -> dict[str | None, Header]:
    if path.suffix.lower() == ".npz":
        return dict(npz_headers(path).items())
    array = map_npy(path, path.name)
    return {None: Header(array.shape, array.dtype)}


def _count(path: Path) -> int:
    with suppress(BatchwellError):
        return images_in(_headers(path).values())
    return 0
