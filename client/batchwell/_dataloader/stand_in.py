"""`loader.dataset`, from which Accelerate and Lightning build loaders of their own."""

import operator
from collections.abc import Sequence
from copy import copy
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch

from batchwell._dataloader.notices import CannotHelp, say_once_why
from batchwell._dataloader.readers import Mirror, has_torchvisions_items, reader_of
from batchwell._dataloader.tasks import own_items, read_mending
from batchwell._frameworks.attributes import not_forwarded


class StandIn:
    """It is the user's dataset in every way, but that a batch of it comes from the service.

    It reads that dataset again for each batch, since nothing tells it where a pass begins.
    """

    __slots__ = "__dataset", "__mirror", "__weakref__"

    def __init__(self, dataset: Any, mirror: Mirror) -> None:
        object.__setattr__(self, "_StandIn__dataset", dataset)
        object.__setattr__(self, "_StandIn__mirror", mirror)

    def _original(self) -> Any:
        return self.__dataset

    def _its_mirror(self) -> Any:
        return self.__mirror

    @not_forwarded
    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        try:
            samples = reader_of(self.__dataset, self.__mirror)(indices)
        except CannotHelp as why:
            say_once_why(str(why))
        except (LookupError, TypeError, ValueError):  # which the dataset says in its own words
            pass
        else:
            is_random = any(view.fetcher.plan.is_random for view in samples.views.each)
            # As torchvision does, it draws from the global generator only if a step is random.
            draws = torch.randint(2**31, (2,), device="cpu").tolist() if is_random else (0, 0)
            return read_mending(samples, *draws)
        return own_items(self.__dataset, indices)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__dataset)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__dataset, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__dataset, name)

    def __dir__(self) -> list[str]:
        return dir(self.__dataset)

    def __len__(self) -> int:
        return len(self.__dataset)

    def __getitem__(self, index: Any) -> Any:
        return self.__dataset[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.__dataset[index] = value

    def __iter__(self) -> Any:
        return iter(self.__dataset)

    def __add__(self, other: Any) -> Any:
        return self.__dataset + other

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__dataset

    def __hash__(self) -> int:
        return hash(self.__dataset)

    def __repr__(self) -> str:
        return repr(self.__dataset)

    def __copy__(self) -> Any:
        return copy(self.__dataset)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A worker gets the plan too. A saved file gets the user's own dataset."""
        if get_spawning_popen():
            return StandIn, (self.__dataset, self.__mirror)
        return operator.getitem, ((self.__dataset,), 0)


def stand_in_for(dataset: Any) -> tuple[Any, Mirror]:
    """Any dataset but torchvision's stands for itself."""
    if type(dataset) is StandIn:
        return dataset, dataset._its_mirror()
    mirror = Mirror()
    return StandIn(dataset, mirror) if has_torchvisions_items(dataset) else dataset, mirror
