import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchwell import NotFound, Recipe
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


@given(seeds, seeds, st.integers(0, 8), st.sampled_from([None, [2], [3, 0, 3]]))
def test_per_class_keeps_the_documented_samples(engine, seed, subset_seed, holdout, classes):
    labels, held_out = np.arange(61) % 5 - 1, np.array(spec.permutation(61, 1, 0, 0)) < holdout
    dataset = dataset_of(random_split(61, (1, 1, 1))[0], labels)
    members = [i for i in range(61) if not held_out[i] and labels[i] in (classes or labels)]
    options = {"seed": seed, "subset_seed": subset_seed, "holdout": holdout, "classes": classes}
    fewer = set()
    for count in (1, 2, 4):
        kept = make_batch(engine, dataset, per_class=count, **options)["indices"].tolist()
        assert sorted(kept) == spec.per_class(labels, members, count, subset_seed)
        assert sorted(labels[kept]) == sorted([*set(classes or range(4))] * count)
        assert fewer < (fewer := set(kept))
    limited = make_batch(engine, dataset, per_class=4, limit=3, **options)["indices"]
    assert sorted(limited.tolist()) == sorted(kept)[:3]


def test_balanced_weights_follow_the_subset(engine):
    for subset_seed in range(4):
        options = {"per_class": 2, "subset_seed": subset_seed}
        members = spec.per_class(np.arange(61) % 4, range(61), 2, subset_seed)[:5]
        weights = [1 / sum(i % 4 == j % 4 for j in members) for i in members]
        drawn = indices(engine, **options, limit=5, weights="balanced", epoch_size=99)
        assert drawn == [members[at] for at in spec.weighted_draws(weights, 99, 0, 0)]


@pytest.mark.parametrize("repeats", [2, 3, 2**32 - 1])
@pytest.mark.parametrize(
    "options", [{}, {"shuffle": False}, {"indices": [5, 5, 9, 1, 0]}, {"weights": "balanced"}]
)
def test_repeats_are_the_documented_samples_with_the_documented_noise(engine, options, repeats):
    options = {**options, "seed": 5, "epoch": 2}
    batch = make_batch(engine, DATASET, dequantize="uniform", repeats=repeats, **options)
    wanted = spec.repeated(indices(engine, **options), repeats)
    assert batch["indices"].tolist() == [index for index, _ in wanted]
    recipe, stored = Recipe(dequantize="uniform"), DATASET.split("train").column("image").values
    values = [spec.unit_values(stored[index], recipe, place, 5, 2) for index, place in wanted]
    assert np.array_equal(batch["images"], values)


def test_positions_count_in_the_unshuffled_selection(engine):
    assert indices(engine, classes=[1], positions=[3, 0, 3]) == [13, 1, 13]
