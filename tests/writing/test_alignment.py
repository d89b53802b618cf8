"""What was made from an image is served beside that part of it, or is refused."""

import numpy as np
import pytest
import torch
from torchvision import transforms as T
from torchvision import tv_tensors

from batchwell import InvalidInput
from tests.support.data import put, random_split

DOUBLE = T.Lambda(lambda x: 2 * x)


@pytest.fixture
def name(name, home):
    put(home, name, {"train": random_split(37)})
    return name


def copy(batch):
    return {"z": batch.images.clone()}


def tensors(*steps):
    return T.Compose([*steps, T.ToTensor()])


def after_a_lambda(*steps):
    return T.Compose([T.ToTensor(), DOUBLE, *steps])


@pytest.mark.parametrize(
    "other",
    [
        (),
        (T.Resize((6, 6)),),
        (T.CenterCrop(4), T.Resize(6)),
        (T.Resize(12), T.CenterCrop(6)),
        (T.CenterCrop(6), T.RandomHorizontalFlip(1)),
    ],
    ids=str,
)
def test_another_fixed_crop_is_refused_and_the_right_one_is_named(client, name, other):
    client.add_columns(name, copy, transform=tensors(T.CenterCrop(6)))
    with pytest.raises(InvalidInput, match=r"z was made from the image after CenterCrop\(6\)"):
        client.loader(name, columns=["image", "z"], transform=tensors(*other))


def test_the_same_crop_may_have_other_colours_and_another_size(client, name):
    client.add_columns(name, copy, transform=tensors(T.CenterCrop(6)))
    larger = T.CenterCrop(6), T.RandomInvert(1), T.Resize(12, T.InterpolationMode.NEAREST)
    ((images, z),) = client.loader(name, columns=["image", "z"], transform=tensors(*larger))
    assert torch.allclose(1 - images[..., ::2, ::2], z, atol=1e-6)


def test_a_variant_of_another_view_is_served_only_with_its_number(client, name):
    plain, mirrored = tensors(), tensors(T.RandomHorizontalFlip(1))
    client.add_columns(name, copy, transform=[plain, mirrored])
    client.add_columns(name, lambda batch: {"twice": 2 * batch.z}, columns=["z"])
    for column, factor in (("z", 1), ("twice", 2)):
        for variant, transform in enumerate((plain, mirrored)):
            options = {"columns": ["image", column], "transform": transform}
            ((images, z),) = client.loader(name, variant=variant, **options)
            assert torch.equal(factor * images, z)
            for unfit in (None, 1 - variant):
                with pytest.raises(InvalidInput, match=f"give variant={variant}, or ask for"):
                    client.loader(name, variant=unfit, **options)


def test_the_column_variant_is_that_of_the_views_and_excuses_no_other_draw(client, name):
    items = [{"image": torch.from_numpy(x), "caption": [*"abcde"]} for x in random_split(37)[0]]
    client.create(name, items, replace=True)
    views = [tensors(), tensors(T.RandomHorizontalFlip(1))]
    client.add_columns(name, copy, transform=views)
    (batch,) = client.loader(name, columns=["image", "caption", "z", "variant"])
    for image, _, z, variant in zip(*batch, strict=True):
        assert torch.equal(z, image.flip(-1) if variant else image)
    client.add_columns(name, lambda batch: {"other": batch.images.clone()}, transform=views)
    with pytest.raises(InvalidInput, match="other was made from the image after RandomHor"):
        client.loader(name, columns=["image", "z", "other", "variant"])


def test_a_mask_that_was_made_from_a_mirror_image_is_not_laid_on_the_image(client, name):
    def segment(batch):
        return {"seg": tv_tensors.Mask(batch.images[:, 0].gt(0.5).byte())}

    client.add_columns(name, segment, transform=tensors(T.RandomHorizontalFlip(1)))
    with pytest.raises(InvalidInput, match="and image shows the whole image"):
        client.loader(name, columns=["image", "seg"])


@pytest.mark.parametrize(
    "step",
    [
        T.RandomHorizontalFlip(0.2),
        T.RandomCrop(8, 1),
        T.CenterCrop(6),
        T.RandomRotation(30),
        lambda x: x.transpose(1, 2),
        lambda x: x.flip(1, 2),
        lambda x: x.flatten(),
    ],
)
def test_a_local_step_that_moves_pixels_is_refused_on_either_side(client, name, step):
    client.add_columns(name, copy)
    for serve in (client.loader, client.dataset):
        with pytest.raises(InvalidInput, match="z would no longer match the image"):
            serve(name, columns=["z", "image"], transform=after_a_lambda(step))

    def encode(batch):
        return {"z": torch.ones(len(batch.indices), 2, 2)}

    client.add_columns(name, encode, transform=after_a_lambda(step), workers=0, replace=True)
    with pytest.raises(InvalidInput, match="by local steps"):
        client.loader(name, columns=["z", "image"])


