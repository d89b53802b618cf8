"""What the routes share."""

import asyncio
import errno
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

from fastapi import Request

from batchwell._core.arrays import Bytes
from batchwell._core.protocol.selection import Selection
from batchwell._core.recipe import Recipe, check_ops_length
from batchwell._core.schema import IMAGE
from batchwell.errors import Busy, InvalidInput
from batchwell_service.api.admission.access import Access
from batchwell_service.api.admission.budget import Budget, Lease
from batchwell_service.api.admission.checks import Checks
from batchwell_service.api.admission.limits import check_batch
from batchwell_service.api.admission.uploads import read_body
from batchwell_service.api.admission.work import Work
from batchwell_service.api.commits import Commits
from batchwell_service.api.metrics import Metrics
from batchwell_service.api.query import Options, given_by_view
from batchwell_service.api.trainers import Caller, TrainerTable
from batchwell_service.decoders.kept import decoder_fault
from batchwell_service.engine.backends.backend import Backend
from batchwell_service.engine.backends.cpu import CpuBackend
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.job import Job
from batchwell_service.engine.ops.scratch import buffers
from batchwell_service.engine.presets import resolve
from batchwell_service.engine.scheduler import Scheduler
from batchwell_service.engine.select.lists import Lists, read_lists
from batchwell_service.engine.select.members import source_split
from batchwell_service.engine.served_columns import first_image
from batchwell_service.settings import Settings
from batchwell_service.store.pins import Needs
from batchwell_service.store.version import StoredVersion
from batchwell_service.system.full_disk import refusing_when_full
from batchwell_service.writing.drafts import Drafts

Result = TypeVar("Result")

log = logging.getLogger("batchwell")

_POLL_SECONDS = 0.1


class Admitted(NamedTuple):
    """What the gate gives a request that it lets in."""

    caller: Caller
    lease: Lease
    work: Work


def admitted(request: Request) -> Admitted:
    return cast(Admitted, request.scope["batchwell"])


