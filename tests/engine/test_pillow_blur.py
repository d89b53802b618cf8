"""`PillowBlur`, against `ImageFilter.GaussianBlur`."""

import numpy as np
import pytest
import torch
from PIL import ImageFilter
from scipy import stats
from torchvision import transforms as v1
from torchvision.transforms import v2

import batchwell
from batchwell.transforms import PillowBlur
from tests.support.data import dataset_of, make_batch, make_job, random_split
from tests.support.references.replay import as_levels, as_pil, assert_replays, draws_of

# Around one and two blocks of 16, in each direction, and far smaller than most radii.
SIDES = [(1, 1), (1, 70), (70, 1), (2, 3), (15, 17), (16, 32), (33, 31), (47, 65), (120, 97)]


def pillows(images, radius):
    blur = ImageFilter.GaussianBlur(radius)
    return np.stack([as_levels(as_pil(each).filter(blur)) for each in images])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("sides", SIDES)
def test_every_radius_up_to_50_gives_pillows_levels(engine, channels, sides):
    images = random_split(150, (channels, *sides))[0]
    images[::3] = images[::3] // 128 * 255
    images[1] = 255  # whose weighted sums take all 32 bits
    for bounds in ((0, 2.5), (0, 50)):
        assert_replays(engine, images, f"PillowBlur({bounds})")


def test_so_do_the_radii_where_the_box_grows_and_those_at_the_limits(engine):
    """A box of whole radius r has the variance r (r + 1) / 3, and there are three."""
    edges = np.sqrt([r * (r + 1) for r in range(1, 51)]).astype(np.float32)
    near = [np.nextafter(edges, np.float32(side)) for side in (0, 99)]
    radii = [*np.concatenate([edges, *near]).tolist(), *range(51), 1e-30, 1e-4, 999.9, 1e6]
    dataset = dataset_of(images := random_split(2, (3, 40, 110))[0])
    for radius in radii:
        batch = make_batch(engine, dataset, "raw", ops=f"PillowBlur({radius})", shuffle=False)
        assert np.array_equal(batch["images"], pillows(images, radius)), radius


def test_the_weights_are_rounded_as_pillows_are(engine):
    """A last bit of a weight shows in about one level of 50,000."""
    assert_replays(engine, random_split(400, (1, 128, 128))[0], "PillowBlur((0.1, 4))")


def test_a_range_is_uniform_and_a_number_is_not_random(engine):
    dataset = dataset_of(random_split(2000, (1, 2, 2))[0])
    draws = draws_of(engine, dataset, ops="PillowBlur((0.1, 2))", batch_size=2000)
    radii = [dict(sample["calls"])["pillow_blur"]["radius"] for sample in draws]
    assert stats.kstest(radii, stats.uniform(0.1, 1.9).cdf).pvalue > 1e-4
    assert not make_job(engine, dataset, ops="PillowBlur(2)").plan().is_random
    assert not any(sample["calls"] for sample in draws_of(engine, dataset, ops="PillowBlur(0)"))


def test_the_step_gives_the_same_by_itself_and_on_the_service(client, stored):
    images = stored["tiny"]["train"][0]
    transform = v1.Compose([v1.RandomApply([PillowBlur(1.3)], 1), v1.PILToTensor()])
    loader = client.loader("tiny", transform=transform, shuffle=False)
    assert loader.recipe.ops == "RandomApply([PillowBlur(1.3)], p=1)"
    assert np.array_equal(next(iter(loader)).images, pillows(images, 1.3))
    assert np.array_equal([transform(as_pil(x)).numpy() for x in images], pillows(images, 1.3))


@pytest.mark.parametrize("radius", [-1, (2, 1), (1, 2, 3), 1e7])
def test_a_wrong_radius_is_refused(engine, radius):
    images = random_split(1)[0]
    with pytest.raises(batchwell.InvalidInput, match="radius"):
        PillowBlur(radius)(as_pil(images[0]))
    with pytest.raises(batchwell.InvalidInput, match="PillowBlur: radius"):
        make_job(engine, dataset_of(images), ops=f"PillowBlur({radius})")


def test_a_tensor_is_refused_by_the_step_and_not_blurred_by_the_service(client):
    with pytest.raises(batchwell.InvalidInput, match="before ToTensor"):
        PillowBlur(1)(torch.zeros(3, 4, 4))
    with pytest.raises(batchwell.InvalidInput, match="before ToTensor"):
        client.dataset("tiny", transform=v2.Compose([v2.ToImage(), PillowBlur(1)]))[0]
