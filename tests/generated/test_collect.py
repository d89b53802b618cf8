"""Samples from several ranks, through kills, to one result."""

import itertools
import os
import shutil
import signal
import sys
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import batchwell
from tests.support.data import snapshot
from tests.support.processes import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

TOTAL = 11
FORMATS = ["out.npz", "out.zip", "out"]


@pytest.fixture
def loader(client):
    return client.loader("tiny", split="test", recipe="ddpm", framework="numpy")


def model(numbers):
    return np.stack([np.random.default_rng(n).uniform(-1, 1, (3, 8, 8)) for n in numbers])


def other_model(numbers):
    return -model(numbers)


def unseeded(seed):
    generator = np.random.default_rng(seed)
    return lambda numbers: generator.uniform(-1, 1, (len(numbers), 3, 8, 8))


def run_rank(loader, path, rank, world_size, made=lambda numbers: None):
    with loader.collect(path, TOTAL, key="model", rank=rank, world_size=world_size) as samples:
        for numbers in samples.missing(batch_size=2):
            assert (numbers.dtype, set(numbers % world_size)) == (np.int64, {rank})
            samples.add(numbers, model(numbers))
            made(numbers.tolist())


def collect(loader, path, sampler, rank=0, world_size=1, batches=None, batch_size=2, **key):
    """Return the numbers that were asked for. After so many `batches`, the user interrupts."""
    asked, share = [], {"rank": rank, "world_size": world_size}
    with suppress(KeyboardInterrupt), loader.collect(path, TOTAL, **share, **key) as samples:
        for step, numbers in enumerate(samples.missing(batch_size)):
            if step == batches:
                raise KeyboardInterrupt
            samples.add(numbers, sampler(numbers))
            asked += numbers.tolist()
    return asked


