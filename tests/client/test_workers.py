"""The lives of a loader's workers."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch

from batchwell import StepFailed
from batchwell._workers import pool
from tests.support.processes import ROOT, environment, wait_until
from tests.support.references.own_transforms import MultiCrop, WeakAndStrong
from tests.support.warm import WarmProcess

# Python 3.12 warns of any fork beside a thread, and so does JAX.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork\\(\\)")


def pid_of(_image):
    return os.getpid()


def workers():
    return {each.pid for each in multiprocessing.active_children() if each.name == "batchwell"}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_they_begin_and_end_with_a_pass(client):
    def slow(image):
        time.sleep(0.005)
        return pid_of(image)

    loader = client.loader("tiny", transform=slow, batch_size=2, workers=2)
    assert not workers()
    pids = {pid for images, _ in loader for pid in images.tolist()}
    assert (len(pids - {os.getpid()}), workers()) == (2, set())
    next(batches := iter(loader))
    assert len(pids := workers()) == 2
    del batches
    assert not any(map(psutil.pid_exists, pids))
    assert not [each for each in threading.enumerate() if each.name == "batchwell-worker"]
    next(_served := iter(client.loader("tiny", workers=2, batch_size=2)))
    assert not workers()


@pytest.mark.parametrize(
    ("cores", "ranks", "count"), [(3, "", 3), (8, "4", 2), (2, "8", 1), (99, "2", 8)]
)
def test_by_default_ranks_share_the_cores(client, monkeypatch, cores, ranks, count):
    monkeypatch.setattr(pool, "usable_cores", lambda: cores)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    next(_batches := iter(client.loader("tiny", transform=pid_of, batch_size=2)))
    assert len(workers()) == count


@pytest.mark.parametrize(
    ("die", "how"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), r"signal 9 \(Killed\)"),
        (lambda: sys.exit(3), r"exit\(3\)"),
    ],
)
def test_a_death_names_its_sample(client, stored, die, how):
    culprit = stored["tiny"]["train"][0][13].transpose(1, 2, 0).tobytes()
    loader = client.loader(
        "tiny", transform=lambda x: die() if x.tobytes() == culprit else 0, batch_size=4, workers=2
    )
    with pytest.raises(StepFailed, match=f"a worker ended by {how} at sample 13"):
        list(loader)
    assert not workers()


def test_ctrl_c_is_for_the_trainer_and_an_idle_workers_death_is_noticed(client):
    batches = iter(client.loader("tiny", transform=pid_of, batch_size=1, workers=1, endless=True))
    os.kill(pid := next(batches).images.item(), signal.SIGINT)
    assert {next(batches).images.item() for _ in range(20)} == {pid}
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(StepFailed, match=r"signal 9 .* sample \d"):
        [next(batches) for _ in range(20)]


def test_a_forked_trainer_has_workers_of_its_own(client):
    batches = iter(client.loader("tiny", transform=pid_of, batch_size=1, workers=1))
    pid = next(batches).images.item()
    if not (child := os.fork()):
        try:
            theirs = [batch.images.item() for batch in batches]
            os._exit(0 if len(theirs) == 22 and pid not in theirs else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert [batch.images.item() for batch in batches] == [pid] * 22


@pytest.mark.slow
def test_spawned_workers_give_the_same_bytes(client, monkeypatch):
    options = {"transform": WeakAndStrong(), "seed": 1, "batch_size": 9, "workers": 1}
    expected = list(map(list, client.loader("tiny", **options)))
    monkeypatch.setattr(pool, "START_METHOD", "spawn")
    spawned = list(map(list, client.loader("tiny", **options)))
    torch.testing.assert_close(spawned, expected, rtol=0, atol=0)


KILLED = """
import json, multiprocessing, os, signal, sys, time, batchwell
from tests.support.references import own_transforms

def hangs(image, calls=[]):
    calls.append(image)
    return time.sleep(600 * (len(calls) > 1)) or 0

client = batchwell.Client()
transform = getattr(own_transforms, sys.argv[1])()
loader = client.loader("tiny", transform=transform, batch_size=3, seed=5, workers=2)
next(hanging := iter(client.loader("tiny", transform=hangs, batch_size=1, workers=1)))
next(batches := iter(loader)), next(batches), next(batches)
with open(sys.argv[2], "w") as file:
    json.dump([loader.state_dict(), [each.pid for each in multiprocessing.active_children()]], file)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("make", [MultiCrop, WeakAndStrong])
def test_a_kill_ends_the_workers_and_two_ranks_resume(client, service, tmp_path, make):
    def by_index(batches):
        return {
            index: [view[row] for view in batch.images]
            for batch in batches
            for row, index in enumerate(batch.indices.tolist())
            if batch.mask[row]
        }

    (log := tmp_path / "log").touch()
    arguments = ["-c", KILLED, make.__name__, str(saved := tmp_path / "saved")]
    trainer = WarmProcess(arguments, environment(url=service.url), ROOT, log, log)
    assert trainer.wait(60) == -signal.SIGKILL, log.read_text()
    state, pids = json.loads(saved.read_text())
    wait_until(lambda: all(map(is_gone, pids)), 10)
    assert len(pids) == 3

    resumed = {}
    for rank in range(2):
        options = {"batch_size": 4, "rank": rank, "world_size": 2, "workers": rank}
        (loader := client.loader("tiny", transform=make(), **options)).load_state_dict(state)
        resumed |= by_index(loader)
    whole = by_index(client.loader("tiny", transform=make(), seed=5, workers=0))
    torch.testing.assert_close(resumed, dict(list(whole.items())[9:]), rtol=0, atol=0)


@pytest.mark.slow
def test_a_trainer_exits_quietly_in_mid_pass_with_steps_of_its_main_module(service):
    script = """
import batchwell, multiprocessing, torch
class Mine:
    def __call__(self, image):
        return torch.rand(64, 64)
options = {"transform": [Mine(), lambda _: 1], "endless": True, "workers": 2}
batches = iter(batchwell.Client().loader("tiny", **options))
next(batches), next(batches)
print(*(each.pid for each in multiprocessing.active_children()))
"""
    command, variables = [sys.executable, "-c", script], environment(url=service.url)
    ended = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr.count("\n")) == (0, 2), ended.stderr  # two notices
    assert [is_gone(int(pid)) for pid in ended.stdout.split()] == [True, True]
