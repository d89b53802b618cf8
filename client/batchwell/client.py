"""The way in: a service's address, and what can be asked of it."""

from __future__ import annotations

import math
import os
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from batchwell._core.numbered.provenance import key_of_write
from batchwell._core.parameters import refuse_unknown
from batchwell._core.protocol.descriptions import MAX_JOB_CHARACTERS, DatasetInfo, JobInfo, Stats
from batchwell._core.protocol.lists import pack_lists
from batchwell._core.tensors import require_torch
from batchwell._datasets import new_dataset
from batchwell._frameworks.foreign_options import refuse_foreign, refuse_local_data
from batchwell._http.connection import ConnectionSettings, checked_url
from batchwell._http.fetcher import dataset_path
from batchwell._http.replicas import Endpoints, Replicas
from batchwell._http.response import read_tensors
from batchwell._planning.planner import Planner, get_json, has_views, selection_of
from batchwell._position.sharding import Sharding, rank_of_process
from batchwell._writing.add_columns import add_columns, loader_options
from batchwell._writing.create import create, open_sources
from batchwell._writing.upload import Writes
from batchwell.batch import Batch
from batchwell.dataset import Dataset
from batchwell.errors import InvalidInput
from batchwell.loader import Loader
from batchwell.options import DatasetOptions, LoaderOptions, MemberOptions, SampleOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from batchwell._core.processor import Processor

DEFAULT_URL = "http://127.0.0.1:8000"
_LEAST_PATIENCE = 60  # seconds, with other ranks that make no progress


