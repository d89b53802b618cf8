"""Threads for checks and look-ups, so that a refusal never waits for the making of batches."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakValueDictionary

Result = TypeVar("Result")

_THREADS = 16

asking_job: ContextVar[Hashable] = ContextVar("asking_job")  # the gate sets it for each request


class Checks:
    """A check takes no turns, and a large one takes seconds. So a job gets half of the threads."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "check")
        self._shares: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        async with self._shares.setdefault(asking_job.get(), asyncio.Semaphore(_THREADS // 2)):
            return await asyncio.wrap_future(self._threads.submit(work, *arguments))
