"""Lists, weights, endless streams, views and padding, against a real service."""

import hashlib
import json
import pickle
from enum import Enum
from itertools import islice

import numpy as np
import pytest
import safetensors.numpy
import torch
from scipy import stats
from torch.utils.data import DataLoader
from torchvision import transforms

import batchwell
from batchwell_service.store.store import Store
from tests.support.data import digests, put, random_split
from tests.support.network.careless import metrics
from tests.support.network.proxy import Relay, cut
from tests.support.processes import ROOT, ServiceProcess
from tests.support.references import spec
from tests.support.references.replay import as_pil, replay

BASE = {"ops": "RandomCrop(8, 2), RandomErasing()", "flip": True, "seed": 3}
LIST = [4, 4, 22, 0, 7, 4, 9, 9, 1, 15, 2]
OPTIONS = {
    "indices": {"indices": LIST},
    "indices in order": {"indices": LIST, "shuffle": False, "dequantize": "uniform"},
    "weights": {"weights": np.arange(23) % 4, "epoch_size": 13},
    "balanced": {"weights": "balanced", "limit": 12},
    "endless": {"endless": True, "limit": 7},
    "view": {"view": 5, "limit": 10, "gaussian": 0.1},
    "views": {"views": 2, "limit": 10},
    "pad_last": {"pad_last": True, "limit": 10},
    "advance": {"advance": True, "split": "test", "ops": None, "gaussian": 0.1},
    "together": {
        "indices": LIST,
        "weights": range(11),
        "epoch_size": 5,
        "endless": True,
        "views": 2,
    },
    "per_class": {"per_class": 1, "subset_seed": 2},
    "repeats": {"repeats": 4, "limit": 10, "gaussian": 0.1},
    "endless repeats": {"repeats": 2, "indices": LIST[:7], "endless": True},
}
every_option = pytest.mark.parametrize("option", OPTIONS)


def samples(batch):
    """Return each real sample as its index and a hash of its bytes in all views."""
    views = batch.images if isinstance(batch.images, list) else [batch.images]
    rows = (
        b"".join(view[row].numpy().tobytes() for view in views) for row in range(len(batch.mask))
    )
    found = zip(batch.indices.tolist(), rows, batch.mask, strict=True)
    return [(index, hashlib.sha256(row).hexdigest()[:12]) for index, row, real in found if real]


def passes(loader):
    while True:
        yield from loader


@every_option
def test_resume_at_every_position_also_in_another_shape_of_job(client, option):
    options = {**BASE, **OPTIONS[option]}
    whole, states, batches = client.loader("tiny", **options, batch_size=3), [], []
    for batch in islice(passes(whole), 20):
        batches.append(batch)
        states.append(json.loads(json.dumps(whole.state_dict())))
    assert len(json.dumps(states[0])) < 800
    for done, state in enumerate(states[:9], 1):
        resumed = client.loader("tiny", **options, batch_size=3)
        resumed.load_state_dict(state)
        assert digests(islice(passes(resumed), 5)) == digests(batches[done : done + 5])

        shares = []
        for rank in range(2):
            other = client.loader("tiny", **options, batch_size=2, rank=rank, world_size=2)
            other.load_state_dict(state)
            shares.append(list(map(samples, islice(passes(other), 5))))
        steps = zip(*shares, strict=True)
        rest = [
            each
            for first, second in steps
            for each in (*first[:1], *second[:1], *first[1:], *second[1:])
        ]
        assert rest == [each for batch in batches[done:] for each in samples(batch)][: len(rest)]


@pytest.fixture(scope="module")
def doomed(home):
    with ServiceProcess(home) as service:
        yield service


@pytest.mark.slow
@every_option
def test_a_killed_replica_changes_nothing(service, client, doomed, option):
    options = {**BASE, **OPTIONS[option], "batch_size": 2, "seed": 11}
    if doomed.process.poll() is not None:
        doomed.start().wait()
    with Relay(doomed) as one, Relay(service) as other:
        loader = batchwell.Client([one.url, other.url]).loader("tiny", **options)
        loader._replicas._in_use = 0
        one.faults.append((1500, lambda relay: relay.service.kill()))
        survived = digests(islice(passes(loader), 12))
        assert not one.faults
    assert survived == digests(islice(passes(client.loader("tiny", **options)), 12))


