"""What to write in place of a `DataLoader`'s options, and of a torchvision dataset's."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from batchwell._frameworks.attributes import advice_by_name
from batchwell.errors import InvalidInput, NotFound

_OR_STOCK = "or give it to client.dataset(...).dataloader(...)"

_INSTEAD = advice_by_name(
    {
        "train": "write split='train' or split='test'",
        "root download": "the service holds the files, and downloads or imports them. Leave it out",
        "transforms": "write transform=",
        "target_transform": "write one_hot=True, or give it to client.dataset",
        "sampler": f"write shuffle=, indices= or weights= in a loader, {_OR_STOCK}",
        "batch_sampler": f"write batch_size= and indices= in a loader, {_OR_STOCK}",
        "collate_fn": f"call it on each batch in your loop, {_OR_STOCK}",
        "generator": f"write seed= in a loader, {_OR_STOCK}",
        "pin_memory pin_memory_device": f"write device='cuda' in a loader, {_OR_STOCK}",
        "prefetch_factor": f"write prefetch= in a loader, {_OR_STOCK}",
        "device": "give it to client.loader, or move each batch in your loop",
        "timeout": "give it to Client",
        "num_workers": (
            "the service does the work, and a loader runs any steps that it cannot in workers= "
            f"processes. Leave it out, {_OR_STOCK}"
        ),
        "persistent_workers worker_init_fn multiprocessing_context in_order": (
            f"the service does the work, and prefetch= reads ahead. Leave it out, {_OR_STOCK}"
        ),
        "batch_size shuffle drop_last": f"use client.loader, {_OR_STOCK}",
    }
)


def refuse_foreign(options: Mapping[str, Any], known: Collection[str]) -> None:
    for name in options:
        if name in _INSTEAD and name not in known:
            raise InvalidInput(f"unknown parameter {name!r}: {_INSTEAD[name]}")
    if isinstance(size := options.get("size"), tuple | list) and len(size) == 2:
        raise InvalidInput(
            f"size={size!r:.80}: size is the short side. For a height and a width, write "
            f"ops='Resize({tuple(size)!r:.80})'"
        )


class _NoName(NotFound, InvalidInput):
    """A path in place of a name is a mistake, and no dataset is found by it either."""


def refuse_local_data(name: Any) -> None:
    """A dataset's name has no slash."""
    if isinstance(name, os.PathLike) or (isinstance(name, str) and {"/", "\\"} & set(name)):
        raise _NoName(
            f"{os.fspath(name)!r:.200} is a path, and this takes the name of a service's dataset. "
            "For a folder of images write batchwell.DataLoader(torchvision.datasets.ImageFolder("
            "PATH, transform), batch_size=...), or give it a name with `batchwell import NAME PATH`"
        )
    if not isinstance(name, str):
        raise InvalidInput(
            f"this takes the name of a service's dataset, and was given {type(name).__name__}. For "
            "a torch dataset write batchwell.DataLoader(dataset, batch_size=...), or store it with "
            "client.create(NAME, dataset)"
        )
