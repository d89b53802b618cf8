"""Buckets, against Pillow and a plain model of an epoch."""

import itertools
import json
import math
from collections import Counter
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import v2

from batchwell._core.protocol.schedule import schedule_of
from batchwell._core.protocol.selection import Selection
from batchwell.errors import InvalidInput, StateMismatch, TooLarge
from tests.support.columns import Values, put_columns

COUNT = 41
SIDES = [(12, 12), (6, 12), *np.random.default_rng(0).integers(5, 40, (COUNT - 2, 2)).tolist()]
IMAGES = [np.random.default_rng(n).integers(0, 256, (3, *s), np.uint8) for n, s in enumerate(SIDES)]
BUCKETS = [(16, 16), (12, 20), (24, 8), (8, 28)]
GEOMETRY = ["original_size", "crop_top_left", "flipped"]
SDXL = [(1024, 1024), (896, 1152), (1152, 896), (768, 1344), (1344, 768), (640, 1536), (1536, 640)]


def put(home, name):
    columns = {"image": Values("image", IMAGES), "label": Values("class", np.arange(COUNT) % 3)}
    columns["segmentation"] = Values("mask", [each[0] for each in IMAGES])
    columns["caption"] = Values("text", [f"photograph {n}" for n in range(COUNT)])
    put_columns(home, name, {"train": columns})


@pytest.fixture(scope="module", autouse=True)
def oblong(home):
    put(home, "oblong")


def ratio_of(sides):
    return Fraction(*sides)


def nearest(index, buckets):
    ratios = (Fraction(*SIDES[index]) / Fraction(*each) for each in buckets)
    distances = [max(ratio, 1 / ratio) for ratio in ratios]
    return buckets[distances.index(min(distances))]


def covering(index, bucket):
    scale = max(Fraction(side, own) for side, own in zip(bucket, SIDES[index], strict=True))
    return [math.ceil(scale * own) for own in SIDES[index]]


def by_pillow(index, bucket, corner, flipped):
    (top, left), picture = corner, Image.fromarray(IMAGES[index].transpose(1, 2, 0))
    picture = picture.resize(covering(index, bucket)[::-1], Image.Resampling.BICUBIC)
    levels = np.asarray(picture.crop((left, top, left + bucket[1], top + bucket[0])))
    return (levels[:, ::-1] if flipped else levels).transpose(2, 0, 1)


