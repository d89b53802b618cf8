"""HDF5 files, whose datasets are named as numpy arrays are. A group may name the split."""

import importlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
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
from batchwell_service.ingest.source.unused_files import first_few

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

    elsewhere = [f"{key} in {file}" for file in files for key in _elsewhere(tree.path(file))]
    cause = f"{first_few(elsewhere)} lies in other files, or is a broken link"
    if elsewhere and not tree.flags.skip_bad:
        raise InvalidInput(
            f"{cause}: import those files themselves, or leave it out with --skip-bad"
        )
    contents = read_arrays(tree, "HDF5", files, _headers, opened, unnamed="data")
    notes = [f"{cause}, and was left out"] if elsewhere else []
    return replace(contents, notes=[*notes, *contents.notes])


def _h5py() -> Any:
    return import_extra("h5py", "hdf5", "reading an HDF5 file")


@contextmanager
def _opened(path: Path, key: str = "/") -> Iterator[Any]:
    h5py = _h5py()
    whole = expecting_whole(path.name, "HDF5 file", OSError, KeyError, RuntimeError)
    with whole, h5py.File(path, "r", locking=False) as file:
        if isinstance(item := file[key], h5py.Dataset):
            _check_filters(item, f"{key} in {path.name}")
        yield item


def _check_filters(array: Any, name: str) -> None:
    h5py = _h5py()

    properties = array.id.get_create_plist()
    for code, _, _, title in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            with suppress(ImportError):
                importlib.import_module("hdf5plugin")  # which registers Blosc, Zstd, LZ4 and more
        if not h5py.h5z.filter_avail(code):
            raise InvalidInput(
                f"{name} is compressed by the plug-in filter {code} "
                f"{title.decode('latin-1')!r:.80}: run `pip install hdf5plugin`, or save it with "
                "compression='gzip'"
            )


def _headers(path: Path) -> dict[str, ArrayHeader]:
    with _opened(path) as root:
        arrays = {key: array for key, array in _arrays(root) if array is not None}
        check_unpacked(path, max((array.nbytes for array in arrays.values()), default=0))
        return {key: ArrayHeader(array.shape, array.dtype) for key, array in arrays.items()}


def _elsewhere(path: Path) -> list[str]:
    with _opened(path) as root:
        return [key for key, array in _arrays(root) if array is None]


def _arrays(group: Any, prefix: str = "", above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each array under every name that links give it, or None if it is not in this file.

    h5py's `visititems` passes over soft and external links, and over an object's second name.
    """
    h5py = _h5py()

    for name in group:
        is_external = isinstance(group.get(name, getlink=True), h5py.ExternalLink)
        item = None if is_external else group.get(name)
        # A file must not be able to name another on this machine, even by way of a soft link.
        if item is None or item.file != group.file:
            yield prefix + name, None
        elif isinstance(item, h5py.Group) and item not in (group, *above):
            yield from _arrays(item, f"{prefix}{name}/", (group, *above))
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            yield prefix + name, None if item.external or item.is_virtual else item
