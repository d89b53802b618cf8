"""The ceiling: a loopback socket that carries the bytes of a batch, and nothing makes them."""

import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import suppress

from benchmarks.contenders import Work

SETTINGS = ["no work"]


def _send(address: tuple[str, int], nbytes: int) -> None:
    data = b"\x01" * nbytes
    with suppress(OSError), socket.create_connection(address) as connection:
        while True:
            connection.sendall(data)


def epochs(work: Work, _setting: str) -> Iterator[int]:
    buffer = bytearray(work.batch_size * 3072)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = listener.getsockname(), len(buffer)
        multiprocessing.Process(target=_send, args=arguments, daemon=True).start()
        with listener.accept()[0] as connection:
            while connection.recv_into(buffer, 0, socket.MSG_WAITALL):
                yield work.batch_size
