"""Runs one script twice: on torchvision's dataset in a stock DataLoader, and on batchwell."""

import json
import os
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import transforms as T

import batchwell
from tests.support.references.stock import stock_dataset

FOLDER = Path(os.environ["BOTH_WAYS_FOLDER"])
TRANSFORM = T.Compose([T.Resize(6), T.ToTensor(), T.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])])


class Stock:
    def dataset(self, split, axes="NCHW"):
        last = [lambda image: image.permute(1, 2, 0)] if axes == "NHWC" else []
        with np.load(FOLDER / f"{split}.npz") as arrays:
            return stock_dataset(*arrays.values(), T.Compose([TRANSFORM, *last]))

    def dataloader(self, split, axes="NCHW", **options):
        return DataLoader(self.dataset(split, axes), **options)


class OneLine(Stock):
    def dataloader(self, split, axes="NCHW", **options):
        loader = batchwell.DataLoader(self.dataset(split, axes), **options)
        assert loader._maker().is_batched or axes == "NHWC"
        return loader


class Ours:
    def dataset(self, split, axes="NCHW"):
        return batchwell.Client().dataset("odd", split=split, transform=TRANSFORM, axes=axes)

    def dataloader(self, split, axes="NCHW", **options):
        return self.dataset(split, axes).dataloader(**options)

    def loader(self, split, **options):
        return batchwell.Client().loader("odd", split=split, transform=TRANSFORM, **options)


def network():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 6 * 6, 10))


def report(name, value):
    (FOLDER / f"{name}-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(value))


def both_ways(script, ways=(Stock, Ours)):
    results = []
    for way in ways:
        torch.manual_seed(0)
        results.append(script(way()))
    report(script.__name__, results)


def three_ways(script):
    both_ways(script, (Stock, Ours, OneLine))