class Client:
    """A batchwell service, at one URL or at a list of replicas.

    `url` defaults to $BATCHWELL_URL, where commas separate replicas, and `token` to
    $BATCHWELL_TOKEN. Faults are retried for `retry_for` seconds. A replica that is silent for
    `timeout` seconds counts as a fault. `verify` may name a file of trusted certificates.
    `job` is what `batchwell top` calls this program: by default its Slurm job, or else its host and
    process.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        token: str | None = None,
        retry_for: float = 300,
        *,
        timeout: float = 30,
        verify: bool | str | os.PathLike[str] = True,
        job: str | None = None,
    ) -> None:
        url = url or os.environ.get("BATCHWELL_URL") or DEFAULT_URL
        urls = map(checked_url, url.split(",") if isinstance(url, str) else url)
        token = token or os.environ.get("BATCHWELL_TOKEN")
        token = (token or os.environ.get("BATCHWELL_WRITE_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("the token must be printable ASCII")
        if not (retry_for >= 0 and 0 < timeout < math.inf):
            raise InvalidInput(f"retry_for={retry_for} and timeout={timeout} must be seconds")
        job = (str(job or "") or _default_job())[:MAX_JOB_CHARACTERS]
        settings = ConnectionSettings(
            token, timeout, verify if isinstance(verify, bool) else os.fspath(verify), job
        )
        self._replicas = Replicas(Endpoints(tuple(dict.fromkeys(urls)), settings, retry_for))

    def __repr__(self) -> str:
        return f"Client({list(self._replicas.endpoints.urls)})"

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections. A pass under way has its own, which ends with it."""
        self._replicas.close()

    def datasets(self) -> list[dict[str, Any]]:
        """Describe every dataset that the service holds or can fetch."""
        return [
            info.model_dump()
            for info in get_json(self._replicas, list[DatasetInfo], "/datasets", {})
        ]

    def describe(self, name: str) -> dict[str, Any]:
        """Describe one dataset: its splits, its columns, its classes and where it is from."""
        path = dataset_path(name, "").removesuffix("/")
        return get_json(self._replicas, DatasetInfo, path, {}).model_dump()

    def jobs(self) -> list[dict[str, Any]]:
        """Describe the jobs that the service has lately served. With several URLs, the first."""
        return [job.model_dump() for job in get_json(self._replicas, list[JobInfo], "/jobs", {})]

    def stats(self, name: str, split: str = "train") -> dict[str, list[float]]:
        """Return each channel's `mean`, `std` and `image_std`, over pixels in [0,1]."""
        return get_json(
            self._replicas, Stats, dataset_path(name, "stats"), {"split": split}
        ).model_dump()

    def labels(self, name: str, **options: Unpack[MemberOptions]) -> dict[str, Any]:
        """Return the `labels` and the stored `indices` of a selection, as numpy arrays."""
        _check_options(options, MemberOptions)
        query = {key: value for key, value in options.items() if key != "indices"}
        path, lists = dataset_path(name, "labels"), pack_lists(options)
        return self._replicas.fetch(path, query, read_tensors, lists)

    def loader(self, name: str, **options: Unpack[LoaderOptions]) -> Loader:
        """Return an iterable of batches, in place of a `DataLoader`."""
        refuse_local_data(name)
        _check_options(options, LoaderOptions)
        depth, advance = options.get("prefetch", 4), options.get("advance")
        if not isinstance(depth, int) or not 0 <= depth <= 1024:
            raise InvalidInput(f"prefetch={depth!r}: give a number of batches from 0 to 1024")
        if (workers := options.get("workers")) is not None:
            _check_workers(workers)
        selection = selection_of({**options, "rank": None, "world_size": None})
        rank, world_size = options.get("rank"), options.get("world_size")
        sharding = Sharding(rank, world_size, options.get("distributed"), selection.is_training)
        if selection.endless and advance not in (None, True):
            raise InvalidInput("endless and advance=False exclude each other: give only one")
        planner = Planner(self._replicas, name, options, sharding.expected(selection))
        views = planner.loader_views()
        depth *= 1 if "prefetch" in options else views.threads
        return Loader(planner, views, sharding, depth, advance in (None, True))

    def dataset(self, name: str, **options: Unpack[DatasetOptions]) -> Dataset:
        """Return a map-style dataset, in place of torchvision's. It never shards or shuffles."""
        refuse_local_data(name)
        _check_options(options, DatasetOptions)
        planner = Planner(self._replicas, name, options, selection_of({**options, "batch_size": 1}))
        views = planner.dataset_views()
        dataset = new_dataset(planner, views, log_det=options.get("log_det", False))
        dataset.target_transform = options.get("target_transform")
        return dataset

    def processor(self, name: str, **options: Unpack[SampleOptions]) -> Processor:
        """Return a recipe, resolved for a dataset, as a torch module that needs no service."""
        _check_options(options, SampleOptions)
        if has_views(options):
            raise InvalidInput("a processor is of one view: give one transform, and no views")
        planner = Planner(self._replicas, name, options, selection_of({**options, "batch_size": 1}))
        try:
            recipe = planner.whole(options).plan.recipe
        except InvalidInput:
            if any(options.get(each) for each in ("ops", "size", "transform")):
                raise
            # Images of mixed sizes have no plan without ops, but their values have a recipe.
            recipe = planner.plan({**options, "ops": "CenterCrop(1)"}).plan.recipe.override(
                ops=None
            )
        require_torch("a processor")
        from batchwell._core.processor import Processor

        return Processor(recipe)

    def create(
        self,
        name: str,
        splits: Any,
        *,
        columns: Sequence[str] | None = None,
        kinds: Mapping[str, str] | None = None,
        variants: Collection[str] = (),
        class_names: Sequence[str] | None = None,
        replace: bool = False,
        workers: int = 0,
        key: str | int | os.PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """Store a dataset, or a dict of them by split, and return its description.

        An item is an image, `(image, label)`, a dict of columns, or a tuple that `columns` names.
        After a kill, a call with an equal `key` goes on from where the first had come.
        """
        _check_switch("replace", replace)
        _check_workers(workers)
        sources, named = open_sources(splits, columns, kinds or {}, variants), key_of_write(key)
        with closing(Writes(self._replicas, name)) as writes:
            return create(writes, sources, class_names, replace, workers, named).model_dump()

    def add_columns(
        self,
        name: str,
        function: Callable[[Batch], Mapping[str, Any]],
        *,
        splits: Sequence[str] | None = None,
        replace: bool = False,
        key: str | int | os.PathLike[str] | None = None,
        **options: Unpack[LoaderOptions],
    ) -> dict[str, Any]:
        """Store what a function makes of every sample's batch, and return the description.

        Call it on every rank. After a kill, call it again. `key` names the model's weights.
        Without one, a few rows are made again and compared.
        """
        _check_switch("replace", replace)
        _check_options(options, LoaderOptions)
        if isinstance(splits, str) or (splits is not None and not splits):
            raise InvalidInput(f"splits={splits!r:.80}: give a list, such as ['train']")
        seat = rank_of_process(options.get("rank"), options.get("world_size"))
        named, given = key_of_write(key), loader_options(options)
        if not (splits := splits or list(self.describe(name)["splits"])):
            self.labels(name, limit=1)  # which waits for a download, or says why there is none
            splits = list(self.describe(name)["splits"])
        loaders = {split: self.loader(name, **{**given, "split": split}) for split in splits}
        patience = max(self._replicas.endpoints.retry_for, _LEAST_PATIENCE)
        with closing(Writes(self._replicas, name)) as writes:
            added = add_columns(writes, loaders, function, seat, replace, named, patience)
        return added.model_dump()

    def discard(self, name: str) -> None:
        """Delete the rows of every unfinished `create` or `add_columns` of this dataset."""
        with closing(Writes(self._replicas, name)) as writes:
            writes.ask("discard", b"")


def _check_switch(name: str, value: Any) -> None:
    if value not in (None, True, False):
        raise InvalidInput(f"{name}={value!r:.80}: give True or False")


def _check_workers(workers: Any) -> None:
    if isinstance(workers, bool) or not isinstance(workers, int) or workers < 0:
        raise InvalidInput(f"workers={workers!r:.80}: give a number of processes")


def _default_job() -> str:
    if number := os.environ.get("SLURM_JOB_ID"):
        return f"slurm {number} {os.environ.get('SLURM_JOB_NAME', '')}".strip()
    return f"{socket.gethostname()}:{os.getpid()}"


def _check_options(options: Mapping[str, Any], known: type) -> None:
    refuse_foreign(options, known.__annotations__)
    refuse_unknown(options, known.__annotations__)
    for name in ("advance", "distributed", "log_det"):
        _check_switch(name, options.get(name))
    if options.get("axes") not in (None, "NCHW", "NHWC"):
        raise InvalidInput(f"axes={options['axes']!r:.80}: use 'NCHW' or 'NHWC'")
    if (wire := options.get("wire") or "auto") not in ("auto", "values", "pixels"):
        raise InvalidInput(f"wire={wire!r}: use 'auto', 'values' or 'pixels'")
