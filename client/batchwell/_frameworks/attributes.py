"""Attributes that scripts assign on torch's loaders and torchvision's datasets.

Python accepts any assignment, and the service would never hear of it. So each of these names is
either honoured by its class or refused here. Any other name is the script's own.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any, Generic, NoReturn, TypeVar, overload

from batchwell.errors import InvalidInput
from batchwell.options import DatasetOptions, LoaderOptions

Value = TypeVar("Value")


def advice_by_name(advice_by_names: Mapping[str, str]) -> dict[str, str]:
    return {name: advice for names, advice in advice_by_names.items() for name in names.split()}


_MAKE_A_LOADER = "a loader is fixed when it is made. Make another, or use dataset.dataloader()"
# As attributes, these are honoured, or are where scripts keep notes of their own.
_NOT_AS_OPTIONS = {"transform", "target_transform", "classes", "mean", "std"}


def _as_options(*groups: type) -> dict[str, str]:
    names = {name for group in groups for name in group.__annotations__} - _NOT_AS_OPTIONS
    return {name: f"make another, with {name}=" for name in names}


REFUSED_BY_DATASET = _as_options(DatasetOptions) | advice_by_name(
    {
        "data train_data test_data samples imgs images filename filenames files root loader "
        "extensions image_files _image_files _images _samples _data indices dataset": (
            "the images are on the service. Give indices= to choose among them, or store others "
            "with `batchwell import`"
        ),
        "labels train_labels test_labels _labels y attr identity target_type": (
            "assign targets or target_transform, on a dataset from client.dataset"
        ),
        "train split _split folds": "make another, with split=",
        "transforms": "assign transform or target_transform, on a dataset from client.dataset",
    }
)
REFUSED_BY_LOADERS_DATASET = REFUSED_BY_DATASET | advice_by_name(
    {"transform target_transform targets": _MAKE_A_LOADER}
)
REFUSED_BY_LOADER = _as_options(LoaderOptions) | REFUSED_BY_LOADERS_DATASET
REFUSED_BY_LOADER |= advice_by_name(
    {
        "dataset sampler batch_sampler drop_last num_workers collate_fn pin_memory "
        "pin_memory_device timeout worker_init_fn prefetch_factor persistent_workers generator "
        "multiprocessing_context in_order": _MAKE_A_LOADER,
        "batch_size": "make another loader, and load this one's state_dict() to go on from there",
        "epoch": "call set_epoch",
        "classes": "make another, with classes=",
    }
)
REFUSED_BY_SAMPLER = advice_by_name(
    {
        "epoch": "call set_epoch",
        "shuffle seed rank num_replicas num_samples total_size weights replacement indices "
        "drop_last generator dataset data_source": _MAKE_A_LOADER,
    }
)


def check_assignment(name: str, refused: Mapping[str, str]) -> None:
    if name in refused:
        raise InvalidInput(f"assigning .{name} would change nothing: {refused[name]}")


class ReadOnlyList(list[int]):
    """A list whose edits would change nothing, and so are refused. Its copies are plain lists."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidInput("editing this list would not change what is served: edit a copy of it")

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = extend = insert = pop = remove = reverse = sort = clear = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class derived(Generic[Value]):
    """A property that a script may shadow with a value of its own, as CROWN-IBP does `.mean`."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> "derived[Value]": ...
    @overload
    def __get__(self, instance: object, owner: type) -> Value: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else self._compute(instance)


class not_forwarded:
    """A method that a wrapper's `__getattr__` does not find.

    A DataLoader that reached `__getitems__` through a wrapper would skip the wrapper's own
    `__getitem__`, and with it the wrapper's augmentation or labels.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Any:
        name, asker = self._method.__name__, sys._getframe(1)
        arguments = asker.f_code.co_varnames[: asker.f_code.co_argcount]
        passed_on = (asker.f_locals.get(each) for each in arguments)
        if instance is not None and any(isinstance(x, str) and x == name for x in passed_on):
            raise AttributeError(
                f"{name} would skip the wrapper: define it there, or use DataLoader"
            )
        return self._method.__get__(instance, owner)
