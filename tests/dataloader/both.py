"""Runs a loop with torch's class and with ours."""

import numpy as np
import torch
from torch.utils import data
from torchvision import transforms as T

import batchwell
from tests.support.data import random_split
from tests.support.references.stock import stock_dataset

FIXED = T.Compose([T.Resize(6), T.ToTensor(), T.Normalize([0.4], [0.2])])
RANDOM = T.Compose([T.RandomCrop(8, 2), T.RandomHorizontalFlip(), T.ToTensor()])
CROPPED = T.Compose([T.Resize(24), T.CenterCrop(20), T.ToTensor()])


def cifar(transform=FIXED, count=101, **options):
    """Each label is its sample's index."""
    return stock_dataset(random_split(count)[0].copy(), np.arange(count), transform, **options)


def assert_equal(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert_equal(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_equal(*pair)
    elif torch.is_tensor(theirs):
        assert ours.dtype == theirs.dtype and (ours.is_contiguous() or not theirs.is_contiguous())
        assert torch.equal(ours, theirs)
    else:
        assert ours == theirs


def agree(script):
    """Both must give the same, and leave torch's generator alike."""
    results = []
    for cls in (batchwell.DataLoader, data.DataLoader):
        torch.manual_seed(5)
        results.append([script(cls), torch.get_rng_state()])
    assert_equal(*results)
    return results[0][0]


def two_passes(loader):
    return [len(loader), *loader, *loader]
