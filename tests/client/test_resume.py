import json
import pickle
from itertools import islice

import pytest

import batchwell
from tests.support.data import digests
from tests.support.references import spec

OPTIONS = {"recipe": "realnvp", "batch_size": 5, "seed": 3}


def through_json(loader):
    return json.loads(json.dumps(loader.state_dict()))


def place(loader):
    return loader.state_dict()["epoch"], loader.state_dict()["offset"]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("naming", [None, "the saved epoch", "the epoch to come"])
def test_resume_at_every_position_gives_the_uninterrupted_run(client, naming, drop_last):
    loader = client.loader("tiny", **OPTIONS, drop_last=drop_last)
    seen, saved = [], []
    for epoch in range(3):
        if naming:
            loader.set_epoch(epoch)
        saved.append((through_json(loader), len(seen)))
        for batch in loader:
            seen += digests([batch])
            saved.append((through_json(loader), len(seen)))
        saved.append((through_json(loader), len(seen)))
    assert len(set(seen)) == 3 * len(loader)

    for state, done in saved:
        resumed = client.loader("tiny", **OPTIONS, drop_last=drop_last)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        rest = []
        for epoch in range(
            state["epoch"] if naming == "the saved epoch" else done // len(loader), 3
        ):
            if naming:
                resumed.sampler.set_epoch(epoch)
            rest += digests(resumed)
        assert rest == seen[done:]


@pytest.mark.parametrize(("batch_size", "world_size"), [(1, 1), (3, 3), (2, 8), (50, 2)])
def test_another_shape_of_job_sees_exactly_what_is_left(client, batch_size, world_size):
    first = client.loader("tiny", **OPTIONS)
    seen = [index for batch in islice(first, 2) for index in batch.indices.tolist()]
    for rank in range(world_size):
        shape = {"batch_size": batch_size, "rank": rank, "world_size": world_size}
        resumed = client.loader("tiny", **{**OPTIONS, **shape})
        resumed.load_state_dict(first.state_dict())
        seen += [index for batch in resumed for index in batch.indices[batch.mask].tolist()]
        assert place(resumed) == (0, 23)
    assert sorted(seen) == list(range(23))


def test_which_epoch_a_pass_is(client):
    train = client.loader("tiny", **OPTIONS)
    iter(train), iter(train)
    list(islice(train, 2))
    assert place(train) == (0, 10)  # prefetched batches do not count
    assert digests(train) == digests(client.loader("tiny", **OPTIONS, epoch=1))
    train.set_epoch(0)
    assert digests(train)[3:] == digests(client.loader("tiny", **OPTIONS, offset=5, step=2))

    test = client.loader("tiny", **OPTIONS, split="test", advance=False)
    first = digests(test)
    next(iter(test))
    assert digests(test) == first
    test.set_epoch(4)
    assert digests(test) == digests(test) != first
    with pytest.raises(batchwell.InvalidInput, match="epoch=-1"):
        test.set_epoch(-1)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("grey", {}, "fingerprint="),
        ("tiny", {"seed": 4}, "seed=3, not 4"),
        ("tiny", {"bits": 5}, "bits=default, not 5"),
        ("tiny", {"holdout": 2}, "holdout="),
        ("tiny", {"split": "test"}, "split="),
        ("tiny", {"classes": [1, 2]}, r"classes=default, not \[1, 2\]"),
        ("tiny", {"limit": 20}, "limit=default, not 20"),
        ("tiny", {"shuffle": False}, "shuffle=True, not False"),
        ("tiny", {"augment": False}, "augment=True, not False"),
    ],
)
def test_a_state_for_something_else_is_refused(client, name, change, cause):
    state = client.loader("tiny", **OPTIONS).state_dict()
    with pytest.raises(batchwell.StateMismatch, match=cause):
        client.loader(name, **{**OPTIONS, **change}).load_state_dict(state)


@pytest.mark.parametrize("state", [{}, None, {"loader": {}}, {"version": 2}])
def test_what_is_no_state_is_refused(client, state):
    with pytest.raises(batchwell.StateMismatch):
        client.loader("tiny").load_state_dict(state)


def test_a_state_of_the_first_release_resumes(client):
    """Never edit this state: users hold ones like it."""
    state = {
        "version": 1,
        "epoch": 2,
        "offset": 640,
        "fingerprint": "f6f8b6687023bc6257783b5515ddef9faa2e6107da59307492855e41b8c55fc4",
        "recipe": {"flip": True, "dequantize": "uniform", "logit": 0.05},
        "selection": {"shuffle": True, "augment": True, "seed": 3},
    }
    loader = client.loader("shapes", **OPTIONS)
    loader.load_state_dict(state)
    assert next(iter(loader)).indices.tolist() == spec.permutation(10_000, 0, 3, 2)[640:645]


def test_a_pickled_loader_keeps_its_place(client):
    loader = client.loader("tiny", recipe="crown-ibp", batch_size=5)
    list(loader)
    assert digests(pickle.loads(pickle.dumps(loader))) == digests(loader)


def test_other_calls_in_the_middle_of_a_pass(client):
    loader = client.loader("tiny", **OPTIONS)
    for _ in loader:
        next(iter(loader))
    assert place(loader) == (0, 23)

    batches = iter(loader)
    next(batches)
    loader.set_epoch(1)
    assert place(loader) == (1, 5)
    loader.load_state_dict({**loader.state_dict(), "offset": 2})
    next(batches)
    assert place(loader) == (1, 2)
