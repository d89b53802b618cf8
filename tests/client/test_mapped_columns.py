"""Beside its service, a client gathers large arrays from the store's own files."""

import os
import pickle

import numpy as np
import pytest
import torch

import batchwell
from batchwell._core.buffers import buffers
from batchwell._http.mapped import FileChanged, MappedColumn
from batchwell.errors import DatasetUnavailable, ProtocolError
from batchwell_service.store.store import Store
from tests.support.processes import ServiceProcess

LATENTS = np.random.default_rng(0).standard_normal((300, 2, 4, 16, 8)).astype(np.float16)


@pytest.fixture
def latents(client, home, request):
    name = f"mapped-{abs(hash(request.node.name))}"
    client.create(name, [{"z": each} for each in LATENTS], variants=["z"])
    yield name, next(home.glob(f"datasets/{name}/*/train@z.npy"))
    Store(home).remove(name)


@pytest.fixture
def gathered(monkeypatch):
    counts, gather = [], MappedColumn.gather
    monkeypatch.setattr(MappedColumn, "gather", lambda *x: counts.append(len(x[1])) or gather(*x))
    return counts


def check(batches):
    for batch in batches:
        assert np.array_equal(batch.z, LATENTS[batch.indices, batch.variant])


def test_loaders_and_datasets_get_the_stored_bits(client, latents, gathered):
    check(client.loader(latents[0], columns=["z", "variant"], batch_size=32))
    dataset = pickle.loads(pickle.dumps(client.dataset(latents[0], columns=["z"], variant=1)))
    assert torch.equal(dataset[7][0], torch.from_numpy(LATENTS[7, 1]))
    assert sum(gathered) == 301


@pytest.mark.parametrize("width", [4096, 4099])
def test_large_batches_get_the_stored_bits(client, home, gathered, width):
    rows = np.random.default_rng(width).integers(0, 2**31, (150, width), np.int32)
    client.create(name := f"wide-{width}", [{"z": each} for each in rows])
    loader = client.loader(name, columns=["z"], batch_size=77)
    assert all(np.array_equal(batch.z, rows[batch.indices]) for batch in loader)
    assert sum(gathered) == 150
    column = MappedColumn(loader._plan.local_files["z"], loader._plan.columns["z"])
    for row in (-1, 150):
        with pytest.raises(ProtocolError, match="rows that its column lacks"):
            column.gather(np.append(np.arange(99), row))
    Store(home).remove(name)


def test_a_file_that_is_touched_in_mid_pass_goes_on_over_the_wire(client, latents, gathered):
    batches = iter(client.loader(latents[0], columns=["z", "variant"], batch_size=4))
    next(batches)
    os.utime(latents[1], (0, 0))
    check(rest := list(batches))
    assert len(rest) == 74 and 0 < len(gathered) < 10


def test_rows_of_a_file_that_was_written_meanwhile_are_not_given(client, latents, monkeypatch):
    plan = client.loader(latents[0], columns=["z"])._plan
    column, take = MappedColumn(plan.local_files["z"], plan.columns["z"]), buffers.take
    monkeypatch.setattr(buffers, "take", lambda n: os.utime(latents[1], (0, 0)) or take(n))
    with pytest.raises(FileChanged):
        column.gather(np.arange(3))


def test_a_file_that_is_damaged_after_its_check_is_not_served(client, latents):
    loader = client.loader(latents[0], columns=["z", "variant"], batch_size=4, shuffle=False)
    list(loader)
    next(batches := iter(loader))
    latents[1].chmod(0o600)
    with latents[1].open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(bytes(4096))
    with pytest.raises(DatasetUnavailable, match="damaged"):
        check(batches)


@pytest.mark.slow
def test_a_service_with_a_token_keeps_its_paths_to_itself(home, latents, gathered):
    with (
        ServiceProcess(home, token="secret") as service,
        batchwell.Client(service.url, "secret") as client,
    ):
        check(loader := client.loader(latents[0], columns=["z", "variant"]))
    assert str(home) not in loader._plan.model_dump_json() and not gathered
