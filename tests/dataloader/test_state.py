"""`state_dict` and `load_state_dict`."""

import io
import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils import data

import batchwell
from batchwell.errors import StateMismatch
from tests.dataloader.both import RANDOM, assert_equal, cifar


def saved(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


class WithGenerators:
    def __init__(self):
        self.own = np.random.default_rng(0)

    def __len__(self):
        return 101

    def __iter__(self):
        order = self.own.permutation(np.random.permutation(101)).tolist()
        random.shuffle(order)
        return iter(order)


LOADERS = {
    "shuffled": lambda: (cifar(RANDOM), {"shuffle": True}),
    "generator": lambda: (cifar(RANDOM), {"shuffle": True, "generator": torch.Generator()}),
    "sampler": lambda: (cifar(RANDOM), {"sampler": WithGenerators()}),
    "workers": lambda: (cifar(RANDOM), {"shuffle": True, "num_workers": 2, "collate_fn": list}),
    "persistent": lambda: (
        cifar(RANDOM),
        {"shuffle": True, "num_workers": 1, "persistent_workers": True},
    ),
    "torch's": lambda: (list(range(101)), {"shuffle": True}),
    "torch's workers": lambda: (
        list(range(101)),
        {"shuffle": True, "num_workers": 1, "persistent_workers": True},
    ),
}


def seed_all(seed):
    torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_from_any_point_gives_the_rest_and_the_next_pass(name):
    def make():
        dataset, options = LOADERS[name]()
        return batchwell.DataLoader(dataset, 16, **options)

    seed_all(0)
    loader, batches, states = make(), [], []
    list(loader)
    for batch in loader:
        batches.append(batch)
        states.append(saved(loader.state_dict()))
    states.append(saved(loader.state_dict()))
    seed_all(1)
    following = list(loader)
    for given in (1, 4, 7, 8):
        seed_all(given)
        (resumed := make()).load_state_dict(states[given - 1])
        assert_equal(resumed.state_dict()["given"], given % 8)
        if given < 8:
            before = torch.get_rng_state()
            assert_equal(list(resumed), batches[given:])
            assert torch.equal(torch.get_rng_state(), before)
        seed_all(1)
        if name != "torch's workers":  # whose first workers take a seed from the generator
            assert_equal(list(resumed), following)


def test_a_resumed_pass_is_saved_again_and_a_look_inside_a_loop_does_not_count():
    torch.manual_seed(0)
    loader = batchwell.DataLoader(cifar(RANDOM), 8, True)
    expected, seen = list(loader), []
    torch.manual_seed(0)
    state = batchwell.DataLoader(cifar(RANDOM), 8, True).state_dict()
    for _ in range(5):
        (loader := batchwell.DataLoader(cifar(RANDOM), 8, True)).load_state_dict(state)
        for batch in itertools.islice(loader, 3):
            seen.append(batch)
            next(iter(loader))
            state = saved(loader.state_dict())
    assert_equal(seen, expected)


def test_an_iterable_dataset_resumes():
    class Numbers(data.IterableDataset):
        def __iter__(self):
            return iter(range(20))

    next(batches := iter(loader := batchwell.DataLoader(Numbers(), 8)))
    (resumed := batchwell.DataLoader(Numbers(), 8)).load_state_dict(loader.state_dict())
    assert_equal(list(resumed), list(batches))


def test_another_order_is_refused():
    def make(epoch, batch_size=8):
        (sampler := data.DistributedSampler(range(101), 2, 0)).set_epoch(epoch)
        return batchwell.DataLoader(cifar(), batch_size, sampler=sampler)

    next(batches := iter(loader := make(3)))
    for other in (make(0), make(3, 4)):
        other.load_state_dict(loader.state_dict())
        for _ in range(2):
            with pytest.raises(StateMismatch, match="set_epoch"):
                next(iter(other))
    (same := make(3)).load_state_dict(loader.state_dict())
    assert_equal(list(same), list(batches))
    with pytest.raises(StateMismatch, match="state_dict"):
        same.load_state_dict({"epoch": 1})
