"""A dataset's items for one batch, and the `collate_fn` that need not stack them again."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

Item = tuple[Any, ...]


class Items(list[Item]):
    """Items whose images are the rows of one fetched array, or of one for each view."""

    def __init__(self, items: Iterable[Item], images: Any) -> None:
        super().__init__(items)
        self._images, self._as_fetched = images, tuple(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # a copy's images are no longer rows of one array

    def whole_images(self) -> Any:
        """Return that array, or None if the list has been edited."""
        unedited = len(self) == len(self._as_fetched) and all(
            map(operator.is_, self, self._as_fetched)
        )
        return self._images if unedited else None


def position_of(index: int, count: int) -> int:
    if not -count <= (index := operator.index(index)) < count:
        raise IndexError(f"index {index} is outside the {count} samples")
    return index % count


def collate(items: Sequence[Item]) -> Any:
    """Return what torch's `default_collate` does."""
    from torch.utils.data import default_collate, default_convert

    if not isinstance(items, Items) or (images := items.whole_images()) is None:
        return default_collate(list(items))
    _, *columns = map(list, zip(*items, strict=True))
    return [default_convert(images), *map(default_collate, columns)]
