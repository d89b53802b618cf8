"""What release 0.1.0 gave and saved. Commit e66ecfc made the fixtures: never edit them."""

import importlib
import pickle
import re

import pytest
import torch

import batchwell
from tests.support import golden
from tests.support.processes import ROOT, ServiceProcess
from tests.support.releases import trainer_without_numba

FIXTURES = ROOT / "tests/fixtures"
RECIPE = {"flip": True, "pad_crop": 4, "bits": 5, "low": -1, "mean": [0, 0.5, 1], "std": [1, 2, 4]}


def unpickled(name):
    return pickle.loads((FIXTURES / "pickles-0.1.0" / f"{name}.pickle").read_bytes())


@pytest.mark.filterwarnings("ignore:each pass over")
def test_every_batch_has_the_bytes_that_it_had(tmp_path):
    lines = (FIXTURES / "golden-batches.txt").read_text().splitlines()
    golden.import_datasets(tmp_path)
    with ServiceProcess(tmp_path) as service:
        expected = {case: digest for digest, case in map(str.split, lines)}
        assert golden.hashes(service.url) == expected
        of_the_client = {
            case: expected[case] for case in expected if re.match("loader|dataset", case)
        }
        assert golden.client_hashes(service.url, wire="values") == of_the_client
        assert golden.client_hashes(service.url, wire="pixels") == of_the_client
        with trainer_without_numba():
            assert golden.client_hashes(service.url) == of_the_client


def test_a_pickled_recipe_is_whole(client):
    recipe, fresh = unpickled("recipe"), batchwell.Recipe(**RECIPE)
    assert (recipe, hash(recipe), repr(recipe)) == (fresh, hash(fresh), repr(fresh))
    assert recipe.model_dump() == fresh.model_dump()
    assert recipe.override(bits=8) == fresh.override(bits=8)
    assert client.loader("tiny", recipe=recipe).recipe == fresh


def test_a_pickled_processor_gives_its_values_and_undoes_them():
    processor, levels = unpickled("processor"), torch.tensor([0, 255], dtype=torch.uint8)
    y, _ = processor(levels.expand(3, 1, 2))
    assert y.flatten().tolist() == [-1, 1, -0.75, 0.25, -0.5, 0]
    assert processor.to_uint8(y).flatten().tolist() == [0, 255] * 3
    assert repr(processor) == repr(batchwell.Processor(batchwell.Recipe(**RECIPE)))


def test_a_pickled_batch_keeps_its_fields():
    batch = unpickled("batch").to("cpu")
    images, labels = batch
    assert (images.flatten().tolist(), labels.tolist()) == ([0.25, 0.5], [3, -1])
    assert (batch.log_det.tolist(), batch.indices.tolist()) == ([1.5, 2.5], [7, 0])
    assert batch.mask.tolist() == [True, False]


@pytest.mark.parametrize(
    "module",
    [
        *(f"batchwell.{name}" for name in ("batch", "client", "dataset", "errors", "loader")),
        *(
            f"batchwell.{name}"
            for name in ("options", "pictures", "processor", "recipe", "version")
        ),
        *(f"batchwell_service.{name}" for name in ("cli", "embedding", "healthcheck")),
    ],
)
def test_a_released_module_imports(module):
    assert importlib.import_module(module).__name__ == module
