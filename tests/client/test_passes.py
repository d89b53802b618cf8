"""What a look at one batch changes, which seed a loader has, and what each split defaults to."""

import json
from itertools import islice

import numpy as np
import pytest
import torch
from torchvision import transforms as T

import batchwell
from batchwell import InvalidInput
from batchwell_service.store.store import Store
from tests.support.data import digests, put, random_split

OPTIONS = {"recipe": "realnvp", "batch_size": 5}
finite_and_endless = pytest.mark.parametrize("options", [OPTIONS, {**OPTIONS, "endless": True}])


def look(loader):
    return digests([next(iter(loader))])[0]


def run(loader, in_each_step=lambda loader: None):
    """Return two passes of five steps, with the state in each."""
    seen = []
    for _ in range(2):
        for batch in islice(loader, 5):
            in_each_step(loader)
            seen.append((digests([batch]), loader.state_dict()))
    return seen


@finite_and_endless
@pytest.mark.parametrize("start", ["new", "resumed", "named", "after a pass"])
def test_one_look_changes_nothing(client, options, start):
    plain, looked_at = (client.loader("tiny", **options) for _ in range(2))
    for loader in (plain, looked_at):
        if start == "resumed":
            loader.load_state_dict({**loader.state_dict(), "epoch": 3, "offset": 10})
        elif start == "named":
            loader.set_epoch(4)
        elif start == "after a pass":
            run(loader)
    first = look(looked_at)
    assert looked_at.state_dict() == plain.state_dict()
    assert (seen := run(looked_at)) == run(plain)
    assert seen[0][0] == [first]


@finite_and_endless
@pytest.mark.parametrize("looks", [1, 3])
def test_looks_inside_a_loop_never_count(client, options, looks):
    plain, looked_at = (client.loader("tiny", **options) for _ in range(2))
    assert run(looked_at, lambda loader: [look(loader) for _ in range(looks)]) == run(plain)
    assert looked_at.state_dict() == plain.state_dict()


@finite_and_endless
def test_an_iterator_that_is_kept_after_one_batch_takes_nothing_from_the_loop(client, options):
    plain, looked_at = (client.loader("tiny", **options) for _ in range(2))
    next(kept := iter(looked_at))
    assert looked_at.state_dict()["offset"] == 5
    assert run(looked_at) == run(plain)
    kept.close()
    assert looked_at.state_dict() == plain.state_dict()


@finite_and_endless
def test_looks_in_a_row_go_through_the_data(client, options):
    steps, loader = run(client.loader("tiny", **options)), client.loader("tiny", **options)
    assert [look(loader)] == steps[0][0]
    assert [([look(loader)], loader.state_dict()) for _ in steps] == steps


@pytest.mark.parametrize("options", [{"split": "test"}, {"shuffle": False, "augment": False}])
def test_an_evaluation_after_looks_is_whole(client, options):
    loader = client.loader("tiny", batch_size=4, **options)
    state = loader.state_dict()
    assert (len({look(loader) for _ in range(4)}), loader.state_dict()) == (1, state)
    assert [index for batch in loader for index in batch.indices] == [*range(len(loader.dataset))]


def test_looks_at_a_shuffled_evaluation_differ_and_leave_it_whole(client):
    loader = client.loader("tiny", split="test", batch_size=4, shuffle=True)
    assert len({look(loader) for _ in range(4)}) == 3
    assert sorted(index for batch in loader for index in batch.indices) == [*range(11)]


def test_two_loops_side_by_side_have_an_epoch_each(client):
    loader, plain = (client.loader("tiny", **OPTIONS) for _ in range(2))
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert (digests(first), digests(second)) == (digests(plain), digests(plain))


@pytest.mark.parametrize("previews", [[0, 1, 2], [2]])
def test_an_old_iterator_that_gives_a_batch_now_and_then_changes_nothing(client, previews):
    loader, plain = (client.loader("tiny", **OPTIONS) for _ in range(2))
    next(kept := iter(loader))
    for epoch in range(4):
        assert digests(loader) == digests(plain)
        if epoch in previews:
            next(kept)
        assert loader.state_dict() == plain.state_dict()


@finite_and_endless
def test_an_iterator_cannot_go_on_after_a_load(client, options):
    loader = client.loader("tiny", **options)
    state = {**loader.state_dict(), "epoch": 1, "offset": 10}
    next(batches := iter(loader))
    loader.load_state_dict(state)
    with pytest.raises(InvalidInput, match=r"call iter\(loader\) after"):
        list(islice(batches, 2))
    assert loader.state_dict() == state


