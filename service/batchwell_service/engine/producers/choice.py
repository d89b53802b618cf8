"""Which producer serves each kind of column."""

from collections.abc import Callable
from typing import Any

from batchwell._core.schema import Class, Image
from batchwell_service.engine.producers.image import ArrayImageProducer, ImageProducer
from batchwell_service.engine.producers.image_ops import OpsImageProducer, RaggedImageProducer
from batchwell_service.engine.producers.label import ClassProducer
from batchwell_service.engine.producers.producer import Context, Producer
from batchwell_service.store.fixed import FixedColumn
from batchwell_service.store.version import Column


def _image_producer(column: Column, context: Context) -> ImageProducer:
    if context.wire == "ragged":
        return RaggedImageProducer(column, context)
    if isinstance(column, FixedColumn) and not context.recipe.ops:
        return ArrayImageProducer(column, context)
    return OpsImageProducer(column, context)


PRODUCERS: dict[str, Callable[[Any, Context], Producer]] = {
    Image.tag: _image_producer,
    Class.tag: ClassProducer,
}
