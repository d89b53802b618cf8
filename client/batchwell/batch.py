"""One rank's share of one step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from batchwell._frameworks.pytrees import register_with_imported


@dataclass(eq=False)
class Batch:
    """One step's samples. It unpacks and indexes as `(images, labels)`, and by a field's name.

    It is a pytree of its five fields, for torch and for JAX.
    The fields are torch tensors or numpy arrays. They are contiguous and writable, and stay valid
    for as long as they are kept.
    """

    images: Any  # with several views, a list of them, and so is log_det
    labels: Any  # -1 where unlabelled
    log_det: Any
    indices: Any  # each sample's index in the stored split
    mask: Any  # false for the fillers of the last step

    def __post_init__(self) -> None:
        register_with_imported(Batch)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.images, self.labels))

    def __getitem__(self, index: int | slice | str) -> Any:
        return vars(self)[index] if isinstance(index, str) else (self.images, self.labels)[index]

    def __len__(self) -> int:
        return 2

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        """Return the batch as torch tensors on a device."""
        import torch

        def move(field: Any) -> Any:
            if isinstance(field, list):
                return list(map(move, field))
            return torch.as_tensor(field).to(device, non_blocking=non_blocking)

        return Batch(**{name: move(field) for name, field in vars(self).items()})
