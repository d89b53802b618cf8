"""Networks and replicas that fail, and trainers that walk away."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from itertools import islice

import psutil
import pytest
import torch

import batchwell
from batchwell_service import embedded
from tests.support.data import digests, put, random_split
from tests.support.network.proxy import Relay, answer, cut, stall
from tests.support.processes import ServiceProcess, environment, run_python, wait_until

pytestmark = pytest.mark.slow

# Frames of 1.2 MB and of 62 kB.
LONG = {"recipe": "realnvp", "limit": 2000, "batch_size": 100, "wire": "values"}
SHORT = {"recipe": "crown-ibp", "limit": 400, "batch_size": 20}


@pytest.mark.parametrize("options", [LONG, SHORT])
@pytest.mark.parametrize("fault", [cut, stall])
def test_a_broken_stream_goes_on_at_the_next_whole_batch(service, client, caplog, fault, options):
    expected = digests(client.loader("shapes", **options))
    with Relay(service) as relay, batchwell.Client(relay.url, timeout=0.5) as faulty:
        loader = faulty.loader("shapes", **options)
        frame = 1_231_000 if options is LONG else 62_000
        relay.faults += [(after, fault) for after in (0, 50, frame // 2, 5 * frame // 2, 3 * frame)]
        assert digests(loader) == expected
        assert not relay.faults
    assert f"{relay.url} failed" in caplog.text


@pytest.mark.parametrize("fault", [cut, stall])
def test_a_datasets_fetch_is_repeated_whole_after_a_fault(service, client, fault):
    positions = list(range(0, 600, 3))

    def fetched(dataset):
        torch.manual_seed(0)
        return torch.stack([image for image, _ in dataset.__getitems__(positions)])

    expected = fetched(client.dataset("shapes", recipe="realnvp"))
    with Relay(service) as relay, batchwell.Client(relay.url, timeout=0.5) as faulty:
        dataset = faulty.dataset("shapes", recipe="realnvp")
        for after in (0, 50, 300_000):
            relay.faults.append((after, fault))
            assert torch.equal(fetched(dataset), expected)
            assert not relay.faults


def test_a_dataset_outlives_the_connection_that_it_kept(home, caplog):
    with ServiceProcess(home) as service, batchwell.Client(service.url, retry_for=0) as client:
        dataset = client.dataset("tiny")
        before, _ = dataset[3]
        service.kill()
        service.start().wait()
        assert torch.equal(dataset[3][0], before)
    assert not caplog.text


def train(loader):
    torch.manual_seed(0)
    model = torch.nn.Linear(3072, 10)
    optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)
    for _ in range(2):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images.flatten(1)), labels).backward()
            optimizer.step()
    return model.weight


def test_killed_replicas_do_not_change_the_weights(client, home):
    restarts = []

    def kill(relay):
        relay.service.kill()
        if not faults:  # both are now down
            restarts.append(threading.Timer(2, relay.service.start))
            restarts[0].start()

    with (
        ServiceProcess(home) as first,
        ServiceProcess(home) as second,
        Relay(first) as one,
        Relay(second) as other,
    ):
        loader = batchwell.Client([one.url, other.url], retry_for=120).loader("shapes", **LONG)
        one.faults = other.faults = faults = [(5_500_000, kill), (3_000_000, kill)]
        assert torch.equal(train(loader), train(client.loader("shapes", **LONG)))
        assert len(restarts) == 1


def test_a_replica_with_other_data_is_never_used(service, client, tmp_path):
    put(tmp_path, "tiny", {"train": random_split(23, seed=9)})
    expected = client.loader("tiny", batch_size=5)
    with embedded(tmp_path) as stranger, Relay(service) as relay:
        loader = batchwell.Client([relay.url, stranger], retry_for=10).loader("tiny", batch_size=5)
        for _ in range(3):
            relay.faults += [(3000, cut)] * 3
            assert digests(loader) == digests(expected)
        with pytest.raises(batchwell.FingerprintMismatch):
            batchwell.Client(stranger, retry_for=0).loader("tiny", fingerprint=loader.fingerprint)
    with pytest.raises(batchwell.Unreachable):
        batchwell.Client(stranger, retry_for=0).datasets()


def test_giving_up_names_the_urls_and_the_next_pass_continues(service, client):
    with Relay(service) as one, Relay(service) as other:
        loader = batchwell.Client([one.url, other.url], retry_for=0.3).loader("shapes", **SHORT)
        one.faults = other.faults = faults = [(200_000, cut)] + [(0, cut)] * 1000
        seen = []
        with pytest.raises(batchwell.Unreachable, match=f"{one.url}, {other.url}.*Disconnected"):
            seen.extend(digests([batch])[0] for batch in loader)
        assert (len(seen), len(faults) > 970) == (3, True)  # it backed off
        faults.clear()
        assert seen + digests(loader) == digests(client.loader("shapes", **SHORT))


@pytest.mark.parametrize("prefetch", [0, 4])
def test_ctrl_c_ends_a_wait_and_loses_nothing(service, client, prefetch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    with Relay(service) as relay:
        # Were the signal not to end the wait, the hour would.
        loader = batchwell.Client(relay.url, timeout=3600).loader(
            "shapes", **LONG, prefetch=prefetch
        )
        relay.faults.append((3_000_000, stall))
        batches = iter(loader)
        seen = digests(islice(batches, 2))
        threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            next(batches)
        wait_until(lambda: "batchwell-prefetch" not in [t.name for t in threading.enumerate()], 10)
        assert seen + digests(loader) == digests(client.loader("shapes", **LONG))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_forked_child_and_its_parent_both_finish_a_pass(client, tmp_path, prefetch):
    options = {**LONG, "framework": "numpy", "prefetch": prefetch}
    expected = digests(client.loader("shapes", **options))
    batches = iter(client.loader("shapes", **options))
    next(batches)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            (tmp_path / "seen").write_bytes(pickle.dumps((digests(batches), client.stats("tiny"))))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert digests(batches) == expected[1:]
    assert pickle.loads((tmp_path / "seen").read_bytes()) == (expected[1:], client.stats("tiny"))


def test_nothing_grows_over_200_epochs_and_1000_abandoned_iterators(client):
    loader = client.loader("shapes", recipe="crown-ibp", limit=256, batch_size=32)

    def use(epochs, abandoned):
        for epoch in range(epochs):
            loader.set_epoch(epoch)
            assert sum(len(labels) for _, labels in loader) == 256
        for _ in range(abandoned):
            next(iter(loader))
        # A pass that has read all may leave a spare connection. This one takes it, and closes it.
        next(iter(client.loader("shapes", batch_size=32)))
        this = psutil.Process()
        return threading.active_count(), this.num_fds(), this.memory_info().rss

    gc.collect()
    threads, descriptors, memory = use(20, 100)
    after = use(200, 1000)
    assert after[0] <= threads
    assert after[1] <= descriptors
    assert after[2] < memory + (16 << 20)


def test_an_embedded_service_ends_with_a_killed_parent_and_says_why_it_cannot_start(tmp_path):
    script = """
