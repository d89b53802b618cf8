"""Produces the words with which a client seeds the steps that it runs itself."""

from batchwell._core import keys
from batchwell._core.protocol.specs import array_specs
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import RANDOM_WORDS, WORDS_KIND
from batchwell_service.engine.kernels.random_numbers import first_words
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.producer import Parts, Producer
from batchwell_service.engine.select.sampler import Run


class RandomWordsProducer(Producer):
    """It reads no column."""

    def __init__(self) -> None:
        self.name, self.column, self.kind = RANDOM_WORDS, None, WORDS_KIND

    def specs(self, step: int, count: int) -> TensorSpecs:
        return array_specs(RANDOM_WORDS, count, WORDS_KIND)

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        words = first_words(run.key, keys.LOCAL, run.counters)
        for rows, out in parts:
            out[RANDOM_WORDS][:] = words[rows]
