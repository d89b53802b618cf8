"""Notices a transform that was edited in place, after the service was told what it does."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from batchwell._planning.transforms.local import LocalSteps
from batchwell._planning.transforms.steps import UnknownStep, flatten, kind_of

_PLAIN = (str, int, float, type(None), Enum, type)


class TransformWatch:
    """Remembers a transform's steps, and the arguments of those that the service runs."""

    def __init__(self, transform: Any, local: LocalSteps | None) -> None:
        self.transform = transform
        self._steps = list(flatten(transform))
        self._served = len(self._steps) - len(local.steps if local else ())
        self._arguments = _snapshot(self._steps[: self._served])

    def is_edited(self) -> bool:
        steps = list(flatten(self.transform))
        served = steps[: self._served]
        return steps != self._steps or _snapshot(served) != self._arguments or not _known(served)


def _known(steps: Iterable[Any]) -> bool:
    """A step that has not been touched is unknown once its class or torch's default dtype is."""
    for step in steps:
        try:
            kind_of(step)
        except UnknownStep:
            return False
        if not all(_known(flatten(inner)) for inner in getattr(step, "transforms", ())):
            return False
    return True


def _snapshot(value: Any) -> Any:
    """Return a copy that compares by value, and pickles."""
    if isinstance(value, _PLAIN):
        return value if value == value else "nan"
    if type(value).__name__ == "dtype":  # torch's have no __dict__
        return str(value)
    if hasattr(value, "tolist"):
        return _snapshot(value.tolist())
    if isinstance(value, list | tuple):
        return [_snapshot(each) for each in value]
    if isinstance(value, Mapping):  # eval() sets `training`, which no step of torchvision reads
        return {key: _snapshot(each) for key, each in value.items() if key != "training"}
    return type(value).__name__, _snapshot(getattr(value, "__dict__", None) or None)