import os, sys, psutil, batchwell_service
with batchwell_service.embedded(sys.argv[1]):
    print(psutil.Process().children()[0].pid, flush=True)
    os._exit(0)
"""
    pid = int(run_python("-c", script, tmp_path))
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")
    with pytest.raises(batchwell.BatchwellError, match="device='tpu'"), embedded(tmp_path, "tpu"):
        pass


def test_a_replica_that_hangs_is_not_tried_on_every_pass(service):
    with Relay(service, [(0, stall)] * 99) as hung:
        loader = batchwell.Client([service.url, hung.url], timeout=1).loader("tiny")
        assert sum(len(labels) for _ in range(20) for _, labels in loader) == 20 * 23
        assert len(hung.faults) >= 98


@pytest.mark.parametrize(
    "walk_away",
    [
        "batches = iter(loader); next(batches)",
        "batches = iter(loader); next(batches); time.sleep(0.5)",
        "threading.Thread(target=lambda: sum(1 for _ in loader), daemon=True).start()",
    ],
)
def test_a_script_that_ends_in_mid_pass_exits_quietly_with_its_own_status(service, walk_away):
    script = f"""
import atexit, sys, threading, time
atexit.register(time.sleep, 0.3)  # as a logger that flushes would
import batchwell
loader = batchwell.Client().loader("shapes", recipe="realnvp", batch_size=16, prefetch=500)
{walk_away}
time.sleep(0.01)
sys.exit(7)
"""
    command, variables = [sys.executable, "-c", script], environment(url=service.url)
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (7, "")


def test_a_pass_that_outlives_an_embedded_service_reports_no_fault(tmp_path, caplog):
    with embedded(tmp_path) as url:
        loader = batchwell.Client(url, retry_for=0.2).loader("shapes", recipe="realnvp", prefetch=1)
        next(batches := iter(loader))
    with pytest.raises(batchwell.Unreachable):
        list(batches)
    assert not caplog.text


def test_a_periodic_signal_does_not_put_off_the_timeout(service, client):
    expected, done = digests(client.loader("shapes", **LONG)), threading.Event()

    def tick(thread):
        for _ in range(3000):
            if done.wait(0.02):
                return
            signal.pthread_kill(thread, signal.SIGUSR1)
        relay.closing.set()

    signal.signal(signal.SIGUSR1, lambda *_: None)
    with Relay(service) as relay:
        loader = batchwell.Client(relay.url, timeout=0.5).loader("shapes", **LONG, prefetch=0)
        relay.faults.append((3_000_000, stall))
        threading.Thread(target=tick, args=[threading.get_ident()], daemon=True).start()
        try:
            assert (digests(loader), relay.closing.is_set()) == (expected, False)
        finally:
            done.set()


@pytest.mark.parametrize("status", [404, 403, 200])
def test_a_proxys_own_page_is_a_passing_fault(service, client, status):
    loader = client.loader("shapes", **SHORT)
    images = next(iter(loader)).images
    with Relay(service, [(0, answer(status))]) as relay:
        relayed = batchwell.Client(relay.url, retry_for=10).loader("shapes", **SHORT)
        for ask, expected in (
            (lambda: digests(relayed), digests(client.loader("shapes", **SHORT))),
            (lambda: relayed.grid(images), loader.grid(images)),
            (lambda: relayed.dataset.targets, loader.dataset.targets),
        ):
            relay.faults += [(0, answer(status))] * 2
            assert (ask(), relay.faults) == (expected, [])


def test_a_picture_that_a_proxy_cuts_is_asked_for_again(service, client):
    images = next(iter(loader := client.loader("tiny"))).images
    whole = loader.grid(images)
    half = answer(200, whole.png[:-9], "Batchwell-Clipped: 0\r\nBatchwell-Nan: 0\r\n")
    with Relay(service) as relay:
        relayed = batchwell.Client(relay.url, retry_for=10).loader("tiny")
        relay.faults += [(0, half)] * 2
        assert (relayed.grid(images), relay.faults) == (whole, [])
