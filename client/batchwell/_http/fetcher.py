"""A plan's batches as numpy arrays, fetched whole and in order through any fault."""

import hashlib
from collections.abc import Generator, Iterator
from copy import copy
from typing import Any
from urllib.parse import quote

import numpy as np
import safetensors.numpy

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.buffers import buffers
from batchwell._core.protocol.lists import pack_lists
from batchwell._core.protocol.plan import Plan, Wire
from batchwell._core.protocol.selection import MEMBER_FIELDS, Selection
from batchwell._core.protocol.specs import (
    array_specs,
    class_specs,
    file_specs,
    file_tensors,
    image_specs,
    mask_specs,
    ragged_image_specs,
    row_specs,
    tensor_name,
    text_specs,
)
from batchwell._core.protocol.wire import (
    CHECKSUM,
    Header,
    TensorSpecs,
    batch_header,
    parse,
    read_frames,
)
from batchwell._core.schema import (
    DEFAULT_COLUMNS,
    LABEL,
    RANDOM_WORDS,
    WORDS_KIND,
    Array,
    Class,
    Mask,
    Text,
)
from batchwell._frameworks.foreign_options import refuse_local_data
from batchwell._http.connection import Connection, OnDemand
from batchwell._http.mapped import MappedColumn
from batchwell._http.pace import Pace
from batchwell._http.replicas import Replicas
from batchwell._http.response import Response, read_tensors
from batchwell.errors import ProtocolError

# Longer streams save round trips. Shorter ones let a load balancer pick a replica more often.
_STREAM_BYTES = 256 << 20
_MAX_RAGGED_LEVELS = 4 << 30
_SHARED_BYTES = 1 << 16
_NO_ORDER = {
    **dict.fromkeys(("weights", "weights_hash", "epoch_size")),
    **dict.fromkeys(("endless", "pad_last"), False),
    "repeats": 1,
}


def dataset_path(name: str, route: str) -> str:
    refuse_local_data(name)
    return f"/datasets/{quote(name, safe='')}/{route}"


