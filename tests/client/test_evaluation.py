"""An evaluation is not augmented by accident, and not trained on."""

import itertools
import random
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from torchvision import transforms as T

import batchwell
from batchwell import InvalidInput
from tests.support.data import digests

HELD = {"split": "holdout", "holdout": 5}


def read(thing):
    return next(iter(thing))


@pytest.mark.parametrize("kinds", list(itertools.product(["loader", "dataset"], repeat=2)))
@pytest.mark.parametrize("train", [{}, {"holdout": 4}, {"holdout": 6}, {"indices": range(23)}])
@pytest.mark.parametrize("order", [1, -1])
def test_the_second_to_be_read_raises_if_the_holdouts_differ(client, kinds, train, order):
    make_train, make_held = (getattr(client, kind) for kind in kinds)
    first, second = [make_train("tiny", **train), make_held("tiny", **HELD)][::order]
    read(first)
    for _ in range(2):
        with pytest.raises(InvalidInput, match=r"holdout=5.*give both one number"):
            read(second)
    read(first)


def test_what_may_stand_beside_a_holdout(client, tmp_path):
    read(held := client.loader("tiny", **HELD))
    rest = client.labels("tiny", holdout=5)["indices"]
    for options in ({"holdout": 5}, {"holdout": 0}, {"indices": rest}, {"split": "test"}):
        read(client.loader("tiny", **options))
    read(client.loader("grey"))
    whole = client.loader("tiny")
    assert whole.export_reference(tmp_path / "real.npz") == 23
    held.cycle = held
    del held
    read(whole)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will")
@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_reading_in_workers_counts(client, method):
    train, held = client.dataset("tiny"), client.dataset("tiny", **HELD)
    workers = {"batch_size": 23, "num_workers": 1, "multiprocessing_context": method}
    list(train.dataloader(**workers))
    with pytest.raises(InvalidInput, match="give both one number"), ExitStack() as stack:
        batches = iter(held.dataloader(**workers))
        stack.callback(batches._shutdown_workers)
        next(batches)


def noisy(image):
    return image + random.random()


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(("loader", {"ops": ops}) for ops in ("RandomCrop(8, 2)", "RandomErasing(1)")),
        ("loader", {"ops": "RandomApply([RandomInvert()], 1)"}),
        ("loader", {"ops": "RandomChoice([Pad(0), RandomInvert(1)])"}),
        ("loader", {"transform": T.Compose([T.RandomHorizontalFlip(), T.ToTensor()])}),
        ("dataset", {"transform": T.RandomHorizontalFlip(0.001)}),
        ("dataset", {"transform": T.RandomPerspective()}),
        ("dataset", {"transform": T.Compose([T.ToTensor(), noisy])}),
    ],
)
def test_augment_false_refuses_random_steps(client, split, kind, options):
    with pytest.raises(InvalidInput, match="augment=false cannot switch off"):
        getattr(client, kind)("tiny", split=split, augment=False, **options)
    read(getattr(client, kind)("tiny", split=split, **options))


@pytest.mark.parametrize(
    "ops",
    [
        "RandomHorizontalFlip(1), RandomVerticalFlip(0), RandomErasing(0)",
        "RandomApply([RandomCrop(8, 2)], 0), RandomApply([RandomInvert(1)], 1)",
        "RandomChoice([RandomCrop(8, 2), RandomInvert(1)], [0, 1])",
    ],
)
def test_a_step_that_is_certain_is_not_random(client, ops):
    loader = client.loader("tiny", ops=ops, augment=False, shuffle=False)
    assert digests(loader) == digests(loader)


def test_trying_local_steps_leaves_the_generators_alone(client):
    steps = T.Compose([T.RandomPerspective(p=0), T.ToTensor(), lambda image: image.neg_()])
    before = torch.get_rng_state()
    dataset = client.dataset("tiny", transform=steps, augment=False)
    assert torch.equal(before, torch.get_rng_state())
    assert torch.equal(dataset[0][0], -client.dataset("tiny")[0][0])


def test_over_http_too(http):
    path = "/datasets/tiny/batch?split=test&ops=RandomCrop(8,2)"
    assert [http.get(path + each).status_code for each in ("", "&augment=false")] == [200, 422]


@pytest.mark.parametrize("kind", ["loader", "dataset"])
def test_a_borrowed_recipe_with_random_ops_needs_augment_true(client, kind):
    make, recipe = getattr(client, kind), client.loader("tiny", ops="RandomCrop(8, 2)").recipe
    with pytest.raises(InvalidInput, match=r"RandomCrop.*ops=None"):
        make("tiny", split="test", recipe=recipe)
    assert make("tiny", split="test", recipe=recipe, augment=True).recipe == recipe
    assert make("tiny", recipe=recipe).recipe == recipe
    assert make("tiny", split="test", recipe=recipe, ops=None).recipe.ops is None
    assert make("tiny", split="test", recipe=batchwell.Recipe(ops="Pad(1)")).recipe.ops == "Pad(1)"


def test_views_with_nothing_random_are_refused(client):
    options = {"split": "test", "flip": True, "views": np.int64(2)}
    with pytest.raises(InvalidInput, match=r"views would be equal.*augment=True"):
        client.loader("tiny", **options)
    with pytest.raises(InvalidInput, match="views would be equal"):
        client.dataset("tiny", views=2, transform=T.Compose([T.ToTensor(), torch.neg]))
    first, second = client.dataset("tiny", views=2, transform=T.Compose([T.ToTensor(), noisy]))[0][
        0
    ]
    assert not torch.equal(first, second)
    (batch,) = client.loader("tiny", **options, augment=True)
    assert not torch.equal(*batch.images)
    (batch,) = client.loader("tiny", transform=[T.ToTensor()] * 2)
    assert torch.equal(*batch.images)
