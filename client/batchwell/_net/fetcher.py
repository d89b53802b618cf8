"""A plan's batches as numpy arrays, fetched whole and in order through any fault."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any
from urllib.parse import quote

from batchwell._buffers import buffers
from batchwell._net.connection import Connection
from batchwell._net.replicas import Replicas
from batchwell._net.response import Response
from batchwell._protocol.plan import Plan, Wire
from batchwell._protocol.selection import Selection
from batchwell._protocol.wire import Arrays, batch_header, parse, read_frames
from batchwell.errors import ProtocolError

# Longer streams save round trips. Shorter ones let a load balancer pick a replica more often.
_STREAM_BYTES = 256 << 20
_SLACK_BYTES = 1 << 20  # a newer service may add small tensors to a batch


def dataset_path(name: str, route: str) -> str:
    return f"/datasets/{quote(name, safe='')}/{route}"


class BatchFetcher:
    """Asks for the batches of one plan, pinned to its recipe and its version of the data."""

    def __init__(self, plan: Plan, wire: Wire) -> None:
        self.plan = plan
        self.wire = wire

    def stream(self, replicas: Replicas, selection: Selection) -> Generator[Arrays, None, None]:
        """Yield the steps from the selection's offset to the end of its epoch, then hang up."""
        steps, step = selection.count_steps(self.plan.samples), 0
        frame_bytes = self._frame_bytes(min(selection.batch_size, self.plan.samples))
        query = {**self._query(selection), "count": max(2, _STREAM_BYTES // frame_bytes)}
        path = dataset_path(self.plan.dataset, "stream")

        def attempt(connection: Connection) -> Iterator[Arrays]:
            nonlocal step
            while (asked := step) < steps:
                with connection.ask(path, {**query, "step": step}, None) as response:
                    for frame in read_frames(
                        response.fill, buffers.take, frame_bytes + _SLACK_BYTES
                    ):
                        count = len(selection.share(step, self.plan.samples)) or 1
                        arrays = self._checked(parse(frame), count)
                        step += 1
                        yield arrays
                if step == asked:
                    raise ProtocolError("the stream held no batch")

        with closing(replicas):
            yield from replicas.persist(attempt, pinned=True)

    def fetch(self, replicas: Replicas, selection: Selection) -> Arrays:
        """Return the batch of the selection's positions."""
        count = len(selection.positions or ())

        def read(response: Response) -> Arrays:
            most = self._frame_bytes(count) + _SLACK_BYTES
            room = buffers.take(min(most, int(response.headers.get("Content-Length", most)) + 1))
            document = room[: response.fill(room.data)]
            # Without a Content-Length the buffer is too large, and a kept item would keep it all.
            return self._checked(parse(document.copy() if len(room) == most else document), count)

        path = dataset_path(self.plan.dataset, "batch")
        positions = ",".join(map(str, selection.positions or ()))
        return replicas.fetch(path, {**self._query(selection), "positions": positions}, read)

    def _query(self, selection: Selection) -> dict[str, Any]:
        pinned = {"fingerprint": self.plan.fingerprint, "wire": self.wire}
        return {**self.plan.recipe.changed(), **selection.changed(), **pinned}

    def _frame_bytes(self, count: int) -> int:
        plan = self.plan
        labels = (len(plan.class_names),) if plan.recipe.one_hot else ()
        return batch_header(
            count, plan.image_shape, plan.recipe.dtype, labels, self.wire
        ).document_bytes

    def _checked(self, tensors: Arrays, count: int) -> Arrays:
        large = "pixels" if self.wire == "pixels" else "images"
        small = ["labels", "indices", "mask", *(["log_det"] if self.wire == "values" else [])]
        if missing := {large, *small} - tensors.keys():
            raise ProtocolError(f"a batch lacks {', '.join(sorted(missing))}")
        if tensors[large].shape != (count, *self.plan.image_shape):
            raise ProtocolError(f"a batch of {count} has the shape {tensors[large].shape}")
        # Copied, so that a trainer who collects labels does not keep every image alive.
        return {large: tensors[large], **{name: tensors[name].copy() for name in small}}
