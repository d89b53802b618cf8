"""HDF5 files, whose datasets are named as numpy arrays are. A group may name the split."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.ingest.arrays.mapping import ArrayHeader
from batchwell_service.ingest.arrays.named import images_in, read_arrays
from batchwell_service.ingest.arrays.names import Stored
from batchwell_service.ingest.files.extras import import_extra
from batchwell_service.ingest.files.unpacking import check_unpacked
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.tree import FileTree

EXPECTS = "HDF5 files, .h5 or .hdf5: images and labels, x_train and y_train, train/images ..."
RANK = 31


def read(tree: FileTree) -> Contents | None:
    files = tree.find_data(r".*\.(h5|hdf5?|he5)", _count)
    # Beside other data, such a file is usually a Keras model.
    others = set(tree.files) - set(files)
    if not files or (others and not _any_has_images(tree, files) and not tree.flags.layout):
        return None

    def arrays_of(file: str) -> list[Stored]:
        path = tree.path(file)
        headers = _headers(path)
        # A file's only array is named by the file if that says more, as train_labels.h5 does.
        return [
            Stored(
                file, None if [*headers] == ["data"] else key, header, partial(_opened, path, key)
            )
            for key, header in headers.items()
        ]

    return read_arrays(tree, "HDF5", files, arrays_of)


@contextmanager
def _opened(path: Path, key: str = "/") -> Iterator[Any]:
    h5py = import_extra("h5py", "hdf5", f"reading {path.name}")
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file[key]
    except BatchwellError:
        raise
    except (OSError, KeyError, RuntimeError) as error:
        raise InvalidInput(
            f"{path.name} is not a whole HDF5 file ({error!s:.200}): fetch it again"
        ) from None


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


def _any_has_images(tree: FileTree, files: list[str]) -> bool:
    if tree.images or tree.find(
        r".*\.(np[yz]|parquet|arrow|bin|mat|mdb|csv|gz|zip|tar)|.*ubyte|.*_batch"
    ):
        return any(_count(tree.path(file)) for file in files)
    return True


def _count(path: Path) -> int:
    with suppress(BatchwellError):
        return images_in(_headers(path).values())
    return 0
