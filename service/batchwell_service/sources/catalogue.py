"""The datasets that batchwell knows by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    counts: dict[str, int]  # the official size of each split
    class_names: tuple[str, ...] = ()


_DIGITS = tuple("0123456789")
_CIFAR10_CLASSES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip

CATALOGUE = {
    "mnist": Entry({"train": 60_000, "test": 10_000}, _DIGITS),
    "cifar10": Entry({"train": 50_000, "test": 10_000}, _CIFAR10_CLASSES),
}
_ALIASES = {"cifar": "cifar10", "imnet32": "imagenet32", "imnet64": "imagenet64"}


def canonical(name: str) -> str:
    return _ALIASES.get(name, name)
