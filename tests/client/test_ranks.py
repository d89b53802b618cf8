"""Ranks share out one epoch, or raise. Each rank here is a process of its own."""

import time
from itertools import islice

import pytest
import torch
from torch import distributed
from torch.utils.data import DataLoader, IterableDataset

import batchwell
from batchwell import FingerprintMismatch, InvalidInput, StateMismatch
from tests.support.data import put, random_split
from tests.support.processes import ServiceProcess
from tests.support.ranks import join_group, on_ranks
from tests.support.references import spec


@pytest.fixture
def two(service):
    return lambda *work, **options: on_ranks(2, *work, url=service.url, **options)


def tiny(**options):
    return batchwell.Client().loader("tiny", **{"batch_size": 3, **options})


def indices(batches):
    return [index for batch in batches for index in batch.indices[batch.mask].tolist()]


# Gloo's thread takes the GIL to free a temporary, and so may deadlock `destroy_process_group`.
GRADIENT = torch.zeros(1)


def in_lockstep(loader):
    """As DDP takes them, with a collective in each step."""
    for batch in loader:
        distributed.all_reduce(GRADIENT)
        yield batch


def shares(seed=0, epoch=0):
    order = spec.permutation(23, 0, seed, epoch)
    return [order[::2], order[1::2]]


def the_error(results, kind):
    """Of two ranks that differ, the later one raises."""
    (error,) = (each for each in results if isinstance(each, Exception))
    assert isinstance(error, kind), error
    return str(error)


def with_options(rank, options):
    return indices(tiny(**options[rank]))


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"seed": 42}, {"seed": 43}, "seed=4"),
        ({}, {"batch_size": 4}, "batch_size="),
        ({}, {"drop_last": True}, "drop_last="),
        ({}, {"epoch": 1}, "epoch="),
        ({}, {"offset": 6}, "offset="),
        ({}, {"flip": True}, "flip="),
        ({"indices": range(20)}, {"indices": range(1, 21)}, "indices_hash="),
        ({"seed": 1}, {"seed": 1, "split": "test", "distributed": True}, "split="),
    ],
)
def test_ranks_that_would_cut_up_different_epochs_raise(two, first, second, cause):
    both = [{"seed": 5, **first}, {"seed": 5, **second}]
    assert cause in the_error(two(with_options, both), StateMismatch)


def test_two_ranks_that_claim_one_share_raise(two):
    results = two(with_options, [{"rank": 0, "world_size": 2}] * 2)
    assert "both gave rank=0" in the_error(results, InvalidInput)


def test_unsharded_loaders_may_differ(two):
    both = [{"seed": seed, "distributed": False} for seed in (1, 2)]
    assert two(with_options, both) == [spec.permutation(23, 0, seed, 0) for seed in (1, 2)]


def look_alone_then_train(rank, looker):
    torch.manual_seed(7 + rank)
    loader = tiny()
    distributed.barrier()
    if rank == looker:
        next(iter(loader))
    distributed.barrier()  # a look that waited for the other rank's would never get here
    seen = []
    for batch in in_lockstep(loader):
        seen += indices([batch])
        if rank == looker:
            next(iter(loader))
    return seen, indices(in_lockstep(loader)), loader.state_dict()


@pytest.mark.parametrize("looker", [0, 1])
def test_looks_on_one_rank_change_nothing_and_the_seed_is_rank_0s(two, looker):
    first, second, states = map(list, zip(*two(look_alone_then_train, looker), strict=True))
    assert (first, second, states[0]) == (shares(7), shares(7, 1), states[1])


def preview_then_train(rank):
    torch.manual_seed(7 + rank)
    if rank == 0:
        next(iter(tiny(distributed=False)))
    return indices(tiny())


def test_a_loader_of_one_ranks_own_does_not_disturb_the_seed(two):
    assert two(preview_then_train) == shares(7)


def seeded_late(rank):
    loader = tiny()
    join_group()
    len(loader)
    time.sleep(0.5 * (rank == 0))
    torch.manual_seed(11 + rank)
    return indices(loader)


def test_a_rank_that_is_early_waits_for_rank_0s_seed(two):
    assert two(seeded_late, group=False) == shares(11)


def too_late(rank):
    batchwell._position.seed._WAIT_SECONDS = 0.1
    torch.manual_seed(11 + rank)
    if rank == 0:
        distributed.barrier()
    seen = indices(tiny())
    if rank == 1:
        distributed.barrier()
    return seen


def test_a_wrong_guess_of_rank_0s_seed_raises(two):
    assert "seed=12, not 11" in the_error(two(too_late), StateMismatch)


