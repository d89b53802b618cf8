"""`add_columns`: what a function makes of each sample is stored, and never another's with it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torchvision import transforms as T
from torchvision import tv_tensors

import batchwell
from batchwell import AlreadyExists, FingerprintMismatch, Incomplete, InvalidInput, StateMismatch
from batchwell_service.store.store import Store
from tests.support.columns import bits
from tests.support.data import put, random_split

SPLITS = {"train": random_split(37), "test": random_split(5, seed=1)}
VIEWS = [T.ToTensor(), T.Compose([T.RandomHorizontalFlip(1), T.ToTensor()])]


@pytest.fixture
def name(name, home):
    put(home, name, SPLITS)
    return name


def scaled(weight, fails_at=None, seen=None):
    def function(batch):
        if fails_at in batch.indices.tolist():
            raise RuntimeError("out of memory")
        if seen is not None:
            seen.extend(batch.indices.tolist())
        return {
            "z": weight * batch.images[:, 0, 0],
            "about": [f"{weight} {n}" for n in batch.indices],
        }

    return function


def assert_scaled(client, name, weight):
    for split, (images, _) in SPLITS.items():
        ((z, about),) = client.loader(name, split=split, columns=["z", "about"], shuffle=False)
        assert torch.equal(z, weight * (torch.tensor(images[:, 0, 0]) / 255))
        assert about == [f"{weight} {n}" for n in range(len(images))]


def on_threads(service, name, functions, **options):
    """Call it with each function as a rank, and return what each gave or raised."""

    def rank(number):
        seat = {"rank": number, "world_size": len(functions), "batch_size": 3, **options}
        return batchwell.Client(service.url).add_columns(name, functions[number], **seat)

    with ThreadPoolExecutor(len(functions)) as threads:
        calls = [threads.submit(rank, number) for number in range(len(functions))]
    return [call.exception() or call.result() for call in calls]


def test_each_sample_is_made_once_and_no_image_is_copied(client, home, name):
    before = client.describe(name)
    described = client.add_columns(name, scaled(2, seen=(seen := [])), batch_size=8)
    assert (seen, described["fingerprint"]) == ([*range(37), *range(5)], before["fingerprint"])
    assert_scaled(client, name, 2)
    assert len(list(home.glob(f"datasets/{name}/*/*images*"))) == 2
    with pytest.raises(AlreadyExists, match="replace=True"):
        client.add_columns(name, scaled(2))
    client.add_columns(name, scaled(3), replace=True)
    assert_scaled(client, name, 3)


def test_views_become_variants_that_match_their_images(client, name):
    output = torch.empty(64, 3, 8, 8)

    def encode(batch):
        images, _ = batch
        return {"mean": output[: len(images)].copy_(images), "std": images.bfloat16()}

    client.add_columns(name, encode, transform=VIEWS, batch_size=16)
    client.add_columns(name, lambda batch: {"side": ["left"] * len(batch.indices)}, splits=["test"])
    (batch,) = client.loader(name, columns=["mean", "std", "variant", "image"])
    assert set(batch.variant.tolist()) == {0, 1}
    for mean, std, variant, image in zip(*batch, strict=True):
        assert bits(mean) == bits(image.flip(-1) if variant else image)
        assert bits(std) == bits(mean.bfloat16())
    with pytest.raises(InvalidInput, match="made from views"):
        client.loader(name, columns=["image", "mean"], flip=True)
    assert client.describe(name)["columns"]["side"]["splits"] == ["test"]


@pytest.mark.parametrize(
    ("options", "same_as"),
    [
        ({"recipe": "crown-ibp"}, {"recipe": "crown-ibp", "augment": False}),
        ({"recipe": "ddpm", "ops": "RandomCrop(4)"}, {"low": -1, "ops": "RandomCrop(4)"}),
        ({"flip": True, "seed": 3}, {"flip": True, "seed": 3}),
    ],
)
def test_a_preset_does_not_augment_and_what_is_written_runs(client, name, options, same_as):
    client.add_columns(name, lambda batch: {"x": batch.images}, batch_size=5, **options)
    ((stored,),) = client.loader(name, columns=["x"], shuffle=False)
    ((expected, _),) = client.loader(name, **{"seed": 0, **same_as}, shuffle=False)
    assert torch.equal(stored, expected)


def test_masks_images_and_new_labels(client, name):
    def function(batch):
        images, labels = batch
        masks = tv_tensors.Mask(images[:, 0].long() * 2)
        return {"mask": masks, "edges": tv_tensors.Image(255 - images), "labels": labels // 5}

    before = client.loader(name, shuffle=False)
    client.add_columns(name, function, recipe="raw", replace=True)
    columns = ["edges", "segmentation", "label"]
    ((edges, masks, labels),) = client.loader(name, columns=columns, recipe="raw", shuffle=False)
    images, old = SPLITS["train"]
    assert [bits(edges), bits(masks)] == [bits(255 - images), bits(images[:, 0].astype(int) * 2)]
    assert (labels.tolist(), next(iter(before)).labels.tolist()) == (
        (old // 5).tolist(),
        old.tolist(),
    )


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
)
@pytest.mark.parametrize("value", ["nan", "-inf"])
def test_nan_and_infinity_are_refused_by_their_sample(client, name, dtype, value):
    if (dtype, value) == (torch.float8_e4m3fn, "-inf"):
        value = "nan"  # it has no infinity

    def function(batch):
        return {"z": torch.where(batch.indices == 21, float(value), 400.0).to(dtype)}

    with pytest.raises(InvalidInput, match="z has NaN or infinity for sample 21 of train"):
        client.add_columns(name, function, batch_size=4)
    assert "z" not in client.describe(name)["columns"]


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda batch: batch.images, {}, "return a dict"),
        (lambda batch: {"z": batch.images[:1]}, {}, "a row for each"),
        (lambda batch: {"z": batch.images.mean()}, {}, "a row for each"),
        (lambda batch: {"z": "abcd"}, {"batch_size": 4}, "a row for each"),
        (
            lambda b: {"z": torch.zeros(len(b.indices), len(b.indices))},
            {"batch_size": 8},
            "sample 32",
        ),
        (
            lambda b: {f"z{len(b.indices)}": b.labels},
            {"batch_size": 37},
            "the same for every batch",
        ),
        (lambda batch: {"label": batch.labels * 0}, {}, "replace=True"),
        (
            lambda batch: {"m": tv_tensors.Mask(batch.images[:, 0] > 0)},
            {"transform": VIEWS},
            "variants",
        ),
        (scaled(1), {"limit": 5}, "every sample"),
        (scaled(1), {"splits": "train"}, "give a list"),
        (scaled(1), {"splits": ["val"]}, "has the splits"),
        (scaled(1), {"views": 2, "recipe": "ddpm"}, "would be equal"),
    ],
)
def test_mistakes_are_named(client, name, function, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        client.add_columns(name, function, **options)
    assert list(client.describe(name)["columns"]) == ["image", "label"]


def test_it_goes_on_with_the_same_weights_and_refuses_others(client, service, name):
    with pytest.raises(RuntimeError, match="out of memory"):
        client.add_columns(name, scaled(2, fails_at=30), batch_size=6)
    assert "z" not in client.describe(name)["columns"]
    for other in (scaled(2.01), lambda batch: scaled(2)(batch) | {"z": batch.labels}):
        with pytest.raises(StateMismatch, match="discard"):
            client.add_columns(name, other)
    with pytest.raises(StateMismatch, match="recipes="):
        client.add_columns(name, scaled(2), low=-1)
    results = on_threads(service, name, [scaled(2, seen=(seen := []))] * 3)
    assert results == [client.describe(name)] * 3
    assert not {*range(9, 30)} & {*seen}
    assert_scaled(client, name, 2)


def test_rounding_is_no_other_model(client, name):
    def rounded(error, **options):
        return lambda batch: {"z": scaled(1 + error, **options)(batch)["z"]}

    with pytest.raises(RuntimeError):
        client.add_columns(name, rounded(0, fails_at=30), batch_size=6)
    with pytest.raises(StateMismatch):
        client.add_columns(name, rounded(1e-2))
    assert "z" in client.add_columns(name, rounded(1e-5))["columns"]


def test_a_key_vouches_for_rows_that_cannot_be_made_again(client, service, name):
    def noise(fails_at=None):
        return lambda batch: {"z": torch.randn_like(scaled(1, fails_at)(batch)["z"])}

    with pytest.raises(RuntimeError):
        client.add_columns(name, noise(30), batch_size=6, key="v1")
    for key, cause in ((None, "came out differently"), ("v2", "key=v1, not v2")):
        with pytest.raises(StateMismatch, match=cause):
            client.add_columns(name, noise(), key=key)
    described = client.add_columns(name, noise(), key="v1")
    assert client.add_columns(name, noise(), key="v1") == described
    with pytest.raises(AlreadyExists):
        client.add_columns(name, noise(), key="v1", low=-1)
    assert on_threads(service, name, [noise()] * 2, replace=True, key="v2") == [described] * 2


def test_a_rank_that_takes_a_dead_runs_free_seat_cannot_join_it_with_other_weights(client, name):
    def sampled(weight):
        return lambda batch: {
            "z": weight + torch.rand(len(batch.indices), 4) / (32 not in batch.indices)
        }

    with pytest.raises(InvalidInput, match="infinity"):
        client.add_columns(name, sampled(1), batch_size=4, rank=0, world_size=2)
    with pytest.raises(StateMismatch, match=r"another rank or an earlier run.*eval.*key="):
        client.add_columns(name, sampled(5), batch_size=4, rank=1, world_size=2)


def test_single_numbers_are_shared_by_ranks_and_splits_by_jobs(client, service, name):
    with pytest.raises(RuntimeError):
        client.add_columns(name, scaled(2, fails_at=30), batch_size=6, splits=["train"])
    for split in ("test", "train"):
        client.add_columns(name, scaled(2), splits=[split])
    assert_scaled(client, name, 2)
    results = on_threads(service, name, [lambda batch: {"n": batch.indices.float()}] * 2)
    assert results == [client.describe(name)] * 2


def test_a_folder_as_key_stands_for_its_files(client, name, tmp_path):
    (tmp_path / "weights").write_text("2")
    with pytest.raises(RuntimeError):
        client.add_columns(name, scaled(2, fails_at=30), batch_size=6, key=tmp_path)
    (tmp_path / "weights").write_text("3")
    with pytest.raises(StateMismatch, match="key="):
        client.add_columns(name, scaled(3), key=tmp_path)


def test_a_new_key_is_recorded_with_the_same_rows(client, name):
    client.add_columns(name, scaled(2))
    described = client.add_columns(name, scaled(2), key="k", replace=True)
    assert client.add_columns(name, scaled(2), key="k") == described


def test_an_array_of_the_images_size_is_not_served_beside_flips(client, name):
    client.add_columns(
        name, lambda b: {"depth": b.images[:, 0], "mask": b.images[:, 0].numpy() > 0}
    )
    assert client.describe(name)["columns"]["segmentation"]["kind"] == "mask"
    with pytest.raises(InvalidInput, match="depth was made from the whole image"):
        client.loader(name, columns=["image", "depth"], flip=True)


def test_discarding_lets_other_weights_start_anew(client, name):
    with pytest.raises(RuntimeError):
        client.add_columns(name, scaled(2, fails_at=30), batch_size=6)
    client.discard(name)
    client.add_columns(name, scaled(5))
    assert_scaled(client, name, 5)


@pytest.mark.parametrize("world_size", [2, 7])
def test_ranks_share_the_work_and_all_return_with_the_column(client, service, name, world_size):
    for weight in (2, 3):
        results = on_threads(service, name, [scaled(weight)] * world_size, replace=True)
        assert results == [client.describe(name)] * world_size
        assert_scaled(client, name, weight)


def test_ranks_with_two_models_store_nothing(client, service, name, monkeypatch):
    monkeypatch.setattr("batchwell.client._LEAST_PATIENCE", 1)
    monkeypatch.setattr("batchwell.Client.__init__.__defaults__", (None, None, 1))
    results = on_threads(service, name, [scaled(2), scaled(3)])
    assert {type(each) for each in results} == {StateMismatch, Incomplete}
    assert "z" not in client.describe(name)["columns"]


def test_two_writers_of_one_column_leave_one_whole_and_two_columns_are_both_kept(
    client, service, name
):
    def write(function):
        try:
            return batchwell.Client(service.url).add_columns(name, function, batch_size=2)
        except (StateMismatch, AlreadyExists):
            return None

    with ThreadPoolExecutor(3) as threads:
        other = threads.submit(write, lambda batch: {"twice": 2 * batch.indices})
        results = list(threads.map(write, [scaled(2), scaled(3)]))
    assert other.result() and results.count(None) == 1
    assert_scaled(client, name, 2 if results[0] else 3)
    assert client.dataset(name, columns=["twice"])[4] == (8,)


def test_rows_of_images_that_were_replaced_meanwhile_are_not_added(client, home, name):
    def function(batch):
        if 36 in batch.indices:
            put(
                home,
                name,
                {"train": random_split(37, seed=2), "test": SPLITS["test"]},
                replace=True,
            )
        return {"z": batch.labels}

    with pytest.raises(FingerprintMismatch, match="made from another"):
        client.add_columns(name, function, batch_size=8)
    assert "z" not in client.describe(name)["columns"]


@pytest.mark.parametrize("file", ["parts.log", "train.0.npy"])
def test_rows_that_rot_in_a_draft_are_not_stored(client, home, name, file):
    before = set(home.glob(".scratch/draft-*"))
    with pytest.raises(RuntimeError):
        client.add_columns(name, scaled(2, fails_at=30), batch_size=6)
    (draft,) = set(home.glob(".scratch/draft-*")) - before
    data = np.fromfile(draft / file, np.uint8)
    data[-40] ^= 1
    data.tofile(draft / file)
    with pytest.raises(InvalidInput, match="damaged on the service's disk"):
        client.add_columns(name, scaled(2))
    assert len(Store(home).versions(name)) == 1


@pytest.mark.filterwarnings("ignore:.*fork\\(\\)")
@pytest.mark.parametrize("workers", [0, 2])
def test_local_steps_give_what_they_give_in_a_loader(client, name, workers):
    noisy = T.Compose([T.ToTensor(), lambda x: x + torch.rand(())])
    options = {"transform": [noisy, VIEWS[0], noisy], "seed": 4, "workers": workers}
    client.add_columns(name, lambda batch: {"z": batch.images}, batch_size=5, **options)
    ((views, _),) = client.loader(name, shuffle=False, **options)
    for variant, expected in enumerate(views):
        ((z,),) = client.loader(name, columns=["z"], variant=variant, shuffle=False)
        assert torch.equal(z, expected)
