"""HDF5 files, whose datasets are named as numpy arrays are. A group may name the split."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.mapping import ArrayHeader
from batchwell_service.ingest.arrays.named import images_in, read_arrays
from batchwell_service.ingest.files.extras import import_extra
from batchwell_service.ingest.files.faults import check_unpacked, expecting_whole
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.tree import FileTree

EXPECTS = "HDF5 files, .h5 or .hdf5: images and labels, x_train and y_train, train/images ..."
RANK = 31

_OTHER_DATA = r".*\.(np[yz]|parquet|arrow|bin|mat|mdb|csv|gz|zip|tar)|.*ubyte|.*_batch"


def read(tree: FileTree) -> Contents | None:
    files = tree.find_data(r".*\.(h5|hdf5?|he5)", count := partial(images_in, _headers))
    if not files:
        return None
    # Beside other data, such a file is usually a Keras model.
    beside_data = tree.images or tree.find(_OTHER_DATA)
    if beside_data and not tree.flags.layout and not tree.count_images(files, count):
        return None

    def opened(file: str, key: str) -> AbstractContextManager[Any]:
        return _opened(tree.path(file), key)

    return read_arrays(tree, "HDF5", files, _headers, opened, unnamed="data")


@contextmanager
def _opened(path: Path, key: str = "/") -> Iterator[Any]:
    h5py = import_extra("h5py", "hdf5", f"reading {path.name}")
    whole = expecting_whole(path.name, "HDF5 file", OSError, KeyError, RuntimeError)
    with whole, h5py.File(path, "r", locking=False) as file:
        yield file[key]


def _headers(path: Path) -> dict[str, ArrayHeader]:
    headers = {}

    def visit(key: str, item: Any) -> None:  # links to other files are not visited
        if getattr(item, "shape", None) is None:
            return
        # A file must not be able to name another on this machine.
        if item.external or item.is_virtual:
            raise InvalidInput(f"{key} in {path.name} lies in other files: import those")
        check_unpacked(path, item.nbytes)
        headers[key] = ArrayHeader(item.shape, item.dtype)

    with _opened(path) as root:
        root.visititems(visit)
    return headers
