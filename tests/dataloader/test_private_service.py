"""One import and one service for all ranks, and nothing left after them."""

import os
import signal
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

import batchwell
from batchwell._core.private import UNUSED_SECONDS
from batchwell_service.store.store import Store
from batchwell_service.store.unused import delete_unused_copies
from tests.dataloader.both import RANDOM, assert_equal, cifar
from tests.support.files.photographs import write_kinds
from tests.support.processes import ROOT, environment, run_python, run_warm, wait_until
from tests.support.warm import WarmProcess

pytestmark = pytest.mark.slow

RANK = """
import signal, sys, batchwell
from torchvision import datasets
from tests.dataloader.both import CROPPED
loader = batchwell.DataLoader(datasets.ImageFolder(sys.argv[1], CROPPED), 4)
print("got", sum(len(labels) for _, labels in loader), flush=True)
if sys.argv[2:]:
    signal.pause()
"""


def running(cache, module=""):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            command = " ".join(process.cmdline())
            found += [process] * (
                str(cache) in command and f"batchwell_service.{module}" in command
            )
    return found


def test_eight_ranks_import_once_share_one_service_and_leave_nothing(folder, tmp_path):
    write_kinds(folder)
    home, (out, errors) = tmp_path / "home", (tmp_path / name for name in ("out", "errors"))
    out.touch(), errors.touch()
    with ExitStack() as ranks:
        for _ in range(8):
            started = ["-c", RANK, str(folder), "stay"], environment(home=home), ROOT
            ranks.callback(WarmProcess(*started, str(out), str(errors)).kill)
        wait_until(lambda: out.read_text().count("11") == 8, 240)
        assert len(running(home)) == 1
    assert errors.read_text().count("(first run only):   0%") == 1
    assert "torch's loader" not in errors.read_text()
    wait_until(lambda: not running(home), 10)
    assert run_warm("-c", RANK, folder, cwd=ROOT, BATCHWELL_HOME=str(home)) == "got 11\n"
    assert len(list(home.glob("cache/datasets/*/version-*"))) == 1
    wait_until(lambda: not running(home), 10)


def test_the_service_starts_without_torch():
    script = """
import sys
from batchwell import Recipe
from batchwell_service.engine.backends.lookup_tables import checked_tables
from batchwell_service.server import private, serving
assert checked_tables(Recipe(mean=0.5, std=0.2), 1) and "torch" not in sys.modules
"""
    run_python("-c", script)


def test_a_kill_during_the_import_leaves_nothing(folder, tmp_path):
    os.mkfifo(write_kinds(folder) / "b/waits.jpg")
    home = tmp_path / "home"
    rank = WarmProcess(
        ["-c", RANK, str(folder)], environment(home=home), ROOT, os.devnull, os.devnull
    )
    try:
        wait_until(lambda: list(home.glob("cache/.scratch/work-*/built/*.npy")))
    finally:
        rank.kill()
    wait_until(lambda: not running(home), 10)
    (folder / "b/waits.jpg").unlink()
    assert run_warm("-c", RANK, folder, cwd=ROOT, BATCHWELL_HOME=str(home)) == "got 11\n"
    assert not list(home.glob("cache/.scratch/work-*"))


def test_a_service_that_is_killed_in_mid_pass_is_started_again(cache, served):
    loader = batchwell.DataLoader(cifar(RANDOM), 2)
    next(batches := iter(loader))
    state = loader.state_dict()
    (service,) = running(cache, "server.private")
    service.send_signal(signal.SIGKILL)
    rest = list(batches)
    loader.load_state_dict(state)
    assert_equal(rest, list(loader))
    assert running(cache, "server.private") != [service]


WORKERS = """
import multiprocessing, torch, batchwell
from tests.dataloader.both import assert_equal, cifar

def collate(items):
    return torch.utils.data.default_collate(items)

def count(loader):
    return sum(len(labels) for _, labels in loader)

if __name__ == "__main__":
    expected = list(torch.utils.data.DataLoader(cifar(), 8))
    batches = iter(loader := batchwell.DataLoader(cifar(), 8))
    seen = [next(batches)]
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(count, [loader]) == 101
    options = {"num_workers": 1, "multiprocessing_context": "spawn"}
    assert_equal(list(torch.utils.data.DataLoader(loader.dataset, 8, **options)), expected)
    own = batchwell.DataLoader(cifar(), 8, collate_fn=collate, **options)
    assert_equal(list(own), expected)
    assert_equal([*seen, *batches], expected)
"""


def test_workers_of_the_users_own_do_not_disturb_it(tmp_path, shared_home):
    (tmp_path / "script.py").write_text(WORKERS)
    run_python(
        "-W",
        "error::ResourceWarning",
        tmp_path / "script.py",
        PYTHONPATH=os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]),
    )


def test_copies_are_deleted_after_30_days_unused_and_never_while_open(cache, monkeypatch):
    def make(count, age):
        loader = batchwell.DataLoader(cifar(count=count))
        name = loader._mirror._copy.name
        os.utime(cache / "used" / name, (time.time() - age,) * 2)
        return loader, name

    old, recent = (make(30 + n, UNUSED_SECONDS + later)[1] for n, later in enumerate((60, -60)))
    loader, is_open = make(32, 2 * UNUSED_SECONDS)
    delete_unused_copies(store := Store(cache))
    assert {old, recent, is_open} & set(store.names()) == {recent, is_open}
    assert Store(cache.parent).names() == [] and len(list(loader)) == 32
    monkeypatch.setattr("batchwell_service.store.unused._MOST_ARRAY_BYTES", 0)
    delete_unused_copies(store)
    assert {recent, is_open} & set(store.names()) == {is_open}