@pytest.mark.parametrize(
    "step",
    [
        T.ColorJitter(0.5, 0.5),
        T.Resize((5, 13)),
        T.Resize((21, 7), T.InterpolationMode.NEAREST),
        T.Resize(19, T.InterpolationMode.BICUBIC),
        T.RandomApply([T.GaussianBlur(3)]),
        lambda x: x + 0.1 * torch.randn_like(x),
        lambda x: (x - x.mean()) / x.std(),
        lambda x: x.gt(0.1).float(),
        lambda x: x.permute(1, 2, 0).numpy(),
    ],
)
def test_a_local_step_that_moves_none_is_served(client, name, step):
    client.add_columns(name, copy, transform=after_a_lambda(), workers=0)
    before = torch.get_rng_state()
    ((z, _),) = client.loader(
        name,
        columns=["z", "image"],
        transform=after_a_lambda(step),
        workers=0,
        shuffle=False,
        seed=0,
    )
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(z, 2 * next(iter(client.loader(name, shuffle=False))).images)


def test_a_first_image_that_no_step_changes_hides_nothing(client, name):
    images = [np.zeros(sides, np.uint8) for sides in [(8, 8, 3), (8, 12, 3)]]
    client.create(name, images, replace=True)
    client.add_columns(name, copy, transform=tensors(T.Resize((8, 8))))
    for crop in (T.RandomCrop(8), T.CenterCrop((24, 32))):
        cropping = tensors(lambda x: x.convert("RGB"), T.Resize(crop.size[0]), crop)
        with pytest.raises(InvalidInput, match="z would no longer match the image"):
            client.loader(name, columns=["z", "image"], transform=cropping)


def test_a_depth_map_is_not_left_behind_by_a_local_flip(client, name):
    image = torch.zeros(3, 8, 8, dtype=torch.uint8)
    client.create(name, [{"image": image, "depth": image[0].float()}], replace=True)
    with pytest.raises(InvalidInput, match="depth has the image's height and width"):
        client.loader(name, columns=["image", "depth"], flip=True)
    flipping = after_a_lambda(T.RandomHorizontalFlip())
    with pytest.raises(InvalidInput, match="depth would no longer match the image"):
        client.loader(name, columns=["image", "depth"], transform=flipping)


def test_a_lambda_that_scales_values_keeps_a_buckets_crop(client, name):
    options = {"buckets": [(4, 8)], "transform": after_a_lambda(), "workers": 0}
    client.add_columns(name, copy, **options)
    ((images, z),) = client.loader(name, columns=["image", "z"], **options)
    assert torch.equal(images, z)
    with pytest.raises(InvalidInput, match=r"z was made from the image after buckets=..4, 8"):
        client.loader(name, columns=["image", "z"])


def test_a_buckets_corner_is_not_given_for_a_latent_that_was_cropped_again_locally(client, name):
    transform = after_a_lambda(T.CenterCrop(16))
    client.add_columns(name, copy, buckets=[(16, 32)], transform=transform, workers=0)
    with pytest.raises(InvalidInput, match="crop_top_left says what is done to an image"):
        client.loader(name, buckets=[(16, 32)], columns=["z", "crop_top_left"])


def test_what_has_an_images_places_is_not_served_beside_another_crop_or_flip(client, name):
    def encode(batch):
        return {"z": batch.images[:, :, ::2, ::2], "mean": batch.images.mean((2, 3))}

    client.add_columns(name, encode)
    ((z, images),) = client.loader(name, columns=["z", "image"], flip=True, augment=False)
    assert torch.equal(z, images[:, :, ::2, ::2])
    assert len(client.loader(name, columns=["mean", "image"], flip=True)) == 1
    for moves in ({"flip": True}, {"ops": "RandomCrop(8, 2)"}):
        with pytest.raises(InvalidInput, match="beside an image that is moved at random"):
            client.loader(name, columns=["z", "image"], **moves)

    def from_a_latent_or_a_mask(batch):
        return {"twice": 2 * batch.z, "seg": tv_tensors.Mask(batch.z[:, 0].gt(0.5).byte())}

    client.add_columns(name, encode, flip=True, replace=True)
    client.add_columns(name, from_a_latent_or_a_mask, columns=["z"])
    for column in ("z", "twice"):
        assert len(client.loader(name, columns=[column, "label"])) == 1
        with pytest.raises(InvalidInput, match="moved at random"):
            client.loader(name, columns=[column, "image"], augment=False)
    assert len(client.loader(name, columns=["seg"], flip=True)) == 1


def test_columns_of_random_crops_are_served_together_only_if_their_draws_were_the_same(
    client, name
):
    def keep(column):
        return lambda batch: {
            column: batch.images[:, :2].clone(),
            f"{column}_seen": as_images(batch),
        }

    def as_images(batch):
        return [tv_tensors.Image(each) for each in batch.images]

    for column, seed, flip in (("a", 0, True), ("b", 1, True), ("still", 0, False)):
        client.add_columns(name, keep(column), recipe="raw", flip=flip, seed=seed)
    client.add_columns(name, lambda batch: {"of_a": batch.a_seen}, columns=["a_seen"], recipe="raw")
    ((z, seen),) = client.loader(name, columns=["a", "a_seen"], recipe="raw")
    assert torch.equal(z, seen[:, :2])
    assert len(client.loader(name, columns=["of_a", "a_seen"], recipe="raw")) == 1
    for columns in (["b", "a_seen"], ["still", "a_seen"], ["of_a", "image"], ["image", "a_seen"]):
        with pytest.raises(InvalidInput, match="moved at random"):
            client.loader(name, columns=columns)
