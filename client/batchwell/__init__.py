"""The client of a batchwell service.

    loader = batchwell.DataLoader(trainset, batch_size=128, shuffle=True)  # was torch's
    loader = batchwell.Client("http://data-host:8000").loader("cifar10", recipe="realnvp")
    for images, labels in loader:
        ...

A sample's values are a function of the data, the recipe, the seed, the epoch and its index. So the
client can retry anything on any replica, and its whole state is a position in an epoch.
"""

from typing import TYPE_CHECKING, Any

from batchwell import transforms
from batchwell.batch import Batch
from batchwell.client import Client
from batchwell.collection import Collection
from batchwell.dataset import Dataset
from batchwell.errors import (
    AlreadyExists,
    BatchwellError,
    Busy,
    DatasetUnavailable,
    FingerprintMismatch,
    Incomplete,
    InvalidInput,
    NotFound,
    ProtocolError,
    StateMismatch,
    StepFailed,
    TooLarge,
    Unauthorized,
    Unreachable,
    VersionMismatch,
)
from batchwell.loader import Loader
from batchwell.pictures import Picture
from batchwell.recipe import Recipe
from batchwell.version import __version__

if TYPE_CHECKING:
    from batchwell._concat import ConcatDataset
    from batchwell.dataloader import DataLoader
    from batchwell.processor import Processor

__all__ = [
    "AlreadyExists",
    "Batch",
    "BatchwellError",
    "Busy",
    "Client",
    "Collection",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DatasetUnavailable",
    "FingerprintMismatch",
    "Incomplete",
    "InvalidInput",
    "Loader",
    "NotFound",
    "Picture",
    "Processor",
    "ProtocolError",
    "Recipe",
    "StateMismatch",
    "StepFailed",
    "TooLarge",
    "Unauthorized",
    "Unreachable",
    "VersionMismatch",
    "__version__",
    "transforms",
]


def __getattr__(name: str) -> Any:
    # These need torch.
    if name == "ConcatDataset":
        from batchwell._concat import ConcatDataset

        return ConcatDataset
    if name == "DataLoader":
        from batchwell.dataloader import DataLoader

        return DataLoader
    if name == "Processor":
        from batchwell.processor import Processor

        return Processor
    raise AttributeError(f"module 'batchwell' has no attribute {name!r}")
