"""Hugging Face's datasets over a mapped Arrow file: a list of indices at a time."""

from collections.abc import Iterator
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import torch

from benchmarks.contenders import Work

SETTINGS = ["numpy format", "torch format", "arrow format"]


def as_table(work: Work) -> pa.Table:
    z, labels = work.latents()
    return pa.table(
        {"z": pa.FixedSizeListArray.from_arrays(z.reshape(-1), z[0].size), "label": labels}
    )


def as_tensor(column: pa.ChunkedArray, work: Work) -> torch.Tensor:
    flat = column.combine_chunks().flatten().to_numpy()
    return torch.from_numpy(flat.reshape(len(column), *work.LATENT_SHAPE))


def shuffled(count: int, work: Work) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    while True:
        yield from np.split(rng.permutation(count), range(work.batch_size, count, work.batch_size))


def epochs(work: Work, setting: str) -> Iterator[int]:
    if not (folder := Path(work.home, "arrow")).exists():
        datasets.Dataset(as_table(work)).save_to_disk(folder)
    dataset = datasets.load_from_disk(folder).with_format(kind := setting.split()[0])
    for indices in shuffled(len(dataset), work):
        z = dataset[indices.tolist()]["z"]
        yield len(as_tensor(z, work) if kind == "arrow" else torch.as_tensor(z))
