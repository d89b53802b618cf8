"""No request's work runs on without giving others a turn, or after its client has gone."""

import asyncio
import signal
import threading
import time
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
import safetensors.numpy

from batchwell.errors import TooLarge
from batchwell_service.api.admission.work import Work
from batchwell_service.engine.ops.pipeline import Pipeline
from batchwell_service.engine.ops.shapes import Shapes
from batchwell_service.engine.replay import describe_draws
from batchwell_service.engine.scheduler import Abandoned, Scheduler, take_turns
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.data import dataset_of, make_job, random_split
from tests.support.files.photographs import photograph
from tests.support.network.careless import metrics, send_and_wait
from tests.support.processes import ServiceProcess, wait_until

MINUTES_OF_BLUR = "batch?batch_size=64&ops=Resize(2048),GaussianBlur(4095,2000),CenterCrop(8)"
AN_EPOCH_A_ROW = "batch?endless=true&limit=1&batch_size=280000&size=1"


def count_turns(monkeypatch, work):
    """Run work in a task whose every turn is over at once, and return how often it offered one."""
    monkeypatch.setattr("batchwell_service.engine.scheduler._TURN_SECONDS", 0)
    ticket, turns = Scheduler(1).ticket("job"), []
    ticket.guard = lambda: turns.append(True)
    ticket.submit(work).result(60)
    return len(turns)


LONG_KERNELS = [
    ((2000, 2000), "GaussianBlur(63, 1000)"),
    ((6000, 6000), "PillowBlur(2)"),
    ((3000, 3000), "ColorJitter(hue=(0.2, 0.2))"),
    ((1500, 1500), 'RandomRotation((30, 30), "bicubic")'),
    ((4000, 4000), "RandomRotation((30, 30))"),
    ((4000, 4000), "RandomAffine((30, 30), scale=(0.01, 0.01))"),  # too far for fixed point
    ((6000, 6000), 'Resize((32, 6000), "lanczos")'),
    ((6000, 6000), 'Resize((6000, 32), "lanczos")'),
]


@pytest.mark.parametrize(("sides", "operation"), LONG_KERNELS)
def test_a_kernel_takes_turns_within_one_image(engine, monkeypatch, sides, operation):
    def turns(sides):
        pipeline, image = Pipeline(operation), np.zeros((3, *sides), np.uint8)
        return count_turns(monkeypatch, lambda: pipeline.apply_to_one(image))

    assert turns(sides) >= turns((32, 32)) + 2


def test_a_kernel_that_takes_turns_gives_the_same_levels(engine, monkeypatch):
    """A half turn is two flips, and a box filter doubles each column."""
    images, labels = random_split(1, (3, 1500, 1500))
    ops = 'RandomRotation((180, 180), "bilinear"), Resize((1500, 3000), "box"), CenterCrop(1000)'
    job = make_job(engine, dataset_of(images, labels), "raw", ops=ops)
    made = []
    count_turns(monkeypatch, lambda: made.extend(engine.render(job, [0])))
    expected = images[..., ::-1, ::-1].repeat(2, 3)[..., 250:1250, 1000:2000]
    assert np.array_equal(safetensors.numpy.load(made[0].tobytes())["images"], expected)


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({"endless": True, "limit": 1, "batch_size": 300}, 300),
        ({"pad_last": True, "limit": 1, "batch_size": 20_000}, 9),
        ({"weights": "balanced", "epoch_size": 20_000, "batch_size": 20_000}, 9),
    ],
)
def test_choosing_a_huge_batch_takes_turns(engine, monkeypatch, options, least):
    job = make_job(engine, dataset_of(*random_split(5)), **options)
    assert count_turns(monkeypatch, lambda: job.sampler.indices(0)) >= least


def test_drawing_takes_turns(engine, monkeypatch):
    job = make_job(engine, dataset_of(*random_split(5)), ops="RandAugment(16)")
    (run,) = job.sampler.each_run(0)
    assert count_turns(monkeypatch, lambda: job.draw(run)) > 16


def test_describing_draws_takes_turns_even_where_nothing_is_done(engine, monkeypatch):
    job = make_job(engine, dataset_of(*random_split(50)))
    assert count_turns(monkeypatch, lambda: describe_draws(job, 0)) >= 50