def in_a_process(*args, **options):
    """Run `collect` in a child, and return the name of what it raised, if anything."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            collect(*args, **options)
        except Exception as error:
            os.write(writing, type(error).__name__.encode())
        finally:
            os._exit(0)
    os.close(writing)
    assert os.waitpid(child, 0)[1] == 0
    with os.fdopen(reading) as pipe:
        return pipe.read()


def stored_in(folder):
    return {path: data for path, data in snapshot(folder).items() if data}


def levels_in(path):
    """Read a result as FID tools do, and see that it holds nothing else."""
    if path.suffix == ".npz":
        with np.load(path) as archive:
            assert archive.files == ["arr_0"]
            return archive["arr_0"]
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            archive.extractall(path := path.with_name("unpacked"))
    for file in path.iterdir():
        with Image.open(file) as image:
            image.verify()
    return np.stack([np.array(Image.open(file)) for file in sorted(path.iterdir())])


EXPECTED = np.round((model(range(TOTAL)) + 1) * 127.5).transpose(0, 2, 3, 1)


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
@pytest.mark.parametrize("name", FORMATS)
def test_a_kill_at_any_point_loses_nothing_and_any_world_size_resumes(loader, tmp_path, name):
    run_rank(loader, tmp_path / "expected" / name, 0, 1)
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
    with loader.collect(path, TOTAL, key="model") as samples:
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


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("batches", [3, None])
def test_another_checkpoint_is_refused_and_the_same_goes_on(loader, tmp_path, name, batches):
    collect(loader, path := tmp_path / name, model, batches=batches)
    before = stored_in(tmp_path)
    for batch_size in (1, 64):
        with pytest.raises(batchwell.StateMismatch, match="key="):
            collect(loader, path, other_model, batch_size=batch_size)
    assert stored_in(tmp_path) == before
    rest = [6, 7, 8, 9, 10] if batches else []
    assert collect(loader, path, model, batch_size=3) == [0, 1, 2, 3, *rest]
    assert np.array_equal(levels_in(path), EXPECTED)


@pytest.mark.parametrize("name", FORMATS)
def test_a_key_is_compared_in_place_of_samples_and_moves_with_the_result(loader, tmp_path, name):
    collect(loader, path := tmp_path / "a" / name, unseeded(0), batches=2, key=1000)
    with pytest.raises(batchwell.StateMismatch, match="key=1000, not 2000"):
        loader.collect(path, TOTAL, key=2000)
    with pytest.raises(batchwell.StateMismatch, match="came out differently"):
        collect(loader, path, unseeded(1))
    assert collect(loader, path, unseeded(1), key=1000) == list(range(4, TOTAL))
    assert len(levels_in(path)) == TOTAL
    (shutil.copytree if path.is_dir() else shutil.copyfile)(path, moved := tmp_path / name)
    assert collect(loader, moved, unseeded(2), key=1000) == []
    with pytest.raises(batchwell.StateMismatch, match=r"key=1000, not last\.pt"):
        loader.collect(moved, TOTAL, key=Path("last.pt"))
    for key in ("", True, object()):
        with pytest.raises(batchwell.InvalidInput, match="names the model's weights"):
            loader.collect(moved, TOTAL, key=key)


@pytest.mark.parametrize("batches", [2, None])
def test_a_key_does_not_adopt_samples_that_were_made_without_it(loader, tmp_path, batches):
    collect(loader, path := tmp_path / "out.npz", model, batches=batches)
    with pytest.raises(batchwell.StateMismatch, match="came out differently"):
        collect(loader, path, other_model, key="other")
    collect(loader, path, model, key="same")


def test_ranks_that_begin_together_with_two_keys_do_not_both_add(loader, tmp_path):
    first, second = (
        loader.collect(tmp_path / "out.npz", TOTAL, key=rank, rank=rank, world_size=2)
        for rank in (0, 1)
    )
    first.add([0], model([0]))
    with pytest.raises(batchwell.StateMismatch, match="key=0, not 1"):
        second.add([1], other_model([1]))


def with_noise(levels):
    return lambda n: model(n) + np.random.default_rng(99).normal(0, levels / 127.5, model(n).shape)


def in_a_corner(numbers):
    samples = model(numbers)
    samples[..., :2, :2] += 8 / 127.5
    return samples


@pytest.mark.parametrize(
    ("bits", "remade", "same"),
    [
        (8, with_noise(0.4), True),
        (3, with_noise(0.4), True),
        (8, lambda numbers: model(numbers).astype(np.float16), True),
        (8, lambda numbers: model([99 if n == 2 else n for n in numbers]), True),
        (8, lambda numbers: model([99 if n in (1, 2) else n for n in numbers]), False),
        (8, with_noise(1.5), False),
        (8, in_a_corner, False),
        (1, other_model, False),
    ],
)
def test_rounding_passes_and_a_nearby_checkpoint_does_not(client, tmp_path, bits, remade, same):
    loader = client.loader("tiny", recipe="ddpm", bits=bits)
    collect(loader, path := tmp_path / "out.npz", model, batches=2)
    with suppress(batchwell.StateMismatch):
        collect(loader, path, remade)
    assert path.exists() == same


def test_adding_without_missing_does_not_skip_the_check(loader, tmp_path):
    collect(loader, path := tmp_path / "out.npz", model, batches=2)
    before = stored_in(tmp_path)
    with pytest.raises(batchwell.InvalidInput, match="asks for again"):
        loader.collect(path, TOTAL).add([9], other_model([9]))
    with pytest.raises(batchwell.StateMismatch, match="key="):
        loader.collect(path, TOTAL).add([3, 4], other_model([3, 4]))
    assert stored_in(tmp_path) == before
    with loader.collect(path, TOTAL) as samples:
        samples.add(range(TOTAL), model(range(TOTAL)))
    assert np.array_equal(levels_in(path), EXPECTED)


@pytest.mark.parametrize(
    ("earlier", "world_size", "batches"),
    [(1, 4, 1), (2, 2, 1), (2, 2, None), (3, 3, None), (3, 2, None)],
)
def test_no_rank_adds_to_another_models_parts(loader, tmp_path, earlier, world_size, batches):
    """Only rank 0 of the earlier run began, so most ranks find nothing of their own share."""
    path = tmp_path / "out.npz"
    assert in_a_process(loader, path, model, 0, earlier, batches) == ""
    before = stored_in(tmp_path)
    for rank in reversed(range(world_size)):
        assert in_a_process(loader, path, other_model, rank, world_size) == "StateMismatch"
    assert stored_in(tmp_path) == before
    for rank in reversed(range(world_size)):
        assert in_a_process(loader, path, model, rank, world_size) == ""
    assert np.array_equal(levels_in(path), EXPECTED)


def test_an_unseeded_sampler_cannot_join_an_earlier_run_on_any_rank(loader, tmp_path):
    path = tmp_path / "out.npz"
    assert in_a_process(loader, path, model, 1, 2, batches=0) == ""
    assert in_a_process(loader, path, model, 0, 2) == ""
    assert in_a_process(loader, path, unseeded(0), 1, 2) == "StateMismatch"


def test_what_passed_for_a_late_rank_is_not_merged_by_the_next_run(loader, tmp_path):
    path = tmp_path / "out.npz"
    assert in_a_process(loader, path, model, 0, 2, batches=1) == ""
    assert in_a_process(loader, path, unseeded(0), 1, 2) == ""
    assert in_a_process(loader, path, model, 0, 2) == "StateMismatch"


@pytest.mark.parametrize("batch_size", [1, 2, 64])
def test_a_late_rank_of_a_first_run_never_raises(loader, tmp_path, batch_size):
    samplers = {"seeded": lambda _: model, "unseeded": unseeded}
    samplers["by batch"] = lambda _: lambda numbers: unseeded(numbers)(numbers)
    for name, sampler in samplers.items():
        path = tmp_path / f"{name}.npz"
        for rank in (1, 0, 2):  # each has ended before the next begins
            assert in_a_process(loader, path, sampler(rank), rank, 3, None, batch_size) == "", name
        assert len(levels_in(path)) == TOTAL


def test_a_late_rank_takes_a_living_peers_samples_on_trust(loader, tmp_path):
    collect(loader, path := tmp_path / "out.npz", model, 0, 2)
    assert in_a_process(loader, path, other_model, 1, 2) == ""  # as if seeded by its rank
    assert len(levels_in(path)) == TOTAL


def test_a_rank_that_is_late_for_the_merge_does_not_raise_and_the_next_run_does(loader, tmp_path):
    path = tmp_path / "out.npz"
    waiting = loader.collect(path, TOTAL, rank=2, world_size=3)
    with loader.collect(path, TOTAL, rank=0, world_size=3) as samples:
        samples.add(range(TOTAL), model(range(TOTAL)))
    assert in_a_process(loader, path, unseeded(1), 1, 3) == ""
    with waiting:
        for numbers in waiting.missing(2):
            waiting.add(numbers, other_model(numbers))
    assert in_a_process(loader, path, other_model, 0, 3) == "StateMismatch"
    assert list(tmp_path.iterdir()) == [path]


def test_two_models_that_begin_together_give_no_mix(loader, tmp_path):
    first, second = (loader.collect(tmp_path / "a.npz", TOTAL) for _ in range(2))
    first.add([0], model([0]))
    with suppress(batchwell.StateMismatch), second:
        second.add(range(TOTAL), other_model(range(TOTAL)))
    assert not (tmp_path / "a.npz").exists()


def test_a_run_that_another_model_overtakes_raises(loader, tmp_path):
    first, second = (loader.collect(tmp_path / "b.npz", TOTAL) for _ in range(2))
    with first:
        first.add(range(TOTAL), model(range(TOTAL)))
    with pytest.raises(batchwell.StateMismatch, match="key="):
        second.add(range(4), other_model(range(4)))


@pytest.mark.parametrize("name", FORMATS)
def test_a_result_of_another_dataset_or_recipe_is_refused(client, loader, tmp_path, name):
    collect(loader, path := tmp_path / name, model)
    with pytest.raises(batchwell.StateMismatch, match="dataset=tiny, not unlabelled"):
        client.loader("unlabelled", recipe="ddpm").collect(path, TOTAL)
    with pytest.raises(batchwell.StateMismatch, match="bits=default, not 5"):
        client.loader("tiny", recipe="ddpm", bits=5).collect(path, TOTAL)


@pytest.mark.parametrize("name", ["out.npz", "out.zip", "out", "half.npz"])
def test_what_version_0_2_collected_goes_on_with_its_own_model(loader, tmp_path, name):
    shutil.copytree(ROOT / "tests/fixtures/collected-0.2.0", tmp_path, dirs_exist_ok=True)
    with pytest.raises(batchwell.StateMismatch, match="key="):
        collect(loader, tmp_path / name, other_model, 1, 2)
    collect(loader, tmp_path / name, model)
    assert np.array_equal(levels_in(tmp_path / name), EXPECTED)


def test_leaving_a_share_unfinished_raises_and_keeps_the_parts(loader, tmp_path):
    path = tmp_path / "out.npz"
    with (
        pytest.raises(batchwell.Incomplete, match="left 4 of its samples"),
        loader.collect(path, TOTAL, rank=0, world_size=2) as samples,
    ):
        samples.add([0, 2], model([0, 2]))
    assert collect(loader, path, model) == [0, 2, 1, *range(3, TOTAL)]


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


def test_a_key_that_names_a_file_follows_its_content(client, tmp_path):
    loader, weights = client.loader("tiny"), tmp_path / "last.pt"
    weights.write_bytes(b"step 1")
    with loader.collect(tmp_path / "out.npz", 1, key=weights) as samples:
        samples.add([0], np.zeros((3, 8, 8)))
    assert not list(loader.collect(tmp_path / "out.npz", 1, key=str(weights)).missing(1))
    weights.write_bytes(b"step 2")
    with pytest.raises(batchwell.StateMismatch, match="key="):
        loader.collect(tmp_path / "out.npz", 1, key=weights)


def test_a_lone_process_takes_no_other_jobs_result_for_its_own(client, tmp_path):
    loader, path = client.loader("tiny"), tmp_path / "out.npz"
    slower = loader.collect(path, 4)
    with loader.collect(path, 4) as samples:
        samples.add(range(4), np.ones((4, 3, 8, 8)))
    with pytest.raises(batchwell.StateMismatch, match="came out differently"):
        slower.add(range(4), np.zeros((4, 3, 8, 8)))
