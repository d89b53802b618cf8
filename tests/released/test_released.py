"""What releases 0.1.0 (e66ecfc) and 0.2.0 (a276b84) gave and saved. Never edit the fixtures."""

import json
import pickle
import re
import shutil
from itertools import chain, islice, repeat

import pytest
import torch

import batchwell
from tests.released import golden
from tests.support.data import digests
from tests.support.processes import ROOT, ServiceProcess, run_cli, run_warm
from tests.support.without_numba import trainer_without_numba

FIXTURES = ROOT / "tests/fixtures"
LAST = FIXTURES / "release-0.2.0"
RECIPE = {"flip": True, "pad_crop": 4, "bits": 5, "low": -1, "mean": [0, 0.5, 1], "std": [1, 2, 4]}


@pytest.fixture(params=["0.1.0", "0.2.0"])
def unpickled(request):
    folder = FIXTURES / f"release-{request.param}"
    return lambda name: pickle.loads((folder / f"{name}.pickle").read_bytes())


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


def test_a_pickled_recipe_is_whole(client, unpickled):
    recipe, fresh = unpickled("recipe"), batchwell.Recipe(**RECIPE)
    assert (recipe, hash(recipe), repr(recipe)) == (fresh, hash(fresh), repr(fresh))
    assert recipe.model_dump() == fresh.model_dump()
    assert recipe.override(bits=8) == fresh.override(bits=8)
    assert client.loader("tiny", recipe=recipe).recipe == fresh


def test_a_pickled_processor_gives_its_values_and_undoes_them(unpickled):
    processor, levels = unpickled("processor"), torch.tensor([0, 255], dtype=torch.uint8)
    y, _ = processor(levels.expand(3, 1, 2))
    assert y.flatten().tolist() == [-1, 1, -0.75, 0.25, -0.5, 0]
    assert processor.to_uint8(y).flatten().tolist() == [0, 255] * 3
    assert repr(processor) == repr(batchwell.Processor(batchwell.Recipe(**RECIPE)))


def test_a_pickled_batch_keeps_its_fields(unpickled):
    batch = unpickled("batch").to("cpu")
    images, labels = batch
    assert (images.flatten().tolist(), labels.tolist()) == ([0.25, 0.5], [3, -1])
    assert (batch.log_det.tolist(), batch.indices.tolist()) == ([1.5, 2.5], [7, 0])
    assert batch.mask.tolist() == [True, False]


def test_a_pickled_model_with_a_processor_inside_runs():
    model = pickle.loads((LAST / "model.pickle").read_bytes())
    levels = torch.tensor([0, 255], dtype=torch.uint8).expand(3, 1, 2)
    assert model(levels).tolist() == [-1, 1, -0.75, 0.25, -0.5, 0]


@pytest.fixture(scope="module")
def old_store(tmp_path_factory):
    home = shutil.copytree(LAST / "store", tmp_path_factory.mktemp("released") / "store")
    with ServiceProcess(home) as service:
        yield service


def test_the_last_releases_store_is_whole(old_store):
    verified = run_cli(old_store.home, "verify")
    assert (verified.returncode, len(verified.stdout.splitlines())) == (0, 3), verified.stderr


@pytest.mark.parametrize("case", json.loads((LAST / "states.json").read_text()))
def test_its_states_resume_to_the_same_bytes(old_store, case):
    """`upgrade` has the options that CHANGELOG.md says to add."""
    torch.manual_seed(77)
    options = {**case["options"], **case["upgrade"], "batch_size": 2}
    loader = batchwell.Client(old_store.url).loader(case["dataset"], **options)
    loader.load_state_dict(case["state"])
    assert digests(islice(chain.from_iterable(repeat(loader)), 6)) == case["next"]


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(path.stem for path in LAST.glob("programs/*")))
def test_the_programs_of_its_docs_run_unchanged(service, tmp_path, page):
    script = (LAST / "programs" / f"{page}.txt").read_text() + "print('ran to the end')"
    printed = run_warm("-c", script, url=service.url, cwd=tmp_path, BATCHWELL_HOME=str(tmp_path))
    assert printed.endswith("ran to the end\n")