@every_option
def test_its_golden_hash_holds(client, option):
    """Never change a hash: published seeds depend on it."""
    loader = client.loader("tiny", **{**BASE, **OPTIONS[option]}, batch_size=4)
    found = hashlib.sha256("".join(digests(islice(passes(loader), 9))).encode()).hexdigest()
    assert json.loads((ROOT / "tests/fixtures/golden-selections.json").read_text())[option] == found


def test_a_list_is_served_as_it_is_and_a_repeat_is_augmented_anew(client, stored):
    for indices in (LIST, np.array(LIST, np.uint8), torch.tensor(LIST), tuple(LIST)):
        (batch,) = client.loader("tiny", recipe="raw", indices=indices, shuffle=False)
        assert np.array_equal(batch.images, stored["tiny"]["train"][0][LIST])
    (batch,) = client.loader("tiny", indices=LIST, dequantize="uniform")
    assert batch.indices.tolist() == [LIST[place] for place in spec.permutation(11, 0, 0, 0)]
    assert len(set(samples(batch))) == 11


def test_weighted_draws_are_the_documented_ones_and_pass_a_chi_square_test(client):
    weights = np.array([0, 5, 1e-3, 2, 0, 0, *range(1, 17), 0]) * 1e300
    loader = client.loader(
        "tiny",
        recipe="raw",
        weights=torch.tensor(weights),
        epoch_size=60_000,
        batch_size=6000,
        seed=4,
    )
    drawn = torch.cat([batch.indices for batch in loader]).numpy()
    assert drawn[:50].tolist() == spec.weighted_draws(weights.tolist(), 50, 4, 0)
    counts, common = np.bincount(drawn, minlength=23), weights > 1e299
    assert (len(loader), counts[weights == 0].sum()) == (10, 0)
    expected = weights[common] / weights[common].sum() * counts[common].sum()
    assert stats.chisquare(counts[common], expected).pvalue > 1e-3
    assert len(loader.dataset) == 23


@pytest.mark.parametrize(
    "weights", ["balanced", np.str_("balanced"), Enum("Weights", {"B": "balanced"}, type=str).B]
)
def test_balanced_draws_each_class_equally_often(client, weights):
    indices = [0, 10, 20, 0, 10, 1, 11, 2]  # five of class 0, two of class 1 and one of class 2
    options = {"weights": weights, "epoch_size": 9000, "batch_size": 9000}
    for listed in (indices, indices[::-1]):  # each has cached weights of its own
        (batch,) = client.loader("tiny", indices=listed, **options)
        assert stats.chisquare(np.bincount(batch.labels)).pvalue > 1e-3


