"""Which values a sample takes. `Processor` has the formulas; docs/transforms.md has the prose."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from batchwell._core.parameters import CommaList, Parameters, spell
from batchwell.errors import TooLarge

Dequantize = Literal["none", "edge", "uniform"]
Normalize = Literal["none", "dataset", "classic"]
DType = Literal["float32", "float16", "bfloat16", "uint8"]

MAX_OPS_CHARACTERS = 4096

_FLOAT_STEPS = ("dequantize", "gaussian", "logit", "low", "high", "normalize", "mean", "std")
_EXCLUSIONS = (
    ("pad_crop", "translate"),
    ("logit", "low"),
    ("logit", "high"),
    ("normalize", "mean"),
    ("normalize", "std"),
    *(("dtype", step) for step in _FLOAT_STEPS),
)
# Overriding a field with its default usually clears nothing. These do: someone who gives low=0
# wants no logit, and someone who gives normalize=none wants no mean and std.
_CLEARED_BY_ANY_VALUE = {"low": ("logit",), "high": ("logit",), "normalize": ("mean", "std")}


@dataclass(frozen=True)
class Augmentation:
    """Marks a field that is random when it is on, and that `augment=false` switches off."""


@dataclass(frozen=True)
class Noise:
    """Marks a field that is random whatever `augment` is: when it is on, or only at one value."""

    only: str | None = None


class Recipe(Parameters):
    """The steps from stored levels to model inputs, in the order in which they run."""

    size: Annotated[int, Field(ge=1, le=2**15)] | None = Field(default=None, examples=[12])
    """Resize the short side to this, by Pillow's bilinear filter, or scale a preset's crops."""
    ops: str | None = Field(default=None, examples=["CenterCrop(17), RandomErasing(1, value=1)"])
    """torchvision's operations as text, such as RandomCrop(32, 4), RandomHorizontalFlip()."""
    flip: Annotated[bool, Augmentation()] = False
    """Mirror left to right with probability 1/2."""
    pad_crop: Annotated[int, Augmentation()] = Field(default=0, ge=0, lt=2**13, examples=[4])
    """Shift by a uniform whole number in -p..p on each axis."""
    translate: Annotated[float, Augmentation()] = Field(default=0.0, ge=0, le=1, examples=[0.1])
    """Shift by round(U(-t side, t side)) on each axis."""
    bits: int = Field(default=8, ge=1, le=8, examples=[5])
    """Keep this many high bits of each level: q = k >> (8 - bits), L = 2^bits."""
    dequantize: Annotated[Dequantize, Noise(only="uniform")] = "none"
    """x is q/(L-1) for none, q/L for edge, and (q+u)/L for uniform."""
    gaussian: Annotated[float, Noise()] = Field(default=0.0, ge=0, examples=[0.01])
    """Add normal noise of this standard deviation to x."""
    logit: Annotated[float, Field(gt=0, lt=1)] | None = Field(default=None, examples=[0.05, 0.95])
    """y = logit(a + (1-2a) x)."""
    low: float = Field(default=0.0, examples=[-1])
    """y = low + (high-low) x."""
    high: float = Field(default=1.0, examples=[0.5])
    """y = low + (high-low) x."""
    normalize: Normalize = "none"
    """Take mean and std from the stored train split, or from the published constants."""
    mean: CommaList[float] | None = None
    """y = (y-mean)/std, with one value or one for each channel."""
    std: CommaList[Annotated[float, Field(gt=0)]] | None = None
    """y = (y-mean)/std, with one value or one for each channel."""
    dtype: DType = "float32"
    """The type of the images. uint8 gives levels."""
    one_hot: bool = False
    """Give labels as int64 rows over all the dataset's classes."""

    if TYPE_CHECKING:

        def __init__(self, /, **fields: Any) -> None: ...

    @field_validator("ops")
    @classmethod
    def _check_ops(cls, ops: str | None) -> str | None:
        check_ops_length(ops or "")  # the service reads it, so a new operation needs no new client
        return (ops or "").strip() or None

    @field_validator("logit")
    @classmethod
    def _check_invertible(cls, logit: float | None) -> float | None:
        if logit == 0.5:
            raise ValueError("it maps every pixel to 0; use another value, such as 0.05")
        return logit

    @model_validator(mode="after")
    def _check_together(self) -> "Recipe":
        for pair in _EXCLUSIONS:
            if all(self._uses(name) for name in pair):
                first, second = (f"{name}={spell(getattr(self, name))}" for name in pair)
                raise ValueError(f"{first} and {second} exclude each other: give only one")
        if self.size and self.ops:
            raise ValueError(
                f"size={self.size} and ops exclude each other: give ops alone, "
                f"with Resize({self.size}) in them"
            )
        if self.low >= self.high:
            raise ValueError(f"low={self.low} must be less than high={self.high}")
        if len(self.mean or ()) != len(self.std or ()):
            raise ValueError(
                f"mean={spell(self.mean)} and std={spell(self.std)}: give both, equally long"
            )
        return self

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle from an earlier release lacks the fields that were added since."""
        fields = {**_DEFAULTS, **state["__dict__"]}
        super().__setstate__({**state, "__dict__": fields, "__pydantic_private__": None})

    def _uses(self, name: str) -> bool:
        value = getattr(self, name)
        return bool(value == "uint8" if name == "dtype" else value != _DEFAULTS[name])

    @property
    def noisy(self) -> bool:
        """Whether a value depends on more than its level and channel."""
        return any(
            self._uses(name) and noise.only in (None, getattr(self, name))
            for name, noise in _NOISES.items()
        )

    def is_random(self, augment: bool) -> bool:
        """Whether a field is random. Only the service knows whether `ops` are."""
        augments = augment and any(map(self._uses, self.marked(Augmentation)))
        return self.noisy or augments

    def override(self, **fields: Any) -> "Recipe":
        """Return a copy with these fields set, and the fields that they exclude cleared."""
        cleared = set(filter(self._uses, _excluded_by(fields)))
        kept = {name: value for name, value in self.changed().items() if name not in cleared}
        return Recipe(**{**kept, **fields})


Recipe.__module__ = "batchwell.recipe"  # pickles hold it
_DEFAULTS = {name: field.default for name, field in Recipe.model_fields.items()}
_NOISES = Recipe.marked(Noise)


def levels_per_bin(recipe: Recipe) -> float:
    """Bin q is exported as the level round(q times this): over 0..255, or at the bin's start."""
    bins = 1 << recipe.bits
    spans_range = recipe.dequantize == "none" and recipe.dtype != "uint8"
    return 255 / (bins - 1) if spans_range else 256 // bins


def check_ops_length(ops: str) -> None:
    if len(ops) > MAX_OPS_CHARACTERS:
        raise TooLarge(
            f"ops has {len(ops):,} characters, past the limit of {MAX_OPS_CHARACTERS:,}: shorten it"
        )


def _excluded_by(fields: dict[str, Any]) -> Iterable[str]:
    for name, value in fields.items():
        yield from _CLEARED_BY_ANY_VALUE.get(name, ())
        if _switches_on(name, value):
            yield from (other for pair in _EXCLUSIONS if name in pair for other in pair)


def _switches_on(name: str, value: Any) -> bool:
    if value is None or name not in _DEFAULTS:
        return False
    if name == "dtype":
        return bool(value == "uint8")
    try:
        return bool(float(value) != _DEFAULTS[name])
    except (TypeError, ValueError):
        return str(value) != "none"
