"""Each framework's usual script gives the same on batchwell as on a stock DataLoader."""

import json

import numpy as np
import pytest

from batchwell_service import embedded
from tests.support.data import put, random_split
from tests.support.processes import ROOT, free_port, run_warm

pytestmark = pytest.mark.slow

SPLITS = {"train": random_split(101), "test": random_split(101, seed=1)}
LABELS = SPLITS["test"][1].tolist()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    put(home := tmp_path_factory.mktemp("odd"), "odd", SPLITS)
    with embedded(home) as url:
        yield url


@pytest.fixture
def run(url, tmp_path, monkeypatch):
    """Run a trainer, and return a function that gives what it reported under a name."""
    for split, arrays in SPLITS.items():
        np.savez(tmp_path / split, *arrays)
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "BOTH_WAYS_FOLDER": tmp_path,
        "PYTHONPATH": ROOT,
        "BATCHWELL_HOME": tmp_path / "home",
        "HF_HUB_OFFLINE": 1,
        "KERAS_HOME": tmp_path,
        "KERAS_BACKEND": "jax",
        "JAX_PLATFORMS": "cpu",
    }.items():
        monkeypatch.setenv(name, str(value))

    def run(framework, ranks, *arguments):
        script = ROOT / f"tests/integrations/trainers/like_{framework}.py"
        run_warm(script, *arguments, url=url, ranks=ranks if ranks > 1 else None)
        return lambda name: [
            json.loads((tmp_path / f"{name}-{rank}.json").read_text()) for rank in range(ranks)
        ]

    return run


def agreed(ranks):
    """Check that every rank saw the same in every way, and return what the first saw."""
    for stock, *ours in ranks:
        assert ours == [stock] * len(ours)
    return ranks[0][1]


def test_a_plain_loop_and_ddp(run):
    reports = run("torch", 2)
    assert (len(agreed(reports("plain"))), len(agreed(reports("ddp")))) == (26, 14)
    (first, again), (of_other_rank, _) = reports("draws")
    assert first == again and len({tuple(each) for each in (*first, *of_other_rank)}) == 4


def test_accelerate(run):
    seen = agreed(run("accelerate", 2)("accelerate"))
    assert (len(seen["losses"]), len(seen["rates"]), len(seen["resumed"])) == (14, 8, 4)
    assert seen["rates"] == sorted(seen["rates"], reverse=True)
    assert (seen["rates"][-1], seen["gathered"]) == (0, LABELS)


def test_lightning_and_fabric(run):
    reports = run("lightning", 2)
    ddp, overfit, fabric = (agreed(reports(name)) for name in ("ddp", "overfit", "fabric"))
    assert (len(ddp["losses"]), len(overfit["losses"]), len(fabric)) == (14, 4, 14)
    assert agreed(reports("from_a_hook")) == ddp["losses"]
    for of_rank in reports("resumed"):
        for steps, (whole, *rests) in zip((7, 4, 13), of_rank, strict=True):
            assert rests == [whole[steps:], whole[steps:], whole[steps + 2 :]]
    for seen in reports("loaders"):  # torch's sampler repeats a sample, where a loader masks it
        assert (ddp["count"], seen["count"]) == (102, 101)
        assert [rate for _, rate in seen["losses"]] == [rate for _, rate in ddp["losses"]]


def test_transformers(run):
    seen = agreed(run("transformers", 2)("trainer"))
    assert (len(seen["whole"]["steps"]), seen["whole"]["labels"]) == (14, LABELS)
    assert len(seen["resumed"]["steps"]) == 14


def test_timm(run):
    seen = agreed(run("timm", 1)("timm"))
    assert [len(steps) for steps in seen.values()] == [12, 12, 13]
    assert min(std for steps in seen.values() for _, std in steps) > 0.3


def test_keras(run):
    assert agreed(run("keras", 1)("fit"))["steps"] == 26


def test_jax(run):
    reports = run("jax", 2, free_port())
    assert len(agreed(reports("train"))) == 7
    shares, tests, seeded = zip(*reports("indices"), strict=True)
    assert (sorted(shares[0] + shares[1]), tests) == (list(range(101)), (list(range(101)),) * 2)
    assert all("the same seed=" in refusal for refusal in seeded)