@pytest.mark.parametrize("batch_size", [1, 5, 25])
@pytest.mark.parametrize("options", [{}, {"weights": "balanced"}, {"dequantize": "uniform"}])
def test_an_endless_stream_is_the_epochs_end_to_end(client, options, batch_size):
    finite = client.loader("tiny", **BASE, **options, epoch=2)
    expected = [each for _ in range(5) for batch in finite for each in samples(batch)][:100]
    endless = client.loader("tiny", **BASE, **options, epoch=2, endless=True, batch_size=batch_size)
    first = list(islice(endless, 2))
    endless.set_epoch(0)
    batches = first + list(islice(endless, 100 // batch_size - 2))  # a new pass goes on
    assert [each for batch in batches for each in samples(batch)] == expected
    assert endless.state_dict()["epoch"] == 2 + 100 // 23
    with pytest.raises(TypeError, match="endless"):
        len(endless)
    assert endless


def test_any_step_of_an_endless_stream_exists(client, http):
    epoch, offset = divmod(40_000_000 * 4, 23)
    (batch,) = islice(client.loader("tiny", endless=True, batch_size=4, step=40_000_000), 1)
    assert batch.indices.tolist() == spec.permutation(23, 0, 0, epoch)[offset : offset + 4]
    query = {"endless": True, "batch_size": 4, "step": 40_000_000}
    response = http.get("/datasets/tiny/batch", params=query)
    assert safetensors.numpy.load(response.content)["indices"].tolist() == batch.indices.tolist()
    assert http.get("/datasets/tiny/plan", params=query).json()["steps"] is None


def test_draws_replay_an_endless_batch_of_a_list(http, stored):
    query = {**BASE, "recipe": "raw", "endless": True, "batch_size": 30, "view": 1}
    body = safetensors.numpy.save({"indices": np.array(LIST)})
    batch, draws = (
        http.post(f"/datasets/tiny/{route}", params=query, content=body)
        for route in ("batch", "draws")
    )
    for image, sample in zip(
        safetensors.numpy.load(batch.content)["images"], draws.json(), strict=True
    ):
        picture = as_pil(stored["tiny"]["train"][0][sample["index"]])
        assert np.array_equal(image, replay(picture, sample["calls"]))


def test_views_are_the_numbered_views_of_the_same_samples(client):
    (batch,) = client.loader("tiny", **BASE, views=3, logit=0.1)
    alone = [next(iter(client.loader("tiny", **BASE, view=view, logit=0.1))) for view in range(3)]
    assert all(torch.equal(each.indices, batch.indices) for each in alone)
    torch.testing.assert_close(batch.images, [each.images for each in alone], rtol=0, atol=0)
    torch.testing.assert_close(batch.log_det, [each.log_det for each in alone], rtol=0, atol=0)
    assert len(set(digests(alone))) == 3
    assert digests(alone[:1]) == digests(client.loader("tiny", **BASE, logit=0.1))
    assert batch.to("meta").images[2].is_meta


def test_a_list_of_transforms_gives_a_view_each_in_loaders_and_datasets(client):
    weak = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor()])
    strong = transforms.Compose([transforms.RandomResizedCrop(5), transforms.ToTensor()])
    loader = client.loader("tiny", transform=[weak, strong], indices=LIST)
    ((images, _),) = loader
    assert torch.equal(
        images[1], next(iter(client.loader("tiny", transform=strong, indices=LIST, view=1))).images
    )
    for dataset in (
        pickle.loads(pickle.dumps(loader.dataset)),
        client.dataset("tiny", transform=[weak, strong], indices=LIST),
    ):
        (((first, second), labels),) = DataLoader(dataset, 20)
        assert (first.shape, second.shape) == ((11, 3, 8, 8), (11, 3, 5, 5))
        assert labels.tolist() == [index % 10 for index in LIST]


def test_pad_last_fills_every_ranks_last_batch(client):
    for rank, real in enumerate([2, 2, 1]):
        options = {**BASE, "batch_size": 6, "rank": rank, "world_size": 3}
        padded, plain = (
            list(client.loader("tiny", **options, pad_last=each)) for each in (True, False)
        )
        assert [batch.mask.tolist() for batch in padded] == [
            [True] * 6,
            [True] * real + [False] * (6 - real),
        ]
        assert list(map(samples, padded)) == list(map(samples, plain))


def test_advance_says_whether_a_pass_is_the_next_epoch(client):
    for options, advances in (
        ({"advance": False}, False),
        ({"split": "test", "shuffle": True, "advance": True}, True),
        ({"split": "test", "shuffle": True, "advance": False}, False),
        ({"split": "test", "weights": "balanced"}, True),
    ):
        loader = client.loader("tiny", **options)
        assert (digests(loader) != digests(loader)) == advances


