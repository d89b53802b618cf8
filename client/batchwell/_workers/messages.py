"""Python's objects over a socket. Arrays go beside the pickle, straight into pooled buffers.

Shared memory would save a copy, but costs a page fault for every 4 KiB, and containers have little.
"""

import pickle
import socket
from typing import Any

from batchwell._core.arrays import Bytes
from batchwell._core.buffers import buffers
from batchwell._core.protocol.wire import LENGTH_BYTES, pack_length


def send(channel: socket.socket, message: Any) -> None:
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(message, 5, buffer_callback=arrays.append)
    head = pickle.dumps((pickled, [each.raw().nbytes for each in arrays]))
    channel.sendall(pack_length(len(head)) + head)
    for each in arrays:
        channel.sendall(each.raw())


def receive(channel: socket.socket) -> Any:
    """Raise `ConnectionError` if the other side has gone."""
    length = int.from_bytes(_read(channel, LENGTH_BYTES).data, "little")
    pickled, sizes = pickle.loads(_read(channel, length).data)
    return pickle.loads(pickled, buffers=[_read(channel, each) for each in sizes])


def _read(channel: socket.socket, nbytes: int) -> Bytes:
    rest = (buffer := buffers.take(nbytes)).data
    while rest:  # in one call as a rule, since each must get the GIL back from the trainer
        if not (received := channel.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise ConnectionError
        rest = rest[received:]
    return buffer
