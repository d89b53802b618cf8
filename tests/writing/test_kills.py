"""SIGKILL of a writer or of the service, at many points of a write."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Timer, main_thread

import numpy as np
import pytest

import batchwell
from tests.support.data import digests, put, random_split
from tests.support.processes import ServiceProcess, environment, wait_until
from tests.support.warm import WarmProcess

pytestmark = pytest.mark.slow

STEP = 4
SPLITS = {"train": random_split(24), "test": random_split(3, seed=1)}

# Kills itself before its Nth request, or before it has read the answer to that.
WRITER = """
import itertools, os, sys
import numpy as np, batchwell
from batchwell._writing import upload

name, what, fatal, rank, world_size = *sys.argv[1:3], *map(int, sys.argv[3:])
upload._PART_ROWS, moments, ask = 6, itertools.count(), upload.Writes.ask
def pass_a_moment():
    if next(moments) == fatal:
        os.kill(os.getpid(), 9)
def asking(*arguments):
    pass_a_moment()
    answer = ask(*arguments)
    if arguments[1] != "leave":
        pass_a_moment()
    return answer
upload.Writes.ask = asking
def columns(numbers):
    return {"z": np.outer(numbers, [1.0, 2.0]), "about": [f"row {n}" for n in numbers]}
if what == "create":
    rows = [{"z": np.array([n, 2.0 * n]), "about": f"row {n}"} for n in range(24)]
    batchwell.Client().create(name, {"train": rows, "test": rows[:3]}, key="rows")
else:
    options = {"batch_size": 2, "rank": rank, "world_size": world_size}
    batchwell.Client().add_columns(name, lambda batch: columns(batch.indices.numpy()), **options)
"""

# Kills itself at the Nth change of a file in a draft, a workspace or a dataset.
SERVICE = """
import itertools, os, sys
from batchwell_service.server.serving import serve
from batchwell_service.settings import Settings

changes, fatal = itertools.count(), int(sys.argv[1])
def audit(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir"):
        path = str(arguments[0])
        is_ours = any(part in path for part in ("/draft-", "/work-", "/datasets/"))
        if is_ours and next(changes) == fatal:
            os.kill(os.getpid(), 9)
sys.addaudithook(audit)
serve(Settings.from_flags(), lambda url: print("serving at", url, flush=True))
"""


def start(script, arguments, tmp_path, **settings):
    (log := tmp_path / "log").touch()
    started = ["-c", script, *map(str, arguments)], environment(**settings), tmp_path
    return WarmProcess(*started, str(log), str(log))


def is_there(client, name):
    """Whether the columns show. If they do, they must be whole."""
    known = {each["name"]: each for each in client.datasets()}
    if "z" not in known.get(name, {}).get("columns", ()):
        return False
    for split, (images, _) in SPLITS.items():
        ((z, about),) = client.loader(name, split=split, columns=["z", "about"], shuffle=False)
        assert z.tolist() == [[n, 2 * n] for n in range(len(images))]
        assert about == [f"row {n}" for n in range(len(images))]
    return True


def doubled(batch):
    return {"z": np.outer(batch.indices, [1.0, 2.0]), "about": [f"row {n}" for n in batch.indices]}


@pytest.mark.parametrize("what", ["create", "add_columns"])
def test_a_writer_that_is_killed_around_any_request(tmp_path, what):
    with ServiceProcess(home := tmp_path / "home") as service:
        client, shown = batchwell.Client(service.url), []
        for fatal in range(100):
            if what == "add_columns":
                put(home, f"data{fatal}", SPLITS)
            arguments = [name := f"data{fatal}", what]
            if not start(WRITER, [*arguments, fatal, 0, 1], tmp_path, url=service.url).wait(60):
                break
            shown.append(is_there(client, name))
            ranks = range(1 if what == "create" else 1 + fatal % 3)
            again = [[*arguments, -1, rank, len(ranks)] for rank in ranks]
            writers = [start(WRITER, each, tmp_path, url=service.url) for each in again]
            assert {each.wait(60) for each in writers} == {0}, (tmp_path / "log").read_text()
            assert is_there(client, name)
        assert shown == [False] * (len(shown) - 2) + [True] * 2 and len(shown) > 12
        assert "Traceback" not in service.log


@pytest.mark.parametrize("fatal", [1, 4, 6])
def test_one_rank_is_killed_and_comes_back_while_the_others_wait(
    service, client, home, name, tmp_path, fatal
):
    put(home, name, SPLITS)
    running = client.loader(name, batch_size=2, seed=0, advance=False)
    expected = digests(running)
    ranks = [
        start(WRITER, [name, "add", fatal if rank == 1 else -1, rank, 3], tmp_path, url=service.url)
        for rank in range(3)
    ]
    assert ranks[1].wait(60) == -9
    assert (is_there(client, name), digests(running)) == (False, expected)
    ranks[1] = start(WRITER, [name, "add", -1, 1, 3], tmp_path, url=service.url)
    assert [each.wait(60) for each in ranks] == [0] * 3, (tmp_path / "log").read_text()
    assert (is_there(client, name), digests(running)) == (True, expected)


def test_a_service_that_is_killed_at_any_change_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("batchwell._writing.upload._PART_ROWS", 12)
    monkeypatch.setattr("batchwell._http.backoff._LONGEST_PAUSE", 0.1)
    with ServiceProcess(home := tmp_path / "home") as service, ThreadPoolExecutor(1) as thread:
        client, port = batchwell.Client(service.url, retry_for=60), service.port
        service.kill()
        put(home, "data", SPLITS)
        # One write goes on through them all. Each service gets a little further than the last.
        writing, kills = thread.submit(client.add_columns, "data", doubled, batch_size=4), 0
        try:
            while not writing.done():
                dying = start(SERVICE, [STEP * kills], tmp_path, home=home, port=port)
                wait_until(lambda process=dying: process.poll() is not None or writing.done())
                kills += dying.poll() == -9
            assert (bool(writing.result()), is_there(client, "data"), kills > 6) == (True,) * 3
        finally:
            dying.kill()
        assert len(list(home.glob("datasets/data/version-*"))) == 2


def test_one_interrupt_ends_a_write_whose_service_is_gone(tmp_path, request):
    def rows():
        yield from [{"z": np.zeros(1 << 20)}] * 2
        service.kill()
        Timer(0.5, signal.pthread_kill, (main_thread().ident, signal.SIGUSR1)).start()
        yield from [{"z": np.zeros(1 << 20)}] * 3

    # A job in the background ignores SIGINT.
    request.addfinalizer(partial(signal.signal, signal.SIGUSR1, signal.SIG_DFL))
    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with ServiceProcess(tmp_path) as service, pytest.raises(KeyboardInterrupt):
        began = time.monotonic()
        batchwell.Client(service.url, retry_for=120).create("rows", rows())
    assert time.monotonic() - began < 120, "it sat out its retries"
