"""The CUDA back end, in Triton's interpreter or on a GPU."""

from dataclasses import replace

import pytest
import torch

from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine

TRITON_DEVICES = {"cpu": pytest.mark.triton, "cuda:0": pytest.mark.gpu}
on_each_device = pytest.mark.parametrize(
    "device", [pytest.param(device, marks=mark) for device, mark in TRITON_DEVICES.items()]
)


def triton_engine(device, room, in_use_seconds=0, waits=True):
    from batchwell_service.engine.finish.cuda import CudaBackend

    if device == "cpu":
        _skip_overflow_checks()
    resident = ByteCache(room, in_use_seconds)
    if waits:  # for a split's upload, so that a test's first batch is made from it
        resident.get_later = resident.get_if_room
    return Engine(CudaBackend(torch.device(device), resident), ByteCache(64 << 20))


def _skip_overflow_checks():
    """The interpreter spends a fifth of its time on them, and asserts them only in debug mode."""
    from triton.runtime.interpreter import interpreter_builder

    interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)