def ranks(client, world_size, state=None, **options):
    loaders = [
        client.loader("oblong", rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def content(batch):
    return batch.indices.tolist(), batch.images.shape, batch.images.numpy().tobytes()


bucket_lists = st.lists(
    st.tuples(st.integers(1, 30), st.integers(1, 30)),
    min_size=1,
    max_size=6,
    unique_by=ratio_of,
)
cuts = st.tuples(st.integers(1, 9), st.integers(1, 3))


@pytest.mark.slow
@settings(max_examples=15)
@given(bucket_lists, cuts, cuts, st.integers(0, 6), st.booleans(), st.booleans(), st.integers(0, 9))
def test_an_epoch_through_a_resume(client, buckets, before, after, stop, augment, pad_last, seed):
    options = {"buckets": buckets, "augment": augment, "pad_last": pad_last, "seed": seed}
    options |= {"columns": ["image", "caption", *GEOMETRY], "recipe": "raw", "flip": True}
    first = ranks(client, before[1], batch_size=before[0], **options)
    whole = list(zip(*ranks(client, before[1], batch_size=before[0], **options), strict=True))
    assert len(whole) == len(first[0])
    passes = list(map(iter, first))
    steps = [list(map(next, passes)) for _ in range(min(stop, len(whole) - 1))]
    state = first[0].state_dict()
    assert all(each.state_dict() == state for each in first)
    again = ranks(client, before[1], state, batch_size=before[0], **options)[-1]
    assert list(map(content, again)) == [content(step[-1]) for step in whole[len(steps) :]]
    steps += zip(*ranks(client, after[1], state, batch_size=after[0], **options), strict=True)
    seen = []
    for step in steps:
        (bucket,) = {tuple(batch.images.shape[2:]) for batch in step}
        for batch in step:
            seen += batch.indices[batch.mask].tolist()
            for index, *row in zip(batch.indices.tolist(), *batch, strict=True):
                image, caption, size, corner, flipped = row
                assert (bucket, caption) == (nearest(index, buckets), f"photograph {index}")
                assert size.tolist() == list(SIDES[index])
                assert np.array_equal(image, by_pillow(index, bucket, corner.tolist(), flipped))
                spare = np.subtract(covering(index, bucket), bucket)
                assert ((corner.numpy() >= 0) & (corner.numpy() <= spare)).all()
                assert augment or (corner.tolist(), flipped) == (
                    [round(x / 2) for x in spare],
                    False,
                )
    assert sorted(seen) == list(range(COUNT))


@settings(max_examples=30)
@given(
    st.lists(st.integers(0, 900), min_size=1, max_size=7).filter(any),
    st.integers(1, 5),
    st.sampled_from([{}, {"endless": True}, {"drop_last": True}, {"shuffle": False}]),
    st.integers(0, 700),
)
def test_a_step_is_the_same_from_any_position(sizes, batch_size, mode, stop):
    buckets = [(1, 1 + n) for n in range(len(sizes))]
    selection = Selection(buckets=buckets, batch_size=batch_size, epoch=3, **mode).resolved()
    whole = schedule_of(selection, sizes)
    steps, places = range(min(whole.steps, 1000)), [0] * len(sizes)
    for step in steps:
        assert whole.share(step).start == places[whole.bucket(step)]
        places[whole.bucket(step)] = whole.share(step).stop
    position = whole.position(stop := min(stop, whole.steps))
    rest = schedule_of(selection.model_copy(update=position._asdict()), sizes)
    assert [rest.bucket(n - stop) for n in steps[stop:]] == list(map(whole.bucket, steps[stop:]))
    assert [rest.position(n - stop) for n in steps[stop:]] == list(
        map(whole.position, steps[stop:])
    )


def test_a_far_step_is_found_at_once_and_never_changes():
    selection = Selection(buckets=BUCKETS, endless=True, batch_size=7).resolved()
    schedule = schedule_of(selection, [500, 3, 0, 9000])
    assert sum(schedule.position(2**32 - 1)[:2][i] * (9503, 1)[i] for i in (0, 1)) == 7 * (
        2**32 - 1
    )
    assert (
        "".join(map(str, map(schedule_of(selection, [50, 30, 0, 90]).bucket, range(30))))
        == "310330301330303130331033301033"
    )


def test_buckets_are_shuffled_and_crops_are_uniform(client):
    loader = client.loader(
        "oblong", buckets=BUCKETS, batch_size=2, columns=["image", "crop_top_left"], seed=0
    )
    epochs = [list(loader) for _ in range(12)]
    assert len({tuple(batch.images.shape[2] for batch in epoch) for epoch in epochs}) == 12
    assert len({tuple(sorted(map(str, (b.indices for b in epoch)))) for epoch in epochs}) == 12
    corners = client.loader(
        "oblong",
        buckets=[(6, 6)],
        indices=[1] * 700,
        batch_size=700,
        columns=["image", "crop_top_left"],
        seed=0,
    )
    counts = np.bincount(next(iter(corners)).crop_top_left[:, 1])
    assert (len(counts), counts.min() > 70) == (7, True)


def test_an_endless_stream_resumes_and_is_fair(client):
    options = {"buckets": BUCKETS, "endless": True, "batch_size": 5, "seed": 1, "recipe": "realnvp"}
    loader, batches, states = client.loader("oblong", **options), [], []
    for batch in itertools.islice(loader, 82):
        batches.append(batch), states.append(loader.state_dict())
    counts = Counter(torch.cat([each.indices for each in batches]).tolist())
    assert (len(counts), max(counts.values()) - min(counts.values()) <= 2) == (COUNT, True)
    assert (states[-1]["epoch"], states[-1]["offset"]) == (10, 0)
    for stop in (3, 8, 16, 40):
        (again,) = ranks(client, 1, states[stop], **options, wire="values")
        assert list(map(content, itertools.islice(again, 20))) == list(
            map(content, batches[stop + 1 :][:20])
        )
    skipping = client.loader("oblong", **options, step=17)
    assert skipping.state_dict() == states[16]


def test_weights_and_indices(client):
    weights = np.array([0, 3, 1, 4, 2, 0, 5, 5])
    indices = np.arange(8) * 3
    options = {"indices": indices, "weights": weights, "epoch_size": 4000, "batch_size": 500}
    batches = list(client.loader("oblong", buckets=BUCKETS, seed=0, **options))
    for batch in batches:
        assert {nearest(n, BUCKETS) for n in batch.indices.tolist()} == {batch.images.shape[2:]}
    counts = np.bincount(torch.cat([each.indices for each in batches]), minlength=22)[indices]
    assert counts.sum() == 4000
    assert (abs(counts - 200 * weights) <= 4 * np.sqrt(200 * weights)).all()


def test_masks_views_and_local_steps_follow(client):
    columns = ["image", "segmentation", "crop_top_left", "flipped"]
    options = {"buckets": BUCKETS, "batch_size": 4, "recipe": "raw", "flip": True, "views": 2}
    for batch in client.loader("oblong", columns=columns, **options):
        for view in zip(*batch, strict=True):
            for index, image, mask, corner, flipped in zip(
                batch.indices.tolist(), *view, strict=True
            ):
                bucket, whole = nearest(index, BUCKETS), tv_tensors.Mask(IMAGES[index][0])
                assert np.array_equal(image, by_pillow(index, bucket, corner.tolist(), flipped))
                expected = v2.functional.resize(whole, covering(index, bucket))
                expected = v2.functional.crop(expected, *corner.tolist(), *bucket)
                assert torch.equal(mask, (expected.flip(-1) if flipped else expected).long())
    steps = T.Compose([lambda picture: picture, T.PILToTensor()])
    ours, plain = (
        client.loader("oblong", buckets=BUCKETS, seed=0, **each)
        for each in ({"transform": steps, "workers": 0}, {"recipe": "raw"})
    )
    assert list(map(content, ours)) == list(map(content, plain))
    assert [each[0].shape[1:] for each in plain.dataset] == [
        nearest(n, BUCKETS) for n in range(COUNT)
    ]
    assert plain.image_shape is None


@pytest.mark.parametrize(
    ("options", "padding"),
    [
        ({"ops": "RandomCrop(5), RandomHorizontalFlip()"}, 0),
        ({"ops": "RandomHorizontalFlip(), RandomCrop(5)", "flip": True}, 0),
        ({"ops": "RandomHorizontalFlip(), CenterCrop(4)"}, 0),
        ({"indices": [0] * 30, "pad_crop": 2, "flip": True}, 2),
    ],
)
def test_any_loader_says_where_it_cropped(client, options, padding):
    (batch,) = client.loader("oblong", columns=["image", *GEOMETRY], recipe="raw", **options)
    assert 0 < batch.flipped.sum() < len(batch.flipped)
    for index, image, _, (top, left), flipped in zip(batch.indices, *batch, strict=True):
        padded = T.functional.pad(torch.from_numpy(IMAGES[index]), padding)
        expected = T.functional.crop(padded, top, left, *image.shape[1:])
        assert torch.equal(image, expected.flip(-1) if flipped else expected)


def test_sdxls_buckets(client):
    for batch in client.loader(
        "oblong", buckets=SDXL, limit=6, batch_size=2, recipe="raw", augment=False
    ):
        index, bucket = int(batch.indices[0]), tuple(batch.images.shape[2:])
        corner = [round(each / 2) for each in np.subtract(covering(index, bucket), bucket)]
        assert np.array_equal(batch.images[0], by_pillow(index, bucket, corner, False))
    with pytest.raises(TooLarge, match="batch_size=128"):
        client.loader(
            "oblong", buckets=[(4, 4), (1536, 640)], indices=[0] * 900 + [TALL] * 128, shuffle=False
        )


TALL = next(n for n in range(COUNT) if SIDES[n][0] > 2 * SIDES[n][1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"buckets": [(8, 12), (16, 24)]}, "one aspect ratio"),
        ({"buckets": (16, 16)}, "list of .height, width"),
        ({"drop_last": True, "batch_size": 20}, "never be seen"),
        ({"recipe": "imagenet"}, "change the shape"),
        ({"size": 8}, "change the shape"),
        ({"transform": T.Compose([T.CenterCrop(8), T.ToTensor()])}, "change the shape"),
        ({"offset": 4}, "Load a state"),
        ({"columns": ["image", "crop_top_left"], "pad_crop": 2}, "one crop"),
        ({"columns": ["caption", "crop_top_left"]}, "none is served"),
        ({"columns": ["image", "flipped"], "transform": np.fliplr}, "no longer match"),
    ],
)
def test_refusals(client, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        client.loader("oblong", **{"buckets": BUCKETS, **options})


def test_a_state_refuses_other_buckets(client):
    with pytest.raises(StateMismatch, match="buckets"):
        ranks(client, 1, client.loader("oblong", buckets=BUCKETS).state_dict(), buckets=BUCKETS[:2])


def test_latents_follow_their_bucket(client, home):
    def encode(batch):
        pooled = torch.nn.functional.avg_pool2d(batch.images, 4).bfloat16()
        return {"latent": pooled, "mean": batch.images.mean((2, 3)).numpy()}

    put(home, "oblong-latents")
    views = [T.ToTensor(), T.Compose([T.RandomHorizontalFlip(1), T.ToTensor()])]
    made = client.add_columns(
        "oblong-latents", encode, buckets=BUCKETS, transform=views, batch_size=4
    )
    assert (made["columns"]["latent"]["shape"], made["columns"]["latent"]["buckets"]) == (
        None,
        BUCKETS,
    )
    columns, seen = ["latent", "variant", "crop_top_left", "original_size"], []
    for batch in client.loader("oblong-latents", buckets=BUCKETS, columns=columns, batch_size=3):
        for index, latent, variant, corner, size in zip(
            batch.indices.tolist(), *batch, strict=True
        ):
            levels = by_pillow(index, nearest(index, BUCKETS), corner.tolist(), variant).copy()
            expected = torch.nn.functional.avg_pool2d(torch.from_numpy(levels) / 255, 4)
            assert torch.equal(latent, expected.bfloat16())
            assert size.tolist() == list(SIDES[index])
            seen.append((index, int(variant)))
    assert (len(dict(seen)), set(dict(seen).values())) == (COUNT, {0, 1})
    for batch in client.loader(
        "oblong-latents", buckets=BUCKETS, columns=["image", "latent"], variant=0
    ):
        assert torch.equal(batch.latent, encode(batch)["latent"])
    with pytest.raises(InvalidInput, match="center_crop=False asks for random crops"):
        client.loader("oblong-latents", buckets=BUCKETS, columns=["latent"], center_crop=False)
    assert next(iter(client.loader("oblong-latents", columns=["mean"]))).mean.shape == (COUNT, 3)
    for buckets in (None, BUCKETS[::-1]):
        with pytest.raises(InvalidInput, match=r"give buckets=..16, 16"):
            client.loader("oblong-latents", columns=["latent"], buckets=buckets)
    client.add_columns("oblong-latents", encode, buckets=BUCKETS, augment=True, replace=True)
    for columns, cause in (
        (["image", "latent"], "was made from"),
        (["latent", "crop_top_left"], "none is"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            client.loader("oblong-latents", columns=columns, buckets=BUCKETS)


@pytest.mark.parametrize(
    ("buckets", "making", "serving"),
    [
        ([(16, 16)], {}, {}),
        (BUCKETS, {"flip": True}, None),
        (BUCKETS, {"augment": True}, None),
        (BUCKETS, {}, {"ops": "RandomHorizontalFlip(1)"}),
    ],
)
def test_a_latent_and_what_is_made_of_it_match_the_image_or_are_refused(
    client, home, buckets, making, serving
):
    put(home, name := "oblong-derived")
    options = {"buckets": buckets, "replace": True}
    client.add_columns(name, lambda batch: {"z": batch.images[..., ::2]}, **options, **making)
    client.add_columns(name, lambda batch: {"twice": 2 * batch.z}, **options, columns=["z"])
    for column, factor in (("z", 1), ("twice", 2)):
        make = partial(client.loader, name, buckets=buckets, columns=["image", column])
        if serving == {}:
            assert all(torch.equal(factor * images[..., ::2], z) for images, z in make())
        else:
            with pytest.raises(InvalidInput, match="was made from"):
                make(**serving or {})
