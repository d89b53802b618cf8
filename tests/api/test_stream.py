"""A stream reserves and releases what each step's frame really takes."""

import asyncio
from itertools import accumulate
from types import SimpleNamespace

import numpy as np
import pytest

from batchwell_service.api.admission.budget import Budget, Lease
from batchwell_service.api.stream import FrameSource, Stream

KIB, SCRATCH = 1 << 10, 1000
SIZES = [each * KIB for each in (3, 900, 70, 5000, 1, 2500, 2500, 130, 7, 4000, 640, 2)]
STEPS = range(5, 5 + len(SIZES))
FRAMES = {
    step: np.random.default_rng(step).integers(0, 256, size, np.uint8)
    for step, size in zip(STEPS, SIZES, strict=True)
}


async def run_stream(budget, on_body):
    """Return the body, and the groups of steps that were made."""
    groups, body = [], bytearray()

    def render(steps):
        groups.append(steps)
        assert budget.used_bytes >= sum(len(FRAMES[step]) + SCRATCH for step in steps)
        return asyncio.ensure_future(asyncio.sleep(0, [FRAMES[step] for step in steps]))

    async def send(message):
        body.extend(message.get("body", b""))
        await on_body(len(body), groups)

    source = FrameSource(list(accumulate(SIZES)), SCRATCH.__mul__, render, lambda steps: None)
    work = SimpleNamespace(abandoned=False, abandon=lambda: None)
    stream = await Stream(STEPS, source, Lease(budget), work, {}).begin()
    await stream({}, None, send)
    assert body == b"".join(FRAMES.values())
    return groups


@pytest.mark.parametrize("mebibytes", [6, 20, 1000], ids=["copied", "mixed", "whole"])
def test_the_budget_follows_frames_of_unequal_sizes(mebibytes):
    budget, ends = Budget(mebibytes << 20, 1), [0, *accumulate(SIZES)]

    async def compare(sent, groups):
        for _ in range(5):  # until what was begun has been made
            await asyncio.sleep(0)
        # The lease covers whole frames, from one that is not past those sent to the last made.
        first_held = ends[groups[-1].stop - STEPS.start] - budget.used_bytes
        assert first_held in ends
        assert first_held <= sent
        assert not budget.pinned_bytes or first_held + budget.pinned_bytes in ends

    groups = asyncio.run(run_stream(budget, compare))
    assert [step for group in groups for step in group] == list(STEPS)
    assert (budget.used_bytes, budget.pinned_bytes) == (0, 0)
    if mebibytes == 1000:  # up to 4 MiB together, and a larger frame alone
        assert list(map(len, groups)) == [1, 2, 1, 2, 3, 1, 2]


def test_a_paused_reader_gives_back_exactly_the_frames_that_it_held():
    budget, held = Budget(12 << 20, 1), []

    async def pause_once(sent, groups):
        if sent > sum(SIZES[:5]) and not held:
            held.append(budget.used_bytes)
            await (other := Lease(budget)).reserve(budget.max_bytes)  # only if none is left held
            other.close()

    groups = asyncio.run(run_stream(budget, pause_once))
    assert held[0] >= SIZES[5]
    assert sum(map(len, groups)) > len(SIZES)
    assert budget.used_bytes == 0