@pytest.mark.parametrize(
    ("saved", "change", "cause"),
    [
        ({"indices": LIST}, {"indices": LIST[::-1]}, "indices_hash="),
        ({"weights": range(23)}, {"weights": range(1, 24)}, "weights_hash="),
        ({"weights": "balanced"}, {"epoch_size": 9}, "epoch_size="),
        ({}, {"weights": "balanced"}, "weights="),
        ({}, {"endless": True}, "endless="),
        ({}, {"view": 1}, "view="),
        ({}, {"repeats": 3}, "repeats="),
        ({"per_class": 1}, {"per_class": 2}, "per_class="),
        ({"per_class": 1}, {"subset_seed": 1}, "subset_seed="),
        ({"views": 2, "flip": True}, {"views": 3}, "views="),
    ],
)
def test_a_state_compares_what_chooses_the_samples(client, saved, change, cause):
    state = client.loader("tiny", **saved).state_dict()
    with pytest.raises(batchwell.StateMismatch, match=cause):
        client.loader("tiny", **{**saved, **change}).load_state_dict(state)
    client.loader("tiny", **saved, advance=False, pad_last=True).load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": [1.0] * 22 + [float("nan")]}, r"weights\[22\] is nan"),
        ({"weights": [1, -2] + [1] * 21}, r"weights\[1\] is -2"),
        ({"weights": [float("inf")] * 23}, "is inf"),
        ({"weights": [0] * 23}, "all zero"),
        ({"weights": [1] * 23, "limit": 5}, "weights has 23 entries, and the selection has 5"),
        ({"weights": "equal"}, "weights='equal'"),
        ({"indices": [3, 23]}, r"indices\[1\] is 23, and train has 23 samples"),
        ({"indices": [-1]}, r"indices\[0\] is -1"),
        ({"indices": []}, "not empty"),
        ({"indices": [[1], [2]]}, "flat list"),
        ({"indices": [1.5]}, "holds float64"),
        ({"indices": np.ones(23, bool)}, "flatnonzero"),
        ({"indices": [1], "limit": 1}, "indices and limit exclude"),
        ({"indices": [1], "classes": [1]}, "indices and classes exclude"),
        ({"indices": [1], "holdout": 1}, "indices and holdout exclude"),
        ({"indices": [1], "per_class": 1}, "indices and per_class exclude"),
        ({"per_class": 3}, "per_class=3: train has 2 of class 3; give fewer"),
        ({"per_class": 1, "split": "holdout", "holdout": 4}, "holdout has 0 of class"),
        ({"subset_seed": 1}, "give per_class too"),
        ({"repeats": 0}, "repeats=0"),
        ({"repeats": 2, "shuffle": False}, "only the first samples"),
        ({"epoch_size": 5}, "give weights too"),
        ({"weights": "balanced", "shuffle": False}, "exclude shuffle=false"),
        ({"endless": True, "drop_last": True}, "endless and drop_last"),
        ({"endless": True, "pad_last": True}, "endless and pad_last"),
        ({"endless": True, "advance": False}, "endless and advance"),
        ({"drop_last": True, "pad_last": True}, "drop_last and pad_last"),
        ({"views": 2, "view": 1}, "view excludes views"),
        ({"transform": [transforms.Pad(1), transforms.ToTensor()]}, "view 0: .*Compose joins"),
        ({"indices": np.where(np.ones(5))}, "shape .1, 5.: give a flat"),
        ({"views": 0}, "views=0"),
        ({"views": 3, "transform": [transforms.ToTensor()] * 2}, "transform has 2"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(client, options, cause):
    with pytest.raises(batchwell.InvalidInput, match=cause):
        client.loader("tiny", **options)


def test_more_refusals(client, http):
    with pytest.raises(batchwell.InvalidInput, match="unlabelled"):
        client.loader("unlabelled", weights="balanced")
    with pytest.raises(batchwell.InvalidInput, match="has no labels"):
        client.loader("unlabelled", per_class=1)
    assert "exclude" in http.get("/datasets/tiny/batch?positions=1&repeats=2").text
    with pytest.raises(batchwell.TooLarge, match="10,000,000"):
        client.loader("tiny", indices=range(10**12))
    assert http.get(f"/datasets/tiny/batch?indices_hash={'1' * 64}").status_code == 428
    body = safetensors.numpy.save({"indices": np.arange(3)})
    for query, content in (
        (f"indices_hash={'1' * 64}", body),
        ("", b"[1, 2]"),
        ("", safetensors.numpy.save({"indices": np.arange(3, dtype=np.int32)})),
        ("", safetensors.numpy.save({"positions": np.arange(3)})),
    ):
        assert http.post(f"/datasets/tiny/batch?{query}", content=content).status_code == 422


def test_a_long_list_is_sent_once_and_reaches_a_replica_that_has_never_seen_it(
    service, client, home
):
    indices = np.random.default_rng(0).integers(0, 10_000, 1_300_000)
    options = {
        "indices": indices,
        "weights": indices % 7,
        "recipe": "raw",
        "batch_size": 100,
        "epoch_size": 900,
    }
    with ServiceProcess(home, cache_bytes=0) as stranger, Relay(service) as relay:
        loader = batchwell.Client([relay.url, stranger.url]).loader("shapes", **options)
        loader._replicas._in_use = 0
        relay.faults.append((1_000_000, cut))
        survived = digests(loader)
        assert metrics(stranger)["requests_total /datasets/{name}/stream 428"] == 1
    refusals = metrics(service).get("requests_total /datasets/{name}/stream 428")
    assert survived == digests(client.loader("shapes", **options))
    assert metrics(service).get("requests_total /datasets/{name}/stream 428") == refusals


def test_labels_of_a_selection(client, stored):
    labels = stored["tiny"]["train"][1]
    for options, indices in (
        ({}, range(23)),
        ({"classes": [3, 1], "limit": 4}, [1, 3, 11, 13]),
        ({"indices": LIST}, LIST),
    ):
        found = client.labels("tiny", **options)
        assert (found["indices"].tolist(), found["labels"].tolist()) == (
            list(indices),
            labels[indices].tolist(),
        )
    (held_out,) = client.loader("tiny", split="holdout", holdout=5)
    assert (
        client.labels("tiny", split="holdout", holdout=5)["indices"].tolist()
        == held_out.indices.tolist()
    )


def test_per_class_is_the_same_for_labels_loaders_and_datasets_at_any_seed(client):
    options = {"per_class": 2, "subset_seed": 7}
    wanted = spec.per_class([n % 10 for n in range(40)], range(40), 2, 7)
    assert client.labels("grey", **options)["indices"].tolist() == wanted
    assert client.dataset("grey", **options).indices == wanted
    for seed in (0, 1):
        (batch,) = loader = client.loader("grey", **options, seed=seed)
        assert sorted(batch.indices.tolist()) == loader.dataset.indices == wanted


def test_repeats_gives_each_rank_a_copy_of_its_own(client):
    options = {**BASE, "gaussian": 0.1, "batch_size": 23}
    (plain,) = client.loader("tiny", **options)
    ranks = [client.loader("tiny", **options, repeats=3, rank=n, world_size=3) for n in range(3)]
    copies = [samples(batch) for (batch,) in ranks]
    for found, count in zip(copies, (8, 8, 7), strict=True):
        assert [index for index, _ in found] == plain.indices[:count].tolist()
    assert len({digest for found in copies for _, digest in found}) == 23
    assert [label for _, label in ranks[0].dataset] == [n % 10 for n in range(23)]
    assert digests(client.loader("tiny", **options, repeats=1)) == digests([plain])


@pytest.fixture
def named(home):
    names = ["cat", "2", "tench, Tinca tinca", "tench"]
    put(home, "named", {"train": random_split(8, classes=4)}, names)
    yield
    Store(home).remove("named")


def test_classes_by_name(client, named):
    for classes, ids in (
        (["cat", 3], [0, 3]),
        (["2"], [2]),
        (["tench, Tinca tinca"], [2]),
        ("tench,cat", [0, 3]),
    ):
        loader = client.loader("named", classes=classes)
        assert sorted(set(next(iter(loader)).labels.tolist())) == ids
        client.loader("named", classes=ids).load_state_dict(loader.state_dict())
    with pytest.raises(batchwell.InvalidInput, match="did you mean 'cat'"):
        client.loader("named", classes=["cats"])
