from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision import transforms

from batchwell._core import keys
from batchwell._core.values.cpu import philox
from batchwell_service.engine.select.permutation import permute
from tests.support.data import dataset_of, make_batch
from tests.support.references import spec

# From the known-answer file of Random123, the reference implementation.
KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
]


@pytest.mark.parametrize(("counter", "key", "answer"), KNOWN_ANSWERS)
def test_philox_known_answers(counter, key, answer):
    assert list(philox.philox(*map(np.uint64, counter + key))) == answer
    assert spec.philox(counter, key) == answer


@pytest.mark.parametrize(
    ("fields", "transform"),
    [
        ({"flip": True}, transforms.RandomHorizontalFlip()),
        ({"pad_crop": 4}, transforms.RandomCrop((20, 32), 4)),
        ({"translate": 0.1}, transforms.RandomAffine(0, (0.1, 0.1))),
        (
            {"pad_crop": 1, "flip": True},
            transforms.Compose(
                [transforms.RandomCrop((20, 32), 1), transforms.RandomHorizontalFlip()]
            ),
        ),
    ],
)
def test_augmentation_follows_torchvision(engine, fields, transform):
    """Whole images are the categories, so the fill and the direction are checked too."""
    count = 8000
    image = np.random.default_rng(0).integers(1, 256, (20, 32), np.uint8)
    dataset = dataset_of(np.tile(image, (count, 1, 1, 1)))
    served = make_batch(engine, dataset, "raw", batch_size=count, **fields)["images"].numpy()
    torch.manual_seed(0)
    picture = Image.fromarray(image)
    ours = Counter(each.tobytes() for each in served)
    theirs = Counter(transform(picture).tobytes() for _ in range(count))
    assert ours.keys() == theirs.keys()
    assert stats.chi2_contingency([[ours[k], theirs[k]] for k in ours]).pvalue > 0.001


@pytest.mark.parametrize(
    ("fields", "scale", "law"),
    [({"dequantize": "uniform"}, 256, "uniform"), ({"gaussian": 0.5}, 2, "norm")],
)
def test_noise_has_its_law_and_no_correlation(engine, fields, scale, law):
    dataset = dataset_of(np.zeros((64, 3, 32, 32), np.uint8))
    noise = make_batch(engine, dataset, **fields)["images"].flatten(1).numpy() * scale
    assert stats.kstest(noise.ravel(), law).pvalue > 0.001
    assert stats.pearsonr(noise[:, 1:].ravel(), noise[:, :-1].ravel()).pvalue > 0.001
    assert stats.pearsonr(noise[1:].ravel(), noise[:-1].ravel()).pvalue > 0.001


def order(count, seed=0, epoch=0, split="train"):
    return permute(np.arange(count), count, keys.EpochKey.of(seed, epoch, split), keys.ORDER)


@pytest.mark.parametrize("count", [1, 2, 255, 256, 257, 1000, 4097])
def test_order_is_the_documented_permutation(count):
    assert order(count, 2**63 + 1, 9).tolist() == spec.permutation(count, 0, 2**63 + 1, 9)
    assert sorted(order(count)) == list(range(count))


def test_every_order_of_a_tiny_selection_is_equally_likely():
    seen = Counter(tuple(order(4, epoch=epoch)) for epoch in range(6000))
    assert len(seen) == 24
    assert stats.chisquare(list(seen.values())).pvalue > 0.001


def test_neighbours_are_scattered():
    gaps = np.diff(order(50_000)) % 50_000
    assert stats.chisquare(np.bincount(gaps // 500)).pvalue > 0.001


def test_seed_epoch_and_split_are_unrelated():
    orders = [order(5000, 1, 0), order(5000, 0, 1), order(5000, 2**32), order(5000, split="test")]
    correlations = np.corrcoef([*orders, order(5000)]) - np.eye(5)
    assert np.abs(correlations).max() < 0.06


def test_golden_order_and_holdout(engine):
    """These never change: published seeds depend on them."""
    dataset = dataset_of(np.zeros((50_000, 1, 1, 1), np.uint8))

    def first(**options):
        return make_batch(engine, dataset, batch_size=6, **options)["indices"].tolist()

    assert first() == [45956, 43799, 14789, 22005, 32806, 16525]
    assert first(seed=2**40 + 7, epoch=3) == [12913, 33705, 9878, 33958, 38808, 45792]
    assert first(split="holdout", holdout=4000, seed=5) == [35, 37, 50, 57, 77, 88]
