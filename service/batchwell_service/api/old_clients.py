"""What a released client would get wrong without noticing, and so is refused."""

from batchwell._protocol.plan import Wire
from batchwell.errors import InvalidInput
from batchwell.recipe import Recipe

# This client drops a plan's other recipe fields, and asks for its batches without them.
_FIRST_AGENT = "batchwell/0.1.0"
_FIRST_FIELDS = {
    "size", "flip", "pad_crop", "translate", "bits", "dequantize", "gaussian", "logit", "low",
    "high", "normalize", "mean", "std", "dtype", "one_hot",
}  # fmt: skip


def check_client_can_follow(user_agent: str, recipe: Recipe, wire: Wire) -> None:
    if user_agent != _FIRST_AGENT:
        return
    if newer := sorted(recipe.changed().keys() - _FIRST_FIELDS):
        raise InvalidInput(
            f"this recipe uses {', '.join(newer)}, which a client of version 0.1.0 would leave "
            "out: upgrade batchwell on the trainer"
        )
    if wire == "pixels" and recipe.noisy:
        raise InvalidInput("wire=pixels cannot carry a recipe with noise: use wire=values")
