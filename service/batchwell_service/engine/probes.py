"""A few small batches that between them run every path of a back end."""

import numpy as np

from batchwell.plan import Selection, Wire
from batchwell.wire import Array, parse
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.presets import resolve
from batchwell_service.store.dataset import Dataset

_PROBES: list[tuple[str, dict[str, object], Wire]] = [
    ("crown-ibp", {}, "pixels"),
    ("glow", {"size": 12}, "values"),
    ("raw", {"bits": 5}, "values"),
    ("standard", {"logit": 0.95, "dtype": "bfloat16"}, "values"),
    ("realnvp", {}, "values"),
    ("standard", {"gaussian": 0.01, "dtype": "float16"}, "values"),
]


def run_probes(engine: Engine) -> dict[str, dict[str, Array]]:
    """Return each probe's tensors by its description. The first call compiles the kernels."""
    images = (np.arange(8 * 3 * 32 * 32) * 7 % 251).astype(np.uint8).reshape(8, 3, 32, 32)
    dataset = Dataset.in_memory("probe", {"train": (images, np.arange(8))})
    selection = Selection(seed=2**63 + 5, epoch=2**31 + 3)
    results = {}
    for preset, fields, wire in _PROBES:
        job = engine.job(dataset, resolve(preset, fields, dataset), selection, wire)
        results[f"{preset} {fields} on wire={wire}"] = parse(engine.render(job, [0])[0])
    return results
