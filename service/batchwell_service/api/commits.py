"""Assembles whole drafts in the background, since that may take longer than a request."""

import asyncio
import math
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from batchwell._core.protocol.writes import Commit
from batchwell.errors import Busy
from batchwell_service.api.admission.budget import Budget, Lease
from batchwell_service.api.trainers import Caller
from batchwell_service.engine.scheduler import Scheduler
from batchwell_service.store.store import Store
from batchwell_service.system.full_disk import refusing_when_full
from batchwell_service.writing.assembly import assemble
from batchwell_service.writing.checks import DECODING_BYTES
from batchwell_service.writing.draft import Draft
from batchwell_service.writing.drafts import Drafts

_WAIT_SECONDS = 5  # well inside a client's timeout
_WORKING_BYTES = 32 << 20


@dataclass
class _Assembly:
    """One that is under way, or whose end nobody has asked for yet."""

    task: "asyncio.Future[None] | None" = None
    ended_at: float = math.inf
    progress: tuple[int, int | None] = (0, None)


class Commits:
    """It takes turns with the trainers for the cores, and its memory from the same budget."""

    def __init__(self, store: Store, drafts: Drafts, scheduler: Scheduler, budget: Budget) -> None:
        self._store, self._drafts, self._scheduler, self._budget = store, drafts, scheduler, budget
        self._assemblies: dict[Path, _Assembly] = {}

    async def wait_for(self, name: str, commit: Commit, draft: Draft, caller: Caller) -> None:
        """Return once the draft is a version. Raise `Busy` if that takes long, or its failure."""
        assembly = self._assemblies.get(draft.folder)
        if not assembly or time.monotonic() - assembly.ended_at > _WAIT_SECONDS:
            assembly = self._assemblies[draft.folder] = _Assembly()
            assembly.task = asyncio.ensure_future(self._run(name, commit, draft, caller, assembly))
        assert assembly.task
        await asyncio.wait([assembly.task], timeout=_WAIT_SECONDS)
        if not assembly.task.done():
            raise Busy(f"{name}'s rows are being stored: ask again", assembly.progress)
        self._assemblies.pop(draft.folder, None)
        assembly.task.result()

    async def _run(
        self, name: str, commit: Commit, draft: Draft, caller: Caller, assembly: _Assembly
    ) -> None:
        lease, ticket = Lease(self._budget), self._scheduler.ticket((caller.user, caller.job))
        try:
            nbytes = min(
                _WORKING_BYTES + DECODING_BYTES * draft.most_pixels, self._budget.max_picture_bytes
            )
            await lease.reserve(nbytes, for_pictures=True)
            await asyncio.wrap_future(
                ticket.submit(partial(self._assemble, name, commit, draft, assembly))
            )
            self._assemblies.pop(draft.folder, None)
        finally:
            lease.close()
            assembly.ended_at = time.monotonic()

    def _assemble(self, name: str, commit: Commit, draft: Draft, assembly: _Assembly) -> None:
        def report(done: int, total: int | None) -> None:
            assembly.progress = done, total

        with refusing_when_full(), self._drafts.assembling(draft.folder):
            if self._drafts.progress(name, commit.call)[0]:  # or another process has finished it
                assemble(self._store, name, commit, draft, report)
                self._drafts.finish(name, commit.call)
