"""What a map-style dataset gives, and how it is indexed."""

import operator
from typing import Any

Item = tuple[Any, ...]


def position_of(index: int, count: int) -> int:
    if not -count <= (index := operator.index(index)) < count:
        raise IndexError(f"index {index} is outside the {count} samples")
    return index % count
