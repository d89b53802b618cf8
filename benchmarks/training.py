"""One small network, trained for an epoch of the heaviest transform by each loader."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.data import DataLoader

import batchwell
from benchmarks.contenders import CORES, LIKE_CIFAR10, Work, torchvision_transform
from benchmarks.contenders.dataloader import stock_cifar10
from tests.support.processes import ServiceProcess

_TRANSFORM = "TrivialAugment"


class _Epoch(NamedTuple):
    seconds: float
    waited: float
    last_loss: float  # the mean over the last 20 steps


def _train(loader: Iterable[Any]) -> _Epoch:
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.Conv2d(32, 64, 2, 2), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, 10))
    optimizer, losses, waited = torch.optim.Adam(model.parameters(), 2e-3), [], 0.0
    start = asked = time.perf_counter()
    for images, labels in loader:
        waited += time.perf_counter() - asked
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(images), labels)).backward()
        optimizer.step()
        losses.append(loss.item())
        asked = time.perf_counter()
    return _Epoch(asked - start, waited, sum(losses[-20:]) / 20)


def training(_service: ServiceProcess, base: Work) -> list[tuple[str, str]]:
    torch.set_num_threads(1)
    transform, size = torchvision_transform(_TRANSFORM), base.batch_size
    ours = batchwell.Client(base.url).loader(LIKE_CIFAR10, transform=transform, batch_size=size)
    _train(ours)  # warms up torch, for both
    epochs = {"batchwell": _train(ours)}
    dataset = stock_cifar10(base, transform)
    theirs = {
        f"DataLoader with {workers} workers": _train(
            DataLoader(dataset, size, True, num_workers=workers)
        )
        for workers in sorted({max(CORES - 1, 1), CORES})
    }
    epochs.update([min(theirs.items(), key=lambda pair: pair[1].seconds)])
    return [
        (
            f"An epoch of a small CNN on one thread, `{_TRANSFORM}`, {name}",
            f"{seconds:.1f} s, of which {waited / seconds:.0%} is waiting; final loss {loss:.2f}",
        )
        for name, (seconds, waited, loss) in epochs.items()
    ]
