"""The user's own .npy and .npz files. Their names and keys say what each array is."""

from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from batchwell._core.arrays import NDArray
from batchwell.errors import BatchwellError
from batchwell_service.ingest.arrays.mapping import ArrayHeader, map_npy, map_npz, npz_headers
from batchwell_service.ingest.arrays.named import images_in, read_arrays
from batchwell_service.ingest.arrays.names import Stored
from batchwell_service.ingest.layouts.imagenet_batches import has_batches
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.tree import FileTree

EXPECTS = ".npy or .npz arrays: images and labels, arr_0 and arr_1, or x_train, y_train ..."
RANK = 30


def read(tree: FileTree) -> Contents | None:
    files = tree.find_data(r".*\.np[yz]", _count)
    if not files or (has_batches(tree) and not tree.flags.layout):
        return None

    def opened(file: str, key: str | None) -> nullcontext[NDArray]:
        path = tree.path(file)
        return nullcontext(map_npz(path, key, tree.scratch) if key else map_npy(path, file))

    def arrays_of(file: str) -> list[Stored]:
        headers = _headers(tree.path(file))
        return [
            Stored(
                file, None if [*headers] == ["arr_0"] else key, header, partial(opened, file, key)
            )
            for key, header in headers.items()
        ]

    return read_arrays(tree, "numpy arrays", files, arrays_of)


def _headers(path: Path) -> dict[str | None, ArrayHeader]:
    if path.suffix.lower() == ".npz":
        return dict(npz_headers(path).items())
    array = map_npy(path, path.name)
    return {None: ArrayHeader(array.shape, array.dtype)}


def _count(path: Path) -> int:
    with suppress(BatchwellError):
        return images_in(_headers(path).values())
    return 0
