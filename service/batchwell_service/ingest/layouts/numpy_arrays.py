"""The user's own .npy and .npz files. Their names and keys say what each array is."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

from batchwell._core.arrays import NDArray
from batchwell_service.ingest.arrays.mapping import ArrayHeader, map_npy, map_npz, npz_headers
from batchwell_service.ingest.arrays.named import images_in, read_arrays
from batchwell_service.ingest.layouts.imagenet_batches import has_batches
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.tree import FileTree

EXPECTS = ".npy or .npz arrays: images and labels, arr_0 and arr_1, or x_train, y_train ..."
RANK = 30


def read(tree: FileTree) -> Contents | None:
    files = tree.find_data(r".*\.np[yz]", partial(images_in, _headers))
    if not files or (has_batches(tree) and not tree.flags.layout):
        return None

    def opened(file: str, key: str) -> nullcontext[NDArray]:
        path = tree.path(file)
        return nullcontext(map_npz(path, key, tree.scratch) if key else map_npy(path, file))

    return read_arrays(tree, "numpy arrays", files, _headers, opened, unnamed="arr_0")


def _headers(path: Path) -> dict[str, ArrayHeader]:
    if path.suffix.lower() == ".npz":
        return npz_headers(path)
    array = map_npy(path, path.name)
    return {"": ArrayHeader(array.shape, array.dtype)}
