"""CIFAR's Python version: pickled dicts, whose `data` is (N,3072) planar RGB."""

from collections.abc import Iterator

from batchwell_service.ingest.arrays.mapping import planar_chunks
from batchwell_service.ingest.files.pickles import names_in, read_pickle
from batchwell_service.ingest.source.contents import Chunk, Contents
from batchwell_service.ingest.source.tree import FileTree

EXPECTS = "CIFAR's pickles: data_batch_1 ... test_batch, or train and test"
RANK = 11


def read(tree: FileTree) -> Contents | None:
    if tree.find(r"data_batch_\d|test_batch"):
        names = {f"data_batch_{n}": "train" for n in range(1, 6)} | {"test_batch": "test"}
        classes, key, meta = 10, "label", r"batches\.meta"
    elif tree.find_data("train|test"):
        names = {"train": "train", "test": "test"}
        classes, key, meta = 100, "fine_label", "meta"
    else:
        return None
    files = {tree.path(file): split for file, split in tree.standard_files(names).items()}

    def chunks() -> Iterator[Chunk]:
        for path, split in files.items():
            yield from planar_chunks(split, read_pickle(path), path.name, f"{key}s", 0, classes - 1)

    class_names = names_in(tree.optional_path(meta), f"{key}_names")
    return Contents(f"CIFAR-{classes} pickles", chunks(), class_names=class_names)
