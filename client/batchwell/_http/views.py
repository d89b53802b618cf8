"""The batches of several views, fetched in one frame so that each file is decoded once."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any
from urllib.parse import quote_plus

from batchwell._core.arrays import Arrays
from batchwell._core.protocol.selection import Selection
from batchwell._core.protocol.views import specs_in_frame, spell_views, tensors_of_view
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.recipe import Recipe
from batchwell._http.fetcher import BatchFetcher
from batchwell._http.pace import Pace
from batchwell._http.replicas import Replicas
from batchwell.errors import TooLarge

# An answer's `Link` repeats the query, and by default nginx has 4 KiB for all of its headers.
_MAX_SPELLED = 3000


class ViewsFetcher:
    """Gives each view's arrays as its own fetcher would, but with the first view's variants.

    Views that do not fit in one URL or one frame are asked for in halves, which changes no image.
    """

    def __init__(self, each: Sequence[BatchFetcher]) -> None:
        self._each = each
        self._frames = each[0] if len(each) == 1 else _Together.if_they_fit(each)

    def stream(
        self, replicas: Replicas, selection: Selection, pace: Pace
    ) -> Generator[list[Arrays], None, None]:
        """Yield the steps from the selection's offset to the end of its epoch."""
        done = 0
        if self._frames:
            try:
                with closing(self._frames.stream(replicas, self._own(selection), pace)) as frames:
                    for tensors in frames:
                        done += 1
                        yield self._frames.apart(tensors)
                return
            except TooLarge:
                if len(self._each) == 1:
                    raise
        position = self._each[0].plan.schedule(selection).position(done)
        rest = selection.model_copy(update=position._asdict())
        first, second = (half.stream(replicas, rest, pace) for half in self._halves)
        with closing(first), closing(second):
            yield from (some + others for some, others in zip(first, second, strict=True))

    def fetch(self, replicas: Replicas, selection: Selection) -> list[Arrays]:
        """Return the batch of the selection's positions."""
        if self._frames:
            try:
                return self._frames.apart(self._frames.fetch(replicas, self._own(selection)))
            except TooLarge:
                if len(self._each) == 1:
                    raise
        return [arrays for half in self._halves for arrays in half.fetch(replicas, selection)]

    @cached_property
    def _halves(self) -> tuple["ViewsFetcher", "ViewsFetcher"]:
        half = len(self._each) // 2
        return ViewsFetcher(self._each[:half]), ViewsFetcher(self._each[half:])

    def _own(self, selection: Selection) -> Selection:
        return selection.model_copy(update={"view": self._each[0].plan.selection.view})


class _Together(BatchFetcher):
    """Asks for frames with the first view's columns, and the later views' images and masks."""

    def __init__(self, each: Sequence[BatchFetcher], spelled: str) -> None:
        super().__init__(each[0].plan, each[0].wire)
        self._each, self._spelled, self._lists = each, spelled, each[0]._lists

    @classmethod
    def if_they_fit(cls, each: Sequence[BatchFetcher]) -> "_Together | None":
        spelled = spell_views([{**view.plan.recipe.changed(), "wire": view.wire} for view in each])
        of_one_size = all(view.wire in ("values", "pixels") for view in each)
        short = len(quote_plus(spelled, safe=",:")) <= _MAX_SPELLED
        alike = len({tuple(view.plan.columns) for view in each}) == 1  # local steps add one
        return cls(each, spelled) if of_one_size and short and alike else None

    def apart(self, tensors: Arrays) -> list[Arrays]:
        first, *later = (tensors_of_view(tensors, place) for place in range(len(self._each)))
        of_its_own = {name for name, _, _ in self._own_specs(self._each[0], 1, 0)}
        others = {name: array for name, array in first.items() if name not in of_its_own}
        # Copied, since whoever gets one view may work on its columns in place.
        return [first, *({name: a.copy() for name, a in others.items()} | own for own in later)]

    def _query(self, selection: Selection) -> dict[str, Any]:
        query, of_a_view = super()._query(selection), {*Recipe.model_fields, "wire"}
        shared = {name: value for name, value in query.items() if name not in of_a_view}
        return {**shared, "views": self._spelled}

    def _frame_specs(self, count: int, bucket: int, tensors: Arrays | None) -> TensorSpecs:
        specs = super()._frame_specs(count, bucket, tensors)
        for place, view in enumerate(self._each[1:], 1):
            specs += specs_in_frame(self._own_specs(view, count, bucket), place)
        return specs

    @staticmethod
    def _own_specs(view: BatchFetcher, count: int, bucket: int) -> TensorSpecs:
        return sum((view._specs(name, count, bucket, None) for name in view.plan.of_each_view), ())
