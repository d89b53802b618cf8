"""RandomApply."""

from batchwell_service.engine.ops.arguments import Probability
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.operation import Operation, trace_list
from batchwell_service.engine.ops.shapes import Shapes


class RandomApply(Operation):
    """Applies a list of operations to some of the samples."""

    example = "[RandomRotation(45), RandomInvert(1)]"

    transforms: tuple[Operation, ...]
    p: Probability = 0.5

    @property
    def varies(self) -> bool:
        return any(each.varies for each in self.transforms) if self.p == 1 else self.p > 0

    def output_channels(self, channels: int) -> int:
        for operation in self.transforms if self.p else ():
            channels = operation.output_channels(channels)
        return channels

    def trace(self, shapes: Shapes) -> list[Shapes]:
        traced = trace_list(self.transforms, shapes)
        outputs = [each for each, may in ((traced[-1], self.p > 0), (shapes, self.p < 1)) if may]
        return [*traced[1:], Shapes.union(*outputs)]

    def draw(self, samples: Samples) -> None:
        chosen = samples.where(self.happens(samples, self.p))
        for operation in self.transforms if len(chosen.rows) else ():
            operation.apply(chosen)
