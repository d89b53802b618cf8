"""Chrabaszcz et al.'s small ImageNets: pickles or .npz files of planar rows, labelled 1..1000."""

from collections.abc import Iterator

from batchwell_service.ingest.arrays.mapping import map_npz, npz_headers, planar_chunks
from batchwell_service.ingest.files.pickles import read_pickle
from batchwell_service.ingest.source.contents import Chunk, Contents
from batchwell_service.ingest.source.tree import FileTree

EXPECTS = "Chrabaszcz's ImageNet: train_data_batch_1 ... 10 and val_data, as pickles or .npz"
RANK = 10


def has_batches(tree: FileTree) -> bool:
    if tree.find(r"train_data_batch_\d+(\.npz)?|val_data"):
        return True
    # Anyone's arrays may have this name, but only his are flat.
    headers = [npz_headers(tree.path(file)) for file in tree.find(r"val_data\.npz")]
    return any({"data", "labels"} <= {*each} and len(each["data"].shape) == 2 for each in headers)


def read(tree: FileTree) -> Contents | None:
    if not has_batches(tree):
        return None
    names = {f"train_data_batch_{n}": "train" for n in range(1, 11)} | {"val_data": "val"}
    files = tree.standard_files(names, lambda name: rf"{name}(\.npz)?")

    def chunks() -> Iterator[Chunk]:
        for file, split in files.items():
            if (path := tree.path(file)).suffix:
                batch = {key: map_npz(path, key, tree.scratch) for key in ("data", "labels")}
            else:
                batch = read_pickle(path)
            views = planar_chunks(split, batch, path.name, "labels", 1, 1000)
            # Copies, so that no chunk keeps this file in memory while the next is read.
            yield from (chunk._replace(images=chunk.images.copy()) for chunk in views)
            del batch

    return Contents("ImageNet (Chrabaszcz)", chunks(), class_names=list(map(str, range(1000))))
