"""A few small batches that between them run every path of a back end."""

from typing import NamedTuple

import numpy as np

from batchwell.plan import Selection, Wire
from batchwell.wire import Array, parse
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.presets import resolve
from batchwell_service.store.dataset import Dataset


class Probe(NamedTuple):
    preset: str
    fields: str = ""
    wire: Wire = "values"
    noisy: bool = False

    def __str__(self) -> str:
        return f"recipe={self.preset} {self.fields} wire={self.wire}"


_PROBES = [
    Probe("crown-ibp", wire="pixels"),
    Probe("glow", "size=12"),
    Probe("raw", "bits=5"),
    Probe("standard", "logit=0.95 dtype=bfloat16"),
    Probe("realnvp", noisy=True),
    Probe("standard", "gaussian=0.01 dtype=float16", noisy=True),
    Probe("ddpm", "dequantize=uniform dtype=bfloat16", noisy=True),
]


def run_probes(engine: Engine) -> dict[Probe, dict[str, Array]]:
    """Return each probe's tensors. The first call compiles the kernels."""
    images = (np.arange(8 * 3 * 32 * 32) * 7 % 251).astype(np.uint8).reshape(8, 3, 32, 32)
    dataset = Dataset.in_memory("probe", {"train": (images, np.arange(8))})
    selection = Selection(seed=2**63 + 5, epoch=2**31 + 3)
    results = {}
    for probe in _PROBES:
        fields = dict(field.split("=") for field in probe.fields.split())
        job = engine.job(dataset, resolve(probe.preset, fields, dataset), selection, probe.wire)
        results[probe] = parse(engine.render(job, [0])[0])
    return results
