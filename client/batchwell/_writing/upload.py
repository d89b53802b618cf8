"""One call's requests. Rows are gathered into parts, which are sent while the next are made."""

import base64
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar
from urllib.parse import urlsplit

import numpy as np
from pydantic import BaseModel

from batchwell._core.arrays import NDArray
from batchwell._core.local_token import token_path
from batchwell._core.protocol import parts
from batchwell._core.protocol.parts import Part
from batchwell._core.protocol.writes import About, Call, Commit, Receipt
from batchwell._core.proxies import is_loopback
from batchwell._http.fetcher import dataset_path
from batchwell._http.replicas import Replicas
from batchwell._planning.planner import get_json
from batchwell._writing.table import Row, Table
from batchwell._writing.values import row_bytes
from batchwell.errors import BatchwellError, TooLarge, Unauthorized

Answer = TypeVar("Answer")

_PART_BYTES, _PART_ROWS = 16 << 20, 8192
_PART_SECONDS = 1.0  # the most work that a kill loses, beside the part that is on its way


class Writes:
    """The routes that change one dataset, asked with a token that may write."""

    def __init__(self, replicas: Replicas, name: str) -> None:
        self._endpoints, self.name = replicas.endpoints, name
        self._replicas = self._connect()

    def close(self) -> None:
        self._replicas.close()

    def interrupt(self) -> None:
        self._replicas.interrupt()

    def give_up_waiting(self) -> None:
        """From now on, try each request only once."""
        self.close()
        self._endpoints = replace(self._endpoints, retry_for=0)
        self._replicas = self._connect()

    def ask(self, step: str, body: BaseModel | bytes) -> Receipt:
        data = body if isinstance(body, bytes) else body.model_dump_json().encode()
        path = dataset_path(self.name, f"writes/{step}")
        try:
            return get_json(self._replicas, Receipt, path, {}, data)
        except Unauthorized:  # a service that has restarted has made another token
            if (again := self._connect()).endpoints == self._replicas.endpoints:
                raise
        self._replicas.close()
        self._replicas = again
        return self.ask(step, data)

    def first_rows(self, call: Call) -> Part:
        path, body = dataset_path(self.name, "writes/first-rows"), call.model_dump_json().encode()
        document = self._replicas.fetch(path, {}, lambda response: response.read(), body)
        return parts.unpack(np.frombuffer(document, np.uint8))

    def _connect(self) -> Replicas:
        """A write lies in one replica's store, so it never moves on to another URL."""
        settings, url = self._endpoints.settings, self._endpoints.urls[0]
        token = os.environ.get("BATCHWELL_WRITE_TOKEN", "").strip() or settings.token
        if not token and is_loopback((address := urlsplit(url)).hostname or ""):
            with suppress(OSError):
                port = address.port or {"http": 80, "https": 443}[address.scheme]
                token = token_path(port).read_text("ascii").strip()
        return Replicas(
            replace(self._endpoints, urls=(url,), settings=replace(settings, token=token))
        )


class Upload:
    """One call's write."""

    def __init__(self, writes: Writes, call: Call) -> None:
        self._writes, self.call, self.has_rechecked = writes, call, False
        self.begun = writes.ask("begin", call)

    def is_stored(self, split: str, count: int) -> NDArray:
        """Return whether each row was there at the beginning."""
        bits = np.frombuffer(base64.b64decode(self.begun.which.get(split, "")), np.uint8)
        stored = np.zeros(count, bool)
        stored[: 8 * len(bits)] = np.unpackbits(bits)[:count]
        return stored

    def send(self, table: Table, rows: Mapping[int, Row], packed: bytes | None = None) -> Receipt:
        try:
            return self._writes.ask("rows", packed or self._pack(table, rows))
        except TooLarge:  # perhaps only for this service's limit on a body
            if not (half := len(numbers := sorted(rows)) // 2):
                raise
        self.send(table, {number: rows[number] for number in numbers[:half]})
        return self.send(table, {number: rows[number] for number in numbers[half:]})

    def _pack(self, table: Table, rows: Mapping[int, Row]) -> bytes:
        about = About(
            split=table.split, specs=table.specs, call=self.call, has_rechecked=self.has_rechecked
        )
        numbers = sorted(rows)
        columns = {name: [rows[number][name] for number in numbers] for name in table.specs}
        return parts.pack(Part(about, np.array(numbers), columns))

    def send_all(self, table: Table, rows: Iterable[tuple[int, Row]]) -> int:
        """Return how many there were. If making a row fails, those before it are still stored."""
        with ThreadPoolExecutor(1, "batchwell-upload") as thread:
            sending, count = None, 0
            try:
                for part in _in_parts(rows):
                    packed = self._pack(table, part)  # while the last one is on its way
                    if sending:
                        sending.result()
                    sending = thread.submit(self.send, table, part, packed)
                    count += len(part)
                if sending:
                    sending.result()
            except KeyboardInterrupt:
                self._writes.interrupt()
                raise
        return count

    def commit(self, commit: Commit) -> Receipt:
        if (receipt := self._writes.ask("commit", commit)).dataset:
            self.leave()
        return receipt

    def leave(self, patient: bool = True) -> None:
        """Say that this call has ended, so that no later one takes it to have been killed."""
        if not patient:
            self._writes.give_up_waiting()
        with suppress(BatchwellError):
            self._writes.ask("leave", self.call)


def _in_parts(rows: Iterable[tuple[int, Row]]) -> Iterator[dict[int, Row]]:
    part, nbytes, due = {}, 0, time.monotonic() + _PART_SECONDS
    try:
        for number, row in rows:
            part[number], nbytes = row, nbytes + sum(map(row_bytes, row.values()))
            if nbytes >= _PART_BYTES or len(part) == _PART_ROWS or time.monotonic() > due:
                full, part, nbytes = part, {}, 0
                yield full
                due = time.monotonic() + _PART_SECONDS
    except Exception:
        if part:
            yield part
        raise
    if part:
        yield part
