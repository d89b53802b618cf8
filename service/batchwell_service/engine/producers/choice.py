"""Which producer serves each kind of column."""

from collections.abc import Callable, Sequence

from batchwell._core.schema import GEOMETRY, NOT_STORED, RANDOM_WORDS
from batchwell_service.engine.alignment import variant_source
from batchwell_service.engine.producers.array import ArrayProducer
from batchwell_service.engine.producers.classes import ClassProducer
from batchwell_service.engine.producers.files import FileProducer
from batchwell_service.engine.producers.geometry import GeometryProducer
from batchwell_service.engine.producers.image import ArrayImageProducer
from batchwell_service.engine.producers.image_ops import OpsImageProducer, RaggedImageProducer
from batchwell_service.engine.producers.mask import MaskProducer
from batchwell_service.engine.producers.producer import Context, Producer
from batchwell_service.engine.producers.random_words import RandomWordsProducer
from batchwell_service.engine.producers.text import TextProducer
from batchwell_service.engine.producers.variants import ProducerOfVariants, VariantProducer
from batchwell_service.store.columns.fixed import FixedColumn


def _image_producer(name: str, context: Context) -> Producer:
    if context.wire == "files":
        return FileProducer(name, context)
    if context.wire == "ragged":
        return RaggedImageProducer(name, context)
    column = context.sampler.split.column(name)
    as_it_is = isinstance(column, FixedColumn) and column.values.shape[1] == context.channels
    if as_it_is and not (context.recipe.ops or context.sampler.selection.buckets):
        return ArrayImageProducer(name, context)
    return OpsImageProducer(name, context)


_PRODUCERS: dict[str, Callable[[str, Context], Producer]] = {
    "image": _image_producer,
    "mask": MaskProducer,
    "class": ClassProducer,
    "array": ArrayProducer,
    "text": TextProducer,
}


def producers_for(columns: Sequence[str], context: Context) -> list[Producer]:
    entries = context.sampler.split.entries
    kinds = (entries[name].holds for name in columns if name not in NOT_STORED)
    context = context._replace(channels=max([1, *(getattr(kind, "channels", 1) for kind in kinds)]))
    stored = {
        name: _PRODUCERS[entries[name].holds.kind](name, context)
        for name in columns
        if name not in NOT_STORED
    }
    with_variants = {
        name: each
        for name, each in stored.items()
        if isinstance(each, ProducerOfVariants) and each.kind.variants > 1
    }
    for each in with_variants.values():
        each.keep_beside({name: entries[name] for name in stored})
    made = {**stored, RANDOM_WORDS: RandomWordsProducer()}
    made |= {name: GeometryProducer(name, context) for name in GEOMETRY if name in columns}
    followed = with_variants.get(variant_source(context.sampler.split, columns) or "")
    return [made.get(name) or VariantProducer(followed) for name in columns]
