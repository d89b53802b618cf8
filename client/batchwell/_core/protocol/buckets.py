"""Buckets: the shapes that photographs are batched in."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainSerializer

from batchwell._core.parameters import CommaList

MAX_BUCKETS = 128

Sides = tuple[int, int]  # a height and a width


def spell_sides(sides: Sequence[int]) -> str:
    return "x".join(map(str, sides))


def spell_buckets(buckets: Sequence[Sides]) -> str:
    return ",".join(map(spell_sides, buckets))


def _as_pair(value: Any) -> Any:
    pair = value.split("x") if isinstance(value, str) else value
    if not (hasattr(pair, "__len__") and len(pair) == 2):
        raise ValueError("give a list of (height, width), or in a URL 1024x1024,896x1152")
    return pair


def _of_distinct_ratios(buckets: tuple[Sides, ...]) -> tuple[Sides, ...]:
    if len(buckets) > MAX_BUCKETS:
        raise ValueError(f"give up to {MAX_BUCKETS}")
    seen: dict[Fraction, Sides] = {}
    for sides in buckets:
        if (ratio := Fraction(*sides)) in seen:
            raise ValueError(
                f"{spell_sides(seen[ratio])} and {spell_sides(sides)} have one aspect ratio, so "
                "no sample could choose between them: leave one out"
            )
        seen[ratio] = sides
    return buckets


_Side = Annotated[int, Field(ge=1, lt=1 << 16)]
_Bucket = Annotated[
    tuple[_Side, _Side], BeforeValidator(_as_pair), PlainSerializer(spell_sides, when_used="json")
]
Buckets = Annotated[CommaList[_Bucket], AfterValidator(_of_distinct_ratios)]
_Shape = Annotated[tuple[Annotated[int, Field(ge=1, lt=1 << 31)], ...], Field(max_length=8)]


class MadeInBuckets(BaseModel):
    """How `add_columns` made a column."""

    buckets: Buckets
    sides_of: str = Field(max_length=64)  # the column whose proportions chose each bucket
    # If they follow the bucket: a value's shape in each that has samples. A stored row is flat,
    # and is filled up with zeros to the size of the largest.
    shapes: list[_Shape | None] | None = Field(default=None, max_length=MAX_BUCKETS)
    sides_identity: str | None = None  # of that column, as the service found it
