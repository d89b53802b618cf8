"""TrivialAugmentWide (Müller and Hutter, 2021)."""

from batchwell_service.engine.ops.arguments import Fill, MaskFill, WarpFilter, default
from batchwell_service.engine.ops.choice.policy import Bins, Policy, Primitive, Strongest
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.operation import below


class TrivialAugmentWide(Policy):
    """Applies one of fourteen primitives, at a uniform magnitude from a wide range."""

    example = ""
    strongest = Strongest(
        shear=0.99, shift_pixels=32, shift_share=0, degrees=135, enhancement=0.99, dropped_bits=6
    )

    num_magnitude_bins: Bins = 31
    interpolation: WarpFilter = "nearest"
    fill: Fill = default(None)
    mask_fill: MaskFill = None

    def draw(self, samples: Samples) -> None:
        (which, strength, sign), bins = self.uniforms(samples, 3), self.num_magnitude_bins
        self.call_primitives(
            samples, below(which, int(Primitive.INVERT)), below(strength, bins), bins, sign < 0.5
        )
