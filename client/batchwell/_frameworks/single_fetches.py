"""Notices a dataset that is read one image to a request."""

import mmap
import warnings
from typing import Any

from batchwell._frameworks.callers import frame_of

_FEW = 4  # enough to tell, if a DataLoader is asking
_MANY = 500  # more than anyone fetches to look at


class SingleFetchWatch:
    """Says once how to batch. Forked workers share that "once" with their parent."""

    def __init__(self) -> None:
        self._in_a_row, self._said = 0, mmap.mmap(-1, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return SingleFetchWatch, ()

    def note_batch(self) -> None:
        self._in_a_row = 0

    def note_single(self) -> None:
        self._in_a_row += 1
        if self._said[0] or self._in_a_row < _FEW:
            return
        if self._in_a_row >= _MANY or frame_of("torch.utils.data._utils.fetch"):
            self._said[0] = 1
            warnings.warn(
                "this dataset is being read with one request for each image, which is slow. Give "
                "a wrapper a __getitems__(indices) that calls dataset.__getitems__(indices). "
                "Use batchwell.ConcatDataset in place of torch's, and transform=[weak, strong] "
                "for views",
                stacklevel=3,
            )
