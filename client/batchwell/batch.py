"""One rank's share of one step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from batchwell._core.nested import map_leaves
from batchwell._core.schema import DEFAULT_COLUMNS, IMAGE, LABEL
from batchwell._frameworks.pytrees import register_with_imported

_FIELDS = "images", "labels", "log_det", "indices", "mask"
_FIELD_OF_COLUMN = {IMAGE: "images", LABEL: "labels"}


@dataclass(eq=False)
class Batch:
    """One step's samples. It unpacks and indexes as its columns, by default `(images, labels)`.

    A column or a field may also be taken by name. It is a pytree of `as_dict()`'s values, for torch
    and for JAX. Those are torch tensors or numpy arrays, or for text a list of strings. They are
    contiguous and writable, and stay valid for as long as they are kept.
    """

    images: Any  # with several views, a list of them, and so is log_det; None unless served
    labels: Any  # -1 where unlabelled; None unless served
    log_det: Any
    indices: Any  # each sample's index in the stored split
    mask: Any  # false for the fillers of the last step
    others: dict[str, Any] = field(default_factory=dict)  # the columns but for those two
    columns: tuple[str, ...] = DEFAULT_COLUMNS

    def __post_init__(self) -> None:
        register_with_imported(Batch)

    @classmethod
    def from_dict(cls, values: dict[str, Any], columns: tuple[str, ...]) -> "Batch":
        """Undo `as_dict`."""
        others, batch = dict(values), object.__new__(cls)
        fields = {name: others.pop(name, None) for name in _FIELDS}
        vars(batch).update(fields, others=others, columns=columns)  # `__setattr__` takes 1 us each
        batch.__post_init__()
        return batch

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Batch(**state)))  # an older pickle lacks the fields with defaults
        self.others = dict(self.others)  # so that a copy has its own

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("others", ()):
            hint = f"it is .{_FIELD_OF_COLUMN[name]}" if name in _FIELD_OF_COLUMN else ""
            hint = hint or f"its columns are {self.columns}"
            raise AttributeError(f"this batch has no .{name}: {hint}")
        return self.others[name]

    def __setattr__(self, name: str, value: Any) -> None:
        others = vars(self).get("others", ())
        (others if name in others else vars(self))[name] = value

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, self.columns)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self.columns or name in self.as_dict())

    def __getitem__(self, index: int | slice | str) -> Any:
        if not isinstance(index, str):
            return tuple(self)[index]
        if index in self.others:
            return self.others[index]
        if index in _FIELD_OF_COLUMN and index not in self.columns:
            raise KeyError(index)
        return vars(self)[_FIELD_OF_COLUMN.get(index, index)]

    def __len__(self) -> int:
        return len(self.columns)

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that are served, and the other columns."""
        unserved: tuple[str, ...] = "others", "columns"
        if IMAGE not in self.columns:
            unserved += "images", "log_det"
        if LABEL not in self.columns:
            unserved += ("labels",)
        return {name: v for name, v in vars(self).items() if name not in unserved} | self.others

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        """Return the batch as torch tensors on a device. Text stays as it is."""
        import torch

        def move(value: Any) -> Any:
            if isinstance(value, str | bytes):
                return value
            return torch.as_tensor(value).to(device, non_blocking=non_blocking)

        return Batch.from_dict(map_leaves(move, self.as_dict()), self.columns)