def test_naming_a_new_epoch_takes_back_what_looks_used(client):
    loader, plain = (client.loader("tiny", **OPTIONS) for _ in range(2))
    for each in (loader, plain):
        each.load_state_dict({**each.state_dict(), "offset": 10})
    for epoch in range(3):
        [look(loader) for _ in range(3)]
        loader.set_epoch(epoch)
        assert digests(loader) == digests(plain)
    assert len({loader.set_epoch(3) or look(loader) for _ in range(5)}) == 4


def test_a_state_that_an_inner_loop_has_moved_raises(client):
    loader = client.loader("tiny", **OPTIONS)
    for _ in loader:
        list(islice(loader, 2))
    assert (loader.state_dict()["epoch"], loader.state_dict()["offset"]) == (0, 23)
    with pytest.raises(InvalidInput, match="a loader of its own"):
        for _ in loader:
            list(islice(loader, 2))
            loader.state_dict()


@pytest.mark.parametrize("options", [{}, {"wire": "values"}, {"views": 2}])
def test_the_default_seed_is_torchs_at_the_first_batch(client, options):
    for seed in (1, 2, 2**32 - 1):
        loader, given = (
            client.loader("tiny", **OPTIONS, **options, seed=each) for each in (None, seed)
        )
        torch.manual_seed(seed)
        assert digests(loader) == digests(given)
        torch.manual_seed(9)
        assert (digests(loader), loader.state_dict()) == (digests(given), given.state_dict())


def test_which_seeds_count(client):
    def seed_of(**options):
        return client.loader("tiny", **options).state_dict()["selection"].get("seed", 0)

    assert torch.initial_seed() >= 2**32 and seed_of() == 0
    torch.manual_seed(5)
    assert (seed_of(), seed_of(seed=0), seed_of(split="test")) == (5, 0, 0)
    torch.manual_seed(2**32)
    assert seed_of() == 0


def test_a_state_brings_its_seed_unless_another_was_given(client):
    torch.manual_seed(1)
    loader = client.loader("tiny", **OPTIONS)
    list(islice(batches := iter(loader), 2))
    state, rest = json.loads(json.dumps(loader.state_dict())), digests(batches)
    torch.manual_seed(2)
    look(resumed := client.loader("tiny", **OPTIONS))
    resumed.load_state_dict(state)
    assert (digests(resumed), digests(resumed)) == (rest, digests(loader))
    with pytest.raises(batchwell.StateMismatch, match="seed=1, not default"):
        client.loader("tiny", **OPTIONS, seed=0).load_state_dict(state)


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"augment": True, "flip": True},
        {"gaussian": 0.25},
        {"dequantize": "uniform"},
    ],
)
def test_a_test_loader_advances_unless_it_is_told_not_to(client, options):
    loader, fixed = (
        client.loader("tiny", split="test", **options, advance=each) for each in (None, False)
    )
    assert digests(loader) == digests(fixed) == digests(fixed) != digests(loader)


def test_training_splits_shuffle_augment_and_shard(client, home, monkeypatch):
    training, others = ["unlabeled", "extra", "trainval", "train2017"], ["val", "pretrain_test"]
    put(home, "splits", dict.fromkeys(training + others, random_split(9)))
    try:
        for split in training + others:
            (plain,), (flipped,) = (
                client.loader("splits", split=split, flip=flip) for flip in (False, True)
            )
            with monkeypatch.context() as launched:
                launched.setenv("RANK", "1")
                launched.setenv("WORLD_SIZE", "3")
                steps = len(client.loader("splits", split=split, batch_size=1))
            shuffled = plain.indices.tolist() != list(range(9))
            found = shuffled, not torch.equal(plain.images, flipped.images), steps == 3
            assert found == (split in training,) * 3, split
    finally:
        Store(home).remove("splits")


@pytest.mark.parametrize("name", ["recipe", "seed", "shuffle", "augment", "flip", "limit"])
def test_assigning_an_option_raises(client, name):
    for thing in (client.loader("tiny"), client.dataset("tiny"))[: 1 + (name != "shuffle")]:
        with pytest.raises(InvalidInput, match=f"make another, with {name}="):
            setattr(thing, name, 1)


@pytest.mark.parametrize(
    "options",
    [
        *({"classes": each} for each in (True, False, [0, True], np.arange(10) < 2)),
        *({name: True} for name in ("gaussian", "pad_crop", "holdout", "limit", "seed")),
    ],
)
def test_a_switch_is_no_number(client, options):
    with pytest.raises(InvalidInput, match=f"(?s){next(iter(options))}=.*(no switch|must be a)"):
        client.loader("tiny", **options)


def test_an_endless_loader_notices_an_edited_transform_within_an_epoch(client):
    transform = T.Compose([T.Pad(1), T.ToTensor()])
    batches = iter(client.loader("tiny", transform=transform, batch_size=5, endless=True))
    next(batches)
    transform.transforms[0].fill = 9
    with pytest.raises(InvalidInput, match="has been edited"):
        list(islice(batches, 5))