def test_sizing_an_endless_stream_does_not_go_through_its_epochs(engine, folder, monkeypatch):
    """That is a check, which takes no turns."""
    for side in (20, 30):
        photograph(side, 20).save(folder / f"{side}.png")
    import_dataset(store := Store(folder.with_name("home")), "mixed", folder)
    job = make_job(engine, store.open("mixed"), ops="CenterCrop(1)", endless=True, batch_size=999)
    monkeypatch.delattr(type(job.sampler), "indices")
    before = job.scratch_bytes()
    job.views[0].narrow(range(16))
    assert job.scratch_bytes() == before > 3 * 30 * 20


def test_work_stops_if_the_server_cancels_its_request():
    def work():
        while not done.wait(0.001):
            take_turns()

    async def request():
        result = (under_way := Work(Scheduler(1).ticket("job"), None)).start(work)
        under_way.close()
        await asyncio.wait_for(result, 10)

    done = threading.Event()
    try:
        with pytest.raises(Abandoned):
            asyncio.run(request())
    finally:
        done.set()


def test_a_list_that_makes_too_many_shapes_to_check_is_refused():
    heights, widths = np.divmod(np.arange(20_000), 100)
    stored = Shapes(np.stack((np.full(20_000, 3), 1000 * heights // 50 + 99, 40 * widths + 99), 1))
    choices = "".join(f"RandomApply([Pad(({2**n}, 0, 0, 0))])," for n in range(5))
    with pytest.raises(TooLarge, match="too many to check"):
        Pipeline(choices + "RandomInvert()," * 50 + "CenterCrop(8)").trace(stored)
    assert len(Pipeline("RandomInvert()," * 63 + "CenterCrop(8)").trace(stored).outputs) == 1


def test_a_ragged_batch_is_refused_before_it_is_drawn(http):
    query = "recipe=raw&wire=ragged&pad_last=true&limit=1&batch_size=2000000"
    refused = http.get(f"/datasets/tiny/plan?{query}", timeout=10)
    assert (refused.status_code, "with wire=ragged" in refused.text) == (413, True)


def test_a_job_whose_work_never_pauses_leaves_a_slot_to_another():
    scheduler, done = Scheduler(2), threading.Event()
    try:
        for _ in range(6):  # each newcomer has a better claim than those that run
            scheduler.ticket("hog").submit(done.wait)
            time.sleep(0.01)
        assert scheduler.ticket("small").submit(lambda: 7).result(10) == 7
    finally:
        done.set()


def test_a_job_whose_checks_are_long_leaves_threads_to_another():
    from batchwell_service.api.admission.checks import Checks, asking_job

    async def ask(job, work):
        asking_job.set(job)
        return await checks.run(work)

    async def crowd():
        hogs = asyncio.gather(*(ask("hog", done.wait) for _ in range(40)))
        await asyncio.sleep(0)
        try:
            return await asyncio.wait_for(ask("small", lambda: 7), 10)
        finally:
            done.set()
            await hogs

    checks, done = Checks(), threading.Event()
    assert asyncio.run(crowd()) == 7


@pytest.mark.slow
@pytest.mark.parametrize("query", [MINUTES_OF_BLUR, AN_EPOCH_A_ROW], ids=["blur", "endless"])
def test_endless_work_stalls_nobody_and_ends_with_its_client_or_the_service(home, query):
    def start_four():
        before = metrics(service).get("samples_total shapes", 0)
        for _ in range(4):
            text = f"GET /datasets/shapes/{query} HTTP/1.1\r\nHost: localhost\r\n\r\n"
            stack.enter_context(send_and_wait(service, text))
            rows = int(httpx.URL(query).params["batch_size"])
            before += rows
            wait_until(lambda: metrics(service).get("samples_total shapes") == before)  # noqa: B023
            time.sleep(0.1)

    limits = {"threads": 2, "drain_timeout": 0, "max_in_flight_bytes": 16 << 30}
    with ServiceProcess(home, **limits) as service:
        with ExitStack() as stack:
            start_four()
            other = {"Batchwell-Job": "other"}
            assert httpx.get(
                f"{service.url}/datasets/tiny/batch", headers=other, timeout=20
            ).is_success
        wait_until(lambda: metrics(service)["in_flight_bytes"] == 0, 20)
        assert metrics(service)["requests_total /datasets/{name}/batch 499"] == 4
        with ExitStack() as stack:
            start_four()
            service.process.send_signal(signal.SIGTERM)
            assert service.process.wait(20) == 0
        assert "Traceback" not in service.log
