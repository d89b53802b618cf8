"""The CUDA back end, in Triton's interpreter or on a GPU."""

import pytest
import torch

from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine

TRITON_DEVICES = {"cpu": pytest.mark.triton, "cuda:0": pytest.mark.gpu}
on_each_device = pytest.mark.parametrize(
    "device", [pytest.param(device, marks=mark) for device, mark in TRITON_DEVICES.items()]
)


def triton_engine(device, room, in_use_seconds=0):
    from batchwell_service.engine.finish.cuda.backend import CudaBackend

    return Engine(
        CudaBackend(torch.device(device), ByteCache(room, in_use_seconds)), ByteCache(64 << 20)
    )
