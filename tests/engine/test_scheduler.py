"""The order in which work runs. Events force each situation, so no test depends on a speed."""

import gc
import threading
import time
import weakref
from contextlib import contextmanager

import numpy as np
import pytest

from batchwell_service.engine.scheduler import Abandoned, Scheduler, in_parallel, take_turns
from tests.support.processes import wait_until


@contextmanager
def hogs(tickets, step=take_turns):
    """Keep a task of each ticket at work until the block ends."""
    begun, done = [], threading.Event()

    def work():
        begun.append(True)
        while not done.wait(0.001):
            step()

    results = [ticket.submit(work) for ticket in tickets]
    try:
        yield results, begun
    finally:
        done.set()


def test_long_work_takes_turns_and_a_newcomer_gets_one():
    scheduler = Scheduler(2)
    with hogs([scheduler.ticket(job) for job in range(6)]) as (results, begun):
        wait_until(lambda: len(begun) == 6)
        assert scheduler.ticket("small").submit(lambda: 7).result(60) == 7
        assert not any(each.done() for each in results)


def test_a_job_with_400_long_requests_does_not_take_every_thread():
    scheduler = Scheduler(2)
    with hogs([scheduler.ticket("many") for _ in range(400)]) as (_, begun):
        wait_until(lambda: len(begun) >= 20)
        time.sleep(0.2)
        assert scheduler.ticket("small").submit(lambda: len(begun)).result(60) == 20


def test_work_that_never_pauses_does_not_hold_up_a_newcomer():
    scheduler = Scheduler(1)
    with hogs([scheduler.ticket("hog")], step=lambda: None) as (_, begun):
        wait_until(lambda: begun)
        assert scheduler.ticket("small").submit(lambda: 7).result(60) == 7


def test_a_job_gains_nothing_from_many_requests():
    scheduler, seconds = Scheduler(1), {"many": 0, "one": 0}

    def work(job):
        while sum(seconds.values()) < 1:
            began = time.monotonic()
            time.sleep(0.002)
            seconds[job] += time.monotonic() - began
            take_turns()

    jobs = ["many"] * 9 + ["one"]
    for result in [scheduler.ticket(job).submit(lambda job=job: work(job)) for job in jobs]:
        result.result(60)
    assert seconds["one"] > 0.3  # a share for each request would give it 0.1


def test_one_requests_tasks_keep_their_order_and_the_limit_on_threads():
    ticket, go, order = Scheduler(1).ticket("job"), threading.Event(), []
    first = ticket.submit(go.wait)
    rest = [ticket.submit(lambda number=number: order.append(number)) for number in range(20)]
    time.sleep(0.05)
    assert not order
    go.set()
    for result in [first, *rest]:
        result.result(60)
    assert order == list(range(20))


def test_abandoned_work_stops_whether_it_runs_is_paused_or_has_not_begun():
    scheduler = Scheduler(1)
    ticket = scheduler.ticket("gone")
    with hogs([ticket] * 3 + [scheduler.ticket("stays")]) as (results, begun):
        wait_until(lambda: len(begun) >= 2)
        ticket.abandon()
        assert [type(each.exception(60)) for each in results[:3]] == [Abandoned] * 3
        assert not results[3].done()


@pytest.mark.parametrize("kind", [Abandoned, MemoryError])
def test_failed_work_frees_its_buffers_without_the_garbage_collector(kind):
    buffers = []

    def work():
        buffers.append(weakref.ref(buffer := np.empty(8)))
        try:
            buffer.reshape(3)
        except ValueError as error:
            raise kind("stopped") from error

    gc.disable()
    try:
        result = Scheduler(1).ticket("job").submit(work)
        assert type(result.exception(60)) is kind
        assert buffers[0]() is None
    finally:
        gc.enable()


def test_parts_run_side_by_side_each_once_and_a_helpers_error_is_raised():
    ticket, both, seen = Scheduler(2).ticket("job"), threading.Barrier(2), []

    def work(item):
        both.wait(60)
        seen.append(item)

    ticket.submit(lambda: in_parallel(work, range(10), 2)).result(60)
    assert sorted(seen) == list(range(10))

    def fail_in_the_helper():
        parent = threading.get_ident()
        in_parallel(lambda _: (both.wait(60), 1 / (threading.get_ident() == parent)), [1, 2], 2)

    with pytest.raises(ZeroDivisionError):
        ticket.submit(fail_in_the_helper).result(60)


def test_300_requests_with_helpers_all_finish_on_a_bounded_number_of_threads():
    scheduler, threads = Scheduler(2), set()

    def part(_):
        threads.add(threading.get_ident())
        time.sleep(0.003)

    tickets = [scheduler.ticket("job") for _ in range(300)]
    for result in [each.submit(lambda: in_parallel(part, range(4), 2)) for each in tickets]:
        result.result(120)
    assert len(threads) <= 30
