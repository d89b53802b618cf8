"""Binarize: the dynamic binarization of MNIST that VAEs train on."""

import numpy as np

from batchwell._core import keys
from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu import philox
from batchwell._core.values.cpu.jit import kernel
from batchwell_service.engine.kernels.images import Images, current
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation

_BLOCKS = 256  # of four words, made at a time


@kernel
def _threshold_at_random(images: Images, key: NDArray, counters: NDArray) -> None:
    words = np.empty(4 * _BLOCKS, np.uint64)
    for i in range(len(images.rows)):
        image, (index, epoch, domain) = current(images, i)[0], counters[i]
        for start in range(0, len(image), len(words)):
            levels = image[start : start + len(words)]
            for block in range((len(levels) + 3) // 4):
                made = philox.philox(
                    np.uint64(start // 4 + block), index, epoch, domain, key[0], key[1]
                )
                for at in range(4):
                    words[4 * block + at] = made[at]
            for at in range(len(levels)):
                levels[at] = (
                    255 if words[at] * np.uint64(255) >> philox.WORD_BITS < levels[at] else 0
                )


@colour
def binarize(images: Images, key: tuple[int, int], counter: NDArray) -> None:
    """Element i becomes 255 if floor(255 w / 2^32) is below its level, for Philox's word i."""
    _threshold_at_random(images, np.array(key, np.uint64), images.each(counter, np.uint64, 3))


class Binarize(Operation):
    """Makes level k 255 with probability k/255, and else 0."""

    example = ""

    def draw(self, samples: Samples) -> None:
        key, indices = self.key(samples), samples.draws.counters[samples.rows]
        counter = np.full((len(indices), 3), (0, key.epoch, keys.OPERATION << 24 | key.split_id))
        counter[:, 0] = indices
        samples.call(binarize, key=(key.seed_low, key.seed_high), counter=counter)
