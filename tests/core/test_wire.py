import io

import numpy as np
import pytest
import safetensors.numpy
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from batchwell import ProtocolError
from batchwell._core.buffers import BufferPool
from batchwell._core.protocol.wire import pack_length, parse, read_frames


def sealed(document):
    return document[:-8] + xxhash.xxh3_64_digest(document[:-8])


TENSORS = {"images": np.arange(24, dtype="f4").reshape(2, 3, 2, 2), "labels": np.ones(2, "i1")}
DOCUMENT = sealed(safetensors.numpy.save({**TENSORS, "checksum": np.zeros(8, "u1")}, {"a": "b"}))
STREAM = (pack_length(len(DOCUMENT)) + DOCUMENT) * 3


def frames(data):
    return read_frames(io.BytesIO(data).readinto, BufferPool(0).take, 1000)


def test_it_reads_what_the_stock_library_writes():
    np.testing.assert_equal(parse(np.frombuffer(DOCUMENT, "u1")), TENSORS)


def test_a_stream_cut_anywhere_gives_only_whole_frames():
    for cut in range(len(STREAM) + 1):
        whole, rest = divmod(cut, len(STREAM) // 3)
        stream = frames(STREAM[:cut])
        assert [next(stream).tobytes() for _ in range(whole)] == [DOCUMENT] * whole
        with pytest.raises(ProtocolError if rest else StopIteration):
            next(stream)


def test_any_flipped_bit_is_refused():
    for bit in range(8 * len(DOCUMENT)):
        (damaged := np.frombuffer(DOCUMENT, "u1").copy())[bit // 8] ^= 1 << bit % 8
        with pytest.raises(ProtocolError):
            parse(damaged)


def test_a_wild_length_is_refused_before_allocation():
    with pytest.raises(ProtocolError, match="claims"):
        next(frames(pack_length(2**60)))


@given(st.integers(0, len(DOCUMENT) - 1), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_document_is_read_within_its_bytes_or_refused(start, patch, removed):
    damaged = np.frombuffer(sealed(DOCUMENT[:start] + patch + DOCUMENT[start + removed :]), "u1")
    try:
        tensors = parse(damaged)
    except ProtocolError:
        return
    assert sum(tensor.nbytes for tensor in tensors.values()) in (98, 98 + 8)
    assert all(np.shares_memory(tensor, damaged) for tensor in tensors.values())


def test_a_buffer_is_reused_only_after_its_last_view_is_gone():
    pool = BufferPool(1 << 30)
    view = pool.take(1 << 20)[8:].view("f4").reshape(2, -1)[1]
    view[:] = 7
    assert not np.shares_memory(other := pool.take(1 << 20), view)
    del view
    assert pool.take(1 << 20).view("f4")[-1] == 7
    assert other.ctypes.data % 64 == 0