class Service:
    """The library, the engine, the budget and the worker threads of one process."""

    def __init__(self, settings: Settings, warm: bool = True) -> None:
        self.settings, self.access = settings, Access(settings)
        self.library = settings.library()
        cache = ByteCache(settings.cache_bytes)
        backend: Backend = CpuBackend()
        if warm:
            from batchwell_service.engine.devices import choose_backend

            backend = choose_backend(settings.device, cache, settings.gpu_cache_bytes)
        self.engine = Engine(backend, cache, settings.max_side, settings.threads)
        if fault := decoder_fault():
            log.warning("kept files will be refused, since %s", fault)
        self.budget = Budget(settings.max_in_flight_bytes, settings.budget_wait)
        self.metrics = Metrics(self.engine, self.budget)
        buffers.spare_bytes = lambda: self.budget.max_bytes - self.budget.used_bytes
        self.scheduler, self.jobs = Scheduler(settings.threads), TrainerTable()
        self._checks, self.drafts = Checks(), Drafts(self.library.store)
        self.commits = Commits(self.library.store, self.drafts, self.scheduler, self.budget)

    @staticmethod
    def of(request: Request) -> "Service":
        service: Service = request.app.state.service
        return service

    async def check(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Run what is brief, or may end in a refusal. `Work` runs the rest."""
        return await self._checks.run(work, *arguments)

    async def with_store(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Run what changes the store. It waits for locks and the disk, and so takes no turns."""
        try:
            with refusing_when_full():
                return await asyncio.to_thread(work, *arguments)
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES):
                raise
            raise InvalidInput("this service's store is read-only: write to another") from None

    def render(
        self, request: Request, job: Job, steps: Sequence[int], framed: bool = False
    ) -> asyncio.Future[list[Bytes]]:
        self.metrics.samples.labels(job.dataset.name).inc(sum(map(job.sampler.count, steps)))
        return admitted(request).work.start(self.engine.render, job, steps, framed)

    def note_sending(self, request: Request, job: Job, steps: Sequence[int]) -> None:
        if self.access.token_file:  # a stream must not outlast its token
            self.access.admit(request.scope, request.headers)
        samples = sum(map(job.sampler.count, steps))
        self.jobs.note_samples(admitted(request).caller, job.dataset.name, samples)

    async def narrow(self, job: Job, steps: range) -> None:
        """Have a job count only the scratch memory that these steps need, if sizes differ."""
        if any(p.kind.kind in ("image", "mask") and not p.kind.shape for p in job.producers):
            for view in job.views:
                await self.check(view.narrow, steps)

    async def dataset(self, name: str, given: Mapping[str, str]) -> StoredVersion:
        return await self._with_dataset(name, given, lambda dataset: dataset)

    async def _with_dataset(
        self, name: str, given: Mapping[str, str], work: Callable[[StoredVersion], Result]
    ) -> Result:
        """Open a dataset and work on it, after a short wait if it is being prepared."""
        options = Options.pick(given)
        if options.hashes and not options.fingerprint:
            raise InvalidInput("hashes add to a fingerprint: give the same plan's fingerprint too")
        needs = _needs(given, options) if options.fingerprint else Needs()

        def in_one_trip() -> Result:
            return work(self.library.get(name, options.fingerprint, needs))

        for _ in range(int(self.settings.prepare_wait / _POLL_SECONDS)):
            with suppress(Busy):
                return await self.check(in_one_trip)
            await asyncio.sleep(_POLL_SECONDS)
        return await self.check(in_one_trip)

    async def lists(self, request: Request, given: dict[str, str]) -> Lists:
        """Return the lists that a POST brings, and add their hashes to its parameters."""
        if request.method != "POST":
            return {}
        body = await read_body(request, admitted(request).lease, self.settings)
        lists = await self.check(read_lists, body, self.engine.cache)
        for name, each in lists.items():
            given.setdefault(f"{name}_hash", each.hash)
        return lists

    async def job(self, request: Request, name: str, given: dict[str, str]) -> Job:
        check_ops_length(given.get("ops", ""))  # before any wait for the dataset or a thread
        lists = await self.lists(request, given)
        first, *later = given_by_view(given)
        selection, options = Selection.pick(given), Options.pick(first)
        asked = (
            options.wire,
            lists,
            options.axes,
            options.class_count,
            options.columns,
            options.mapped or (),
        )

        def resolved(dataset: StoredVersion, view: Mapping[str, str]) -> Recipe:
            image = first_image(dataset, split := source_split(dataset, selection), options.columns)
            masks = bool(split.of_kind(options.columns, "mask"))
            return recipe_for(dataset, view, bool(selection.resolved().augment), image, masks)

        def build(dataset: StoredVersion) -> Job:
            job = self.engine.job(dataset, resolved(dataset, first), selection, *asked)
            check_batch(job, self.settings)
            return job

        def add_view(view: Mapping[str, str]) -> None:
            job.add_view(resolved(job.dataset, view), Options.pick(view).wire)

        job = await self._with_dataset(name, given, build)
        for view in later:  # one at a time, since a check takes no turns
            await self.check(add_view, view)
        if later:
            await self.check(check_batch, job, self.settings)
        admitted(request).work.guard_with(job.check_unchanged)
        self.jobs.note_request(admitted(request).caller, job.dataset.name)
        return job


def _needs(given: Mapping[str, str], options: Options) -> Needs:
    split = Selection.pick({name: given.get(name) for name in ("split", "holdout")}).stored_split
    hashes = dict(each.split(":") for each in options.hashes or ())
    return Needs(
        split, options.columns if "columns" in given else (), hashes, _least_classes(given)
    )


def _least_classes(given: Mapping[str, str]) -> int:
    """Return how many classes a request counts on, as one does that was planned on newer names."""
    classes = Selection.pick({"classes": given["classes"]}).classes if "classes" in given else ()
    ids = [each for each in classes or () if isinstance(each, int)]
    if ids and len(ids) == len(classes or ()):
        return 1 + max(ids)
    return int(given.get("class_count", "0") != "0")


def recipe_for(
    dataset: StoredVersion,
    given: Mapping[str, str],
    augment: bool = False,
    image: str | None = IMAGE,
    with_masks: bool = False,
) -> Recipe:
    return resolve(
        Options.pick(given).recipe, Recipe.among(given), dataset, augment, image, with_masks
    )
