"""NVIDIA DALI on the CPU, in the trainer's process, fed from memory."""

from collections.abc import Iterator

import numpy as np
from nvidia import dali
from nvidia.dali import fn

from benchmarks.contenders import CORES, LOGIT, MEAN, STD, Work

SETTINGS = [f"{count} threads" for count in sorted({1, 2, CORES})]


def epochs(work: Work, setting: str) -> Iterator[int]:
    images, labels = work.arrays()

    def gather() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        while True:
            order = np.random.permutation(len(images))
            for rows in order[: len(order) - len(order) % work.batch_size].reshape(
                -1, work.batch_size
            ):
                yield images[rows], labels[rows]

    @dali.pipeline_def(batch_size=work.batch_size, num_threads=int(setting[:-8]), device_id=None)
    def steps() -> tuple[object, ...]:
        x, y = fn.external_source(gather(), num_outputs=2, layout=["HWC", ""], no_copy=True)
        if work.recipe == "realnvp":
            levels = fn.crop_mirror_normalize(x, mirror=fn.random.coin_flip())
            noisy = levels + fn.random.uniform(levels, range=(0, 1))
            p = noisy * ((1 - 2 * LOGIT) / 256) + LOGIT
            log_p, log_q = dali.math.log(p), dali.math.log(1 - p)
            return log_p - log_q, y, fn.reductions.sum(log_p + log_q)
        # A crop that reaches outside is padded, in the same operator as the rest.
        anchor = fn.cast(
            fn.random.uniform(values=list(range(-4, 5)), shape=2), dtype=dali.types.INT32
        )
        x = fn.slice(x, start=anchor, shape=[32, 32], axis_names="HW", out_of_bounds_policy="pad")
        mean, std = ([255 * each for each in values] for values in (MEAN, STD))
        return fn.crop_mirror_normalize(x, mirror=fn.random.coin_flip(), mean=mean, std=std), y

    pipeline = steps()
    pipeline.build()
    while True:
        yield pipeline.run()[0].as_tensor().shape()[0]
