"""batchwell's loader, with its defaults."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import batchwell
from benchmarks.contenders import DEIT, OPAQUE, TRANSFORMS, Work, torchvision_transform

SETTINGS = ["defaults"]

_LONG_LIST = 1_300_000
CHOICES: dict[str, Callable[[], dict[str, Any]]] = {
    "`indices`, 1.3 million": lambda: {"indices": np.arange(_LONG_LIST) % 50_000},
    "`weights`": lambda: {"weights": np.arange(50_000) % 7},
    "`indices` and `weights`, 1.3 million": lambda: {
        "indices": np.arange(_LONG_LIST) % 50_000,
        "weights": np.arange(_LONG_LIST) % 7,
    },
    '`weights="balanced"`': lambda: {"weights": "balanced"},
    "`endless`": lambda: {"endless": True},
    "`views=2`": lambda: {"views": 2},
    "`view=1`, `pad_last` and `advance`": lambda: {"view": 1, "pad_last": True, "advance": True},
}


def epochs(work: Work, _setting: str) -> Iterator[int]:
    is_transform = work.recipe in (*TRANSFORMS, DEIT) or work.recipe.startswith(OPAQUE)
    how = (
        {"transform": torchvision_transform(work.recipe)}
        if is_transform
        else {"recipe": work.recipe}
    )
    loader = batchwell.Client(work.url).loader(
        work.dataset,
        **how,
        **(CHOICES[work.choosing]() if work.choosing else {}),
        batch_size=work.batch_size,
        size=work.size,
        workers=work.workers,
        framework=work.framework,
    )
    for images, _ in itertools.chain.from_iterable(itertools.repeat(loader)):
        yield sum(map(len, images)) if isinstance(images, list) else len(images)