def preview_on_rank_0(rank, names_epochs):
    loader, seen = tiny(), []
    for epoch in range(2):
        if rank == 0:
            list(islice(loader, 2))
        if names_epochs:
            loader.set_epoch(epoch)
        try:
            seen.append(indices(in_lockstep(loader)))
        except StateMismatch:
            distributed.destroy_process_group()
            raise
    return seen


def test_a_rank_that_is_an_epoch_ahead_raises_unless_the_epochs_are_named(two):
    assert two(preview_on_rank_0, True) == [*map(list, zip(shares(), shares(epoch=1), strict=True))]
    errors = [each for each in two(preview_on_rank_0, False) if isinstance(each, StateMismatch)]
    assert len(errors) == 1 and "epoch=" in str(errors[0])


def attempt(work):
    try:
        return work()
    except batchwell.BatchwellError as error:
        return str(error)


def without_a_group(rank):
    tried = [{}, {"distributed": True}, {"distributed": False}, {"world_size": 2}]
    found = [attempt(lambda options=options: indices(tiny(**options))) for options in tried]
    found += [len(tiny()), len(indices(tiny(split="test")))]
    torch.manual_seed(rank)
    seeded = [{"distributed": True}, {"distributed": True, "seed": 3}]
    return found + [attempt(lambda options=options: indices(tiny(**options))) for options in seeded]


def test_the_launchers_variables_shard_only_if_that_is_asked_for(two):
    for rank, found in enumerate(two(without_a_group, group=False)):
        unasked, shared, whole, sized, steps, tested, seeded, given = found
        assert "distributed=True" in unasked and "same seed=" in seeded
        assert shared == sized == shares()[rank]
        assert (len(whole), steps, tested, given) == (23, 4, 11, shares(3)[rank])


def with_a_world_size(rank):
    return indices(tiny(split="test", world_size=2)), attempt(lambda: tiny(world_size=3))


def test_a_world_size_alone_takes_its_rank_from_the_group_or_raises(two, client):
    for rank, (seen, refusal) in enumerate(two(with_a_world_size)):
        assert (seen, "give rank too" in refusal) == (list(range(rank, 11, 2)), True)
    loader = client.loader("tiny", batch_size=3, world_size=4)  # its group may be yet to come
    assert len(loader) == 2
    with pytest.raises(InvalidInput, match="give rank too"):
        next(iter(loader))


def with_mpis_store(rank):
    distributed.distributed_c10d._get_default_store = distributed.Store  # what that back end has
    return indices(tiny()), len(batchwell.Client().dataset("tiny"))


def test_a_group_without_a_store_does_not_compare(two):
    assert two(with_mpis_store) == [(share, 23) for share in shares()]


class Wrapped(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return (batch.indices for batch in self.loader)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will")
def test_a_loader_refuses_to_run_in_a_dataloaders_workers(client):
    wrapped = Wrapped(client.loader("tiny"))
    assert len(next(iter(DataLoader(wrapped, None)))) == 23
    batches = iter(DataLoader(wrapped, None, num_workers=2))
    with pytest.raises(InvalidInput, match="each would give every sample"):
        next(batches)
    batches._shutdown_workers()  # the garbage collector would wait 5 s for each


def replaced_between(rank, home, kind):
    def start(name):
        return attempt(lambda: len(list(getattr(batchwell.Client(), kind)(name))) > 0)

    if rank == 0:
        first = start("data")
        put(home, "data", {"train": random_split(20, seed=1)}, replace=True)
    distributed.barrier()
    if rank == 1:
        first = start("data")
    start("other")
    distributed.barrier()
    if rank == 0:
        put(home, "other", {"train": random_split(20, seed=1)}, replace=True)
    distributed.barrier()
    return first, start("other")


@pytest.mark.parametrize("kind", ["loader", "dataset"])
def test_a_replace_between_two_ranks_starts_raises_but_all_may_move_on(tmp_path, kind):
    for name in ("data", "other"):
        put(tmp_path, name, {"train": random_split(20)})
    with ServiceProcess(tmp_path) as service:
        early, (refusal, moved) = on_ranks(2, replaced_between, tmp_path, kind, url=service.url)
        assert (early, "another has" in refusal, moved) == ((True, True), True, True)
        client, share = batchwell.Client(service.url), {"rank": 1, "world_size": 2, "seed": 0}
        with pytest.raises(FingerprintMismatch, match="started earlier may have the old data"):
            list(loader := client.loader("data", **share))
        assert list(client.loader("data", **share, fingerprint=loader.fingerprint))


def prepared(rank):
    from accelerate import Accelerator

    return Accelerator(cpu=True).prepare(tiny())


@pytest.mark.slow
def test_accelerate_cannot_prepare_a_loader_for_two_ranks(two):
    for error in two(prepared, group=False):
        assert isinstance(error, InvalidInput) and "dataloader(...)" in str(error)
