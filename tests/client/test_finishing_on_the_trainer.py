"""The pixels wire gives the bits of the values wire, with the extra `fast` and without."""

import os
import shutil
import subprocess
import sys
from itertools import islice

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import batchwell
from batchwell._core.values.cpu import launch
from batchwell._core.values.tables import LookupTables
from tests.support.data import digests
from tests.support.network.careless import metrics
from tests.support.processes import ROOT, environment
from tests.support.strategies import recipes, seeds
from tests.support.without_numba import trainer_without_numba

DTYPES = ("float32", "float16", "bfloat16", "uint8")
SELECTIONS = [
    {},
    {"split": "holdout", "holdout": 7, "epoch": 2**32 - 1},
    {"endless": True, "limit": 4, "batch_size": 11, "view": 3},
    {"indices": [5, 5, 1], "pad_last": True, "batch_size": 4},
    {"weights": "balanced", "rank": 1, "world_size": 2},
]
TRAINER = """
import sys, batchwell
from batchwell._core.values.cpu.kernel import write_noisy
(batch,) = batchwell.Client().loader("tiny", recipe="realnvp", framework="numpy")
assert "torch" not in sys.modules and batchwell.__file__.startswith(sys.argv[1])
print(len(write_noisy.stats.cache_misses), batch.images.tobytes().hex())
"""


def assert_wires_agree(client, name, **options):
    values, pixels = (
        list(islice(client.loader(name, wire=wire, **options), 2)) for wire in ("values", "pixels")
    )
    for ours, theirs in zip(pixels, values, strict=True):
        for key, tensor in theirs.as_dict().items():
            assert ours[key].dtype == tensor.dtype
            assert torch.equal(ours[key].view(torch.uint8), tensor.view(torch.uint8))


def test_the_formula_stands_in_only_for_its_own_table():
    recipe = batchwell.Recipe(mean=(0.4, 0.5, 0.6), std=(0.3, 0.25, 0.2))
    right, off = (LookupTables.of(batchwell.Processor(recipe), 3) for _ in range(2))
    off.values.view("u4")[2, 255] += 1
    assert (launch._computes(recipe, right), launch._computes(recipe, off)) == (True, False)


@settings(max_examples=120)
@given(
    st.data(),
    st.sampled_from([("tiny", 3), ("grey", 1)]),
    st.sampled_from(SELECTIONS),
    seeds,
    st.booleans(),
)
def test_every_recipe_gives_the_same_bits(client, data, source, selection, seed, erases):
    recipe = data.draw(recipes(source[1], DTYPES))
    erasing = {"ops": "RandomErasing(value=1), Cutout(2)", "size": None} if erases else {}
    assert_wires_agree(
        client, source[0], recipe=recipe, seed=seed, augment=True, **selection, **erasing
    )


@settings(max_examples=60)
@given(st.data(), st.sampled_from([("tiny", 3), ("grey", 1)]))
def test_so_does_every_recipe_without_noise_without_numba(client, data, source):
    recipe = data.draw(recipes(source[1], DTYPES, gaussian=0))
    assume(not recipe.noisy)
    with trainer_without_numba():
        assert_wires_agree(client, source[0], recipe=recipe, size=None, ops="Cutout(3)")


@pytest.mark.parametrize("recipe", ["crown-ibp", "glow", "realnvp"])
def test_auto_takes_the_compact_wire_where_it_can(service, client, recipe):
    def fetch(**more):
        loader = client.loader("shapes", recipe=recipe, limit=1000, batch_size=150, **more)
        before, seen = metrics(service)["sent_bytes_total"], digests(loader)
        return round((metrics(service)["sent_bytes_total"] - before) / (1000 * 3072)), seen

    _, expected = fetch(wire="values")
    assert fetch() == (1, expected)
    with trainer_without_numba():
        assert fetch() == (4 if recipe == "realnvp" else 1, expected)


def test_noise_on_the_pixels_wire_names_the_extra(client):
    with trainer_without_numba(), pytest.raises(batchwell.InvalidInput, match=r"\[fast\]"):
        client.loader("tiny", recipe="realnvp", wire="pixels")


def start_trainers(count, service, package, **variables):
    """Return how many of them compiled, and the distinct batches that they got."""
    variables = {**environment(url=service.url), "PYTHONPATH": str(package), **variables}
    command = [sys.executable, "-c", TRAINER, package]
    trainers = [
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) for _ in range(count)
    ]
    printed = [trainer.communicate(timeout=300)[0].decode().split() for trainer in trainers]
    return sum(int(compiled) for compiled, _ in printed), {batch for _, batch in printed}


@pytest.mark.slow
def test_eight_ranks_compile_once_and_a_read_only_home_works(service, client, tmp_path):
    (batch,) = client.loader("tiny", recipe="realnvp", wire="values")
    expected, package = {batch.images.numpy().tobytes().hex()}, tmp_path / "client"
    shutil.copytree(ROOT / "client", package, ignore=shutil.ignore_patterns("__pycache__"))
    # Nobody, not even root, can make a folder in or in place of a file.
    (package / "batchwell/_core/values/cpu/__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), os.devnull)
    assert start_trainers(1, service, package, **nowhere) == (1, expected)
    cache = str(tmp_path / "cache")
    assert start_trainers(8, service, package, NUMBA_CACHE_DIR=cache) == (1, expected)
    for index in tmp_path.glob("cache/*/*.nbi"):
        index.write_bytes(b"")  # as a power cut may leave it
    assert start_trainers(1, service, package, NUMBA_CACHE_DIR=cache) == (1, expected)