class BatchFetcher:
    """Asks for the batches of one plan, pinned to its recipe and its version of the data."""

    def __init__(self, plan: Plan, wire: Wire, lists: bytes | None = None) -> None:
        self.plan = plan
        self.wire = wire
        self._lists: bytes | None = OnDemand(lists) if lists else None
        files = plan.local_files.items()
        self._mapped = {name: MappedColumn(file, plan.columns[name]) for name, file in files}
        self._leaves_rows = False
        self._last_expected: tuple[Plan, object, Header] | None = None

    def stream(
        self, replicas: Replicas, selection: Selection, pace: Pace
    ) -> Generator[Arrays, None, None]:
        """Yield the steps from the selection's offset to the end of its epoch."""
        steps = (schedule := self.plan.schedule(selection)).steps
        sizes = [(schedule.most_rows(at), at) for at, size in enumerate(schedule.sizes) if size]
        frame_bytes = max(self._header(*each).document_bytes for each in sizes)
        rows = {tensor_name(name, "rows"): np.empty(0) for name in self._mapped_now()}
        usual_bytes = self._header(*max(sizes), rows).document_bytes  # with no long text in it
        query, most = self._query(selection), max(2, _STREAM_BYTES // usual_bytes)
        path, step = dataset_path(self.plan.dataset, "stream"), 0

        def attempt(connection: Connection) -> Iterator[Arrays]:
            nonlocal step
            while (asked := step) < steps:
                part = {
                    **query,
                    **self._stamps(),
                    "count": min(most, pace.steps_for_a_stream),
                    "step": step,
                }
                with connection.ask(path, part, self._lists, pace.wait_share) as response:
                    for frame in read_frames(response.fill, buffers.take, frame_bytes):
                        shape = schedule.rows(step), schedule.bucket(step)
                        arrays = self._checked(parse(frame), *shape)
                        arrays = arrays if self._leaves_rows else self.gathered(arrays)
                        step += 1
                        yield arrays
                if step == asked:
                    raise ProtocolError("the stream held no batch")

        yield from replicas.persist(attempt, pinned=True)

    def fetch(self, replicas: Replicas, selection: Selection) -> Arrays:
        """Return the batch of the selection's positions."""
        count = len(selection.positions or ())
        by_bucket = list(zip(*self.plan.bucket_shapes.values(), strict=True))
        buckets = [at for at, shapes in enumerate(by_bucket) if None not in shapes] or [0]

        def read(response: Response) -> Arrays:
            if not (length := response.headers.get("Content-Length", "")).isdecimal():  # a proxy's
                document = np.frombuffer(bytearray(response.read()), np.uint8)
            else:
                # One byte more, so that the end of the body is seen and the connection is kept.
                most = max(self._header(count, each).document_bytes for each in buckets)
                room = buffers.take(min(most, int(length)) + 1)
                document = room[: response.fill(room.data)]
            tensors = parse(document)
            found = (each for each in buckets[1:] if self._is_of(each, tensors))
            return self.gathered(self._checked(tensors, count, next(found, buckets[0])))

        path = dataset_path(self.plan.dataset, "batch")
        positions = ",".join(map(str, selection.positions or ()))
        query = {**self._query(selection), "positions": positions}

        def attempt(connection: Connection) -> Iterator[Arrays]:
            with connection.ask(path, query | self._stamps(), self._lists) as response:
                arrays = read(response)
            yield arrays

        (arrays,) = replicas.persist(attempt, pinned=True)
        return arrays

    def apart(self, tensors: Arrays) -> list[Arrays]:
        """Return the arrays of each view in a frame."""
        return [tensors]

    def members(self, replicas: Replicas) -> Arrays:
        """Return the `labels` and the stored `indices` of the selected samples, and `buckets`."""
        selection = self.plan.selection.changed()
        query = {name: value for name, value in selection.items() if name in MEMBER_FIELDS}
        query |= self.plan.pins()
        if self.plan.sides_of:
            query |= {"buckets": selection["buckets"], "columns": self.plan.sides_of}
        path = dataset_path(self.plan.dataset, "labels")
        return replicas.fetch(path, query, read_tensors, self._lists)

    def without_order(self) -> "BatchFetcher":
        """Return one for the selected samples by position, without what shapes an epoch."""
        plan = self.plan
        selection = plan.selection.model_copy(update=_NO_ORDER)
        update = {"selection": selection, "samples": plan.selected}
        indices = self._lists and safetensors.numpy.load(bytes(self._lists)).get("indices")
        return BatchFetcher(
            plan.model_copy(update=update), self.wire, pack_lists({"indices": indices})
        )

    def in_order(self, positions: NDArray, place: int) -> "BatchFetcher":
        """Return one for an epoch that has these positions from a place on, and ends with them."""
        order, fetcher = {"order": np.ascontiguousarray(positions, "<i8")}, copy(self)
        fields = {"order_hash": hashlib.sha256(order["order"].data).hexdigest(), "offset": place}
        selection, samples = self.plan.selection.model_copy(update=fields), place + len(positions)
        fetcher.plan = self.plan.model_copy(update={"selection": selection, "samples": samples})
        fetcher._lists = safetensors.numpy.save(order)
        if self._lists:
            both = OnDemand(
                safetensors.numpy.save(safetensors.numpy.load(bytes(self._lists)) | order)
            )
            both.always, fetcher._lists = fetcher._lists, both
        return fetcher

    def with_random_words(self) -> "BatchFetcher":
        """Return one whose batches also have the seeds of local steps."""
        fetcher, columns = copy(self), {**self.plan.columns, RANDOM_WORDS: WORDS_KIND}
        fetcher.plan = self.plan.model_copy(update={"columns": columns})
        return fetcher

    def leaving_rows(self) -> "BatchFetcher":
        """Return one whose streams leave `gathered` to the caller, who may have more threads."""
        fetcher = copy(self)
        fetcher._leaves_rows = True
        return fetcher

    def gathered(self, arrays: Arrays) -> Arrays:
        """Put the values of mapped columns in place of their rows' numbers."""
        for column, mapped in self._mapped.items():
            if (rows := arrays.pop(tensor_name(column, "rows"), None)) is not None:
                arrays[tensor_name(column)] = mapped.gather(rows)
        return arrays

    def tensors_of(self, column: str) -> list[str]:
        return [name for name, _, _ in self._specs(column, 1, 0, None)]

    def _query(self, selection: Selection) -> dict[str, Any]:
        pinned: dict[str, Any] = {**self.plan.pins(), "wire": self.wire}
        if tuple(self.plan.columns) != DEFAULT_COLUMNS:
            pinned["columns"] = tuple(self.plan.columns)
        if self.plan.class_count is not None:  # class names are no part of the fingerprint
            pinned["class_count"] = self.plan.class_count
        query = {**self.plan.recipe.changed(), **selection.changed(), **pinned}
        if selection.augment == selection.is_training:  # beside random ops, only a default is false
            del query["augment"]
        return query

    def _mapped_now(self) -> dict[str, str]:
        return {name: stamp for name, each in self._mapped.items() if (stamp := each.stamp)}

    def _stamps(self) -> dict[str, Any]:
        return {"mapped": list(stamps.values())} if (stamps := self._mapped_now()) else {}

    def _is_of(self, bucket: int, tensors: Arrays) -> bool:
        names = (name for name in self.plan.bucket_shapes if name in self.plan.columns)
        specs = (spec for name in names for spec in self._specs(name, 1, bucket, None))
        return all(np.shape(tensors.get(name, ()))[1:] == shape[1:] for name, _, shape in specs)

    def _header(self, count: int, bucket: int, tensors: Arrays | None = None) -> Header:
        return batch_header(count, self._frame_specs(count, bucket, tensors))

    def _expected(self, count: int, bucket: int, tensors: Arrays) -> Header:
        """Most frames have the same tensors as the one before."""
        layout = count, bucket, [(name, each.size) for name, each in tensors.items()]
        if (last := self._last_expected) is None or last[0] is not self.plan or last[1] != layout:
            last = self._last_expected = self.plan, layout, self._header(count, bucket, tensors)
        return last[2]

    def _frame_specs(self, count: int, bucket: int, tensors: Arrays | None) -> TensorSpecs:
        """Values that lie end to end are as long as in `tensors`, or else as long as can be."""
        columns = self.plan.columns
        return tuple(spec for name in columns for spec in self._specs(name, count, bucket, tensors))

    def _specs(self, name: str, count: int, bucket: int, tensors: Arrays | None) -> TensorSpecs:
        def length(part: str, most: int) -> int:
            return most if tensors is None else np.size(tensors.get(tensor_name(name, part), ()))

        plan, kind = self.plan, self.plan.columns[name]
        if shape := name in plan.bucket_shapes and plan.bucket_shapes[name][bucket]:
            kind = kind.model_copy(update={"shape": shape})
        if isinstance(kind, Class):
            return class_specs(name, count, plan.class_count if name == LABEL else None)
        if tensors and name in self._mapped and tensor_name(name, "rows") in tensors:
            return row_specs(name, count)
        if isinstance(kind, Array):
            return array_specs(name, count, kind)
        if isinstance(kind, Text):
            return text_specs(name, count, length("", count * kind.longest))
        if isinstance(kind, Mask):
            return mask_specs(name, count, kind, length("", _MAX_RAGGED_LEVELS))
        if self.wire == "files":
            files = None if tensors is None else tensors.get(file_tensors(name)[-1], ())
            return file_specs(name, count, _MAX_RAGGED_LEVELS if files is None else np.size(files))
        if plan.image_shape is None:
            return ragged_image_specs(name, count, length("pixels", _MAX_RAGGED_LEVELS))
        dtype, erasures, noisy = plan.recipe.dtype, plan.erased_values, plan.tables is None
        return image_specs(
            name, count, shape or plan.image_shape, self.wire, dtype, erasures, noisy
        )

    def _checked(self, tensors: Arrays, count: int, bucket: int) -> Arrays:
        """Return the tensors that the plan calls for."""
        checked = {}
        for name, dtype, shape, _ in self._expected(count, bucket, tensors).tensors:
            if name == CHECKSUM:
                continue
            if (array := tensors.get(name)) is None:
                raise ProtocolError(f"a batch lacks {name}")
            if (array.dtype, array.shape) != (dtype, shape):
                raise ProtocolError(f"{name} is {array.dtype} {array.shape}, not {dtype} {shape}")
            # The small ones are copied, so that keeping labels does not keep every image alive.
            shared = array.nbytes >= _SHARED_BYTES and name not in ("labels", "indices")
            checked[name] = array if shared and array.flags.aligned else array.copy()
        return checked
