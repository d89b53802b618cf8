"""Samples from several ranks, through kills, to one result."""

import itertools
import os
import signal
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchwell
from tests.support.data import snapshot

TOTAL = 11


@pytest.fixture
def loader(client):
    return client.loader("tiny", split="test", recipe="ddpm", framework="numpy")


def model(numbers):
    return np.stack([np.random.default_rng(n).uniform(-1, 1, (3, 8, 8)) for n in numbers])


def run_rank(loader, path, rank, world_size, made=lambda numbers: None):
    with loader.collect(path, TOTAL, rank=rank, world_size=world_size) as samples:
        for numbers in samples.missing(batch_size=2):
            assert (numbers.dtype, set(numbers % world_size)) == (np.int64, {rank})
            samples.add(numbers, model(numbers))
            made(numbers.tolist())


def run_killed(work, at):
    """Run in a child that is killed as it is about to touch the disk for the nth time."""
    if (child := os.fork()) == 0:
        try:
            counter = itertools.count()
            touches = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "fcntl.flock")
            signal.alarm(60)
            sys.addaudithook(
                lambda event, _: (
                    event in touches and next(counter) == at and os.kill(os.getpid(), 9)
                )
            )
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -9)
    return bool(status)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["out.npz", "out.zip", "out"])
def test_a_kill_at_any_point_loses_nothing_and_any_world_size_resumes(loader, tmp_path, name):
    loader.export(model(range(TOTAL)), tmp_path / "expected" / name)
    for at in itertools.count():
        path, done, again = tmp_path / str(at) / name, [], []
        run_rank(loader, path, 0, 2, done.extend)
        reading, writing = os.pipe()
        report = lambda numbers: os.write(writing, bytes(numbers))  # noqa: B023, E731
        killed = run_killed(lambda: run_rank(loader, path, 1, 2, report), at)  # noqa: B023
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            done += pipe.read()
        if path.exists():  # it appears whole
            assert snapshot(tmp_path / "expected").items() <= snapshot(path.parent).items()
        with ThreadPoolExecutor(ranks := 2 + at % 2) as threads:
            resumed = [
                threads.submit(run_rank, loader, path, n, ranks, again.extend) for n in range(ranks)
            ]
        assert [each.exception() for each in resumed] == [None] * ranks
        assert (set(done) & set(again), len(again)) == (set(), len(set(again)))
        assert snapshot(path.parent) == snapshot(tmp_path / "expected")
        assert os.listdir(path.parent) == [name]  # noqa: PTH208
        if not killed:
            break
    assert at > 30


def test_a_finished_result_is_left_alone_and_another_total_is_refused(loader, tmp_path):
    run_rank(loader, path := tmp_path / "out.npz", 0, 1)
    before = path.stat().st_mtime_ns, snapshot(tmp_path)
    with loader.collect(path, TOTAL) as samples:
        assert list(samples.missing(4)) == []
        samples.add([0], model([5]))
    with pytest.raises(FileExistsError, match="holds 11 samples, and total is 12"):
        loader.collect(path, 12)
    assert (path.stat().st_mtime_ns, snapshot(tmp_path)) == before


def test_parts_of_another_recipe_or_total_are_refused_and_kept(client, loader, tmp_path):
    run_rank(loader, path := tmp_path / "out.npz", 0, 2)
    before = snapshot(tmp_path)
    with pytest.raises(batchwell.StateMismatch, match="total=11, not 12"):
        loader.collect(path, 12)
    with pytest.raises(batchwell.StateMismatch, match=r"low=-1\.0, not default"):
        client.loader("tiny", flip=True).collect(path, TOTAL)
    assert snapshot(tmp_path) == before
    damaged = next(tmp_path.glob("*/*.part"))
    damaged.write_bytes(damaged.read_bytes()[:-30])
    with pytest.raises(batchwell.InvalidInput, match=f"{damaged.name} is damaged"):
        loader.collect(path, TOTAL)


@pytest.mark.parametrize(
    ("numbers", "samples", "cause"),
    [
        ([1, 2], model([1]), "2 numbers and 1 samples"),
        ([1, 1], model([1, 1]), "each number once"),
        ([-1], model([1]), "from 0 to 10"),
        ([11], model([1]), "from 0 to 10"),
        ([1.5], model([1]), "whole numbers"),
        ([1], np.zeros((1, 3, 4, 4)), "one shape"),
    ],
)
def test_bad_additions(loader, tmp_path, numbers, samples, cause):
    collection = loader.collect(tmp_path / "out", TOTAL)
    collection.add([0], model([0]))
    with pytest.raises(batchwell.InvalidInput, match=cause):
        collection.add(numbers, samples)
    assert np.concatenate(list(collection.missing(3))).tolist() == list(range(1, TOTAL))


def test_the_rank_comes_from_the_loader_or_else_from_torchrun(
    client, loader, tmp_path, monkeypatch
):
    def share(loader):
        return next(loader.collect(tmp_path / "out", TOTAL).missing(99)).tolist()

    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert share(loader) == [1, 5, 9]
    assert share(client.loader("tiny", rank=2, world_size=5)) == [2, 7]


def test_channels_last_and_grey(client, stored, tmp_path):
    (batch,) = loader = client.loader("grey", recipe="realnvp", axes="NHWC", augment=False)
    with loader.collect(tmp_path / "out.npz", 40) as samples:
        samples.add(batch.indices, batch.images)
    with np.load(tmp_path / "out.npz") as result:
        assert np.array_equal(result["arr_0"].transpose(0, 3, 1, 2), stored["grey"]["train"][0])


@pytest.mark.slow
def test_50000_samples_take_bounded_memory(client, tmp_path):
    loader = client.loader("tiny", recipe="raw")
    tracemalloc.start()
    for rank in range(2):
        with loader.collect(tmp_path / "out.npz", 50_000, rank=rank, world_size=2) as samples:
            for numbers in samples.missing(1000):
                samples.add(
                    numbers, np.tile(np.uint8(numbers % 251).reshape(-1, 1, 1, 1), (3, 32, 32))
                )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 32 << 20  # their levels are 154 MB
    with np.load(tmp_path / "out.npz") as result:
        assert np.array_equal(result["arr_0"][:, 5, 5, 1], np.arange(50_000) % 251)
