"""A dataset that is torch's too."""

from typing import Any

from torch.utils import data

from batchwell import dataset


class Dataset(dataset.Dataset, data.Dataset[Any]):
    """What `Client.dataset` returns where torch is used."""
