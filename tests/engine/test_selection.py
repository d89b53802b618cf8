import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchwell import NotFound
from batchwell._core.protocol.wire import parse
from tests.support.data import dataset_of, make_batch, make_job, random_split
from tests.support.references import spec
from tests.support.strategies import epochs, seeds

DATASET = dataset_of(*random_split(61, (1, 1, 1), classes=4))


def indices(engine, **options):
    return make_batch(engine, DATASET, **options)["indices"].tolist()


@given(
    st.fixed_dictionaries(
        {"seed": seeds, "epoch": epochs, "shuffle": st.booleans()},
        optional={
            "holdout": st.integers(0, 20),
            "classes": st.lists(st.integers(0, 3), min_size=1),
            "limit": st.integers(1, 70),
        },
    ),
    st.integers(1, 20),
    st.integers(1, 6),
    st.data(),
)
def test_an_epoch_is_each_sample_once(engine, options, batch_size, world_size, data):
    held_out = np.array(spec.permutation(61, 1, 0, 0)) < options.get("holdout", 0)
    wanted = [i for i in range(61) if not held_out[i] and i % 4 in options.get("classes", range(4))]
    order = indices(engine, **options)
    assert sorted(order) == wanted[: options.get("limit")]

    offset = data.draw(st.integers(0, len(order) - 1))
    shape = {"batch_size": batch_size, "world_size": world_size, "offset": offset}
    unmasked, span = [], batch_size * world_size
    for rank in range(world_size):
        job = make_job(engine, DATASET, rank=rank, **shape, **options)
        assert job.sampler.steps == -(-(len(order) - offset) // span)
        for step, batch in enumerate(map(parse, engine.render(job, range(job.sampler.steps)))):
            share = order[offset + step * span : offset + (step + 1) * span][rank::world_size]
            assert batch["indices"].tolist() == (share or order[:1])
            assert batch["mask"].tolist() == ([True] * len(share) or [False])
            assert (batch["labels"] == batch["indices"] % 4).all()
            unmasked += batch["indices"][batch["mask"]].tolist()
    assert sorted(unmasked) == sorted(order[offset:])


def test_drop_last_keeps_only_steps_that_are_full_on_every_rank(engine):
    assert make_job(engine, DATASET, batch_size=10, world_size=2, drop_last=True).sampler.steps == 3
    assert make_job(engine, DATASET, batch_size=61, drop_last=True).sampler.steps == 1
    with pytest.raises(NotFound, match="drop_last"):
        make_job(engine, DATASET, batch_size=62, drop_last=True)


def test_holdout_is_the_rest_of_train_whatever_the_seed(engine):
    held_out = indices(engine, split="holdout", holdout=10, seed=1)
    assert held_out == indices(engine, split="holdout", holdout=10, seed=2) == sorted(held_out)
    assert len(held_out) == 10
    assert sorted(held_out + indices(engine, holdout=10, seed=3)) == list(range(61))


def test_positions_count_in_the_unshuffled_selection(engine):
    assert indices(engine, classes=[1], positions=[3, 0, 3]) == [13, 1, 13]
