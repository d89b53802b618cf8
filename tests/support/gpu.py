"""The CUDA back end, in Triton's interpreter or on a GPU."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine
from tests.support.references import spec

TRITON_DEVICES = {"cpu": pytest.mark.triton, "cuda:0": pytest.mark.gpu}
on_each_device = pytest.mark.parametrize(
    "device", [pytest.param(device, marks=mark) for device, mark in TRITON_DEVICES.items()]
)


def triton_engine(device, room, in_use_seconds=0, waits=True):
    from batchwell_service.engine.backends.cuda import CudaBackend

    if device == "cpu":
        _hasten_interpreter()
    resident = ByteCache(room, in_use_seconds)
    if waits:  # for a split's upload, so that a test's first batch is made from it
        resident.get_later = resident.get_if_room
    return Engine(CudaBackend(torch.device(device), resident), ByteCache(64 << 20))


@cache
def _hasten_interpreter():
    from triton.runtime import interpreter

    # It spends a fifth of its time on these checks, and asserts them only in debug mode.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)

    # And two fifths on patching the language again for each call within a launch.
    patch, patched = interpreter._patch_lang, set()

    def once_for_each_module(function):
        if function.__name__ in ("write_batch", "write_noise"):
            patched.clear()
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch(function)

    interpreter._patch_lang = once_for_each_module


def philox_in_numpy(seed, *counter):
    """Triton's own takes half of the interpreter's time. The tests of fixed cases run that one."""
    from triton.language import tensor, uint32
    from triton.runtime.interpreter import TensorHandle

    key = divmod(int(seed.handle.data.item()), 2**32)[::-1]
    words = spec.philox([each.handle.data.astype(np.uint64) for each in counter], key)
    handles = (TensorHandle(each.astype(np.uint32), uint32) for each in words)
    return [tensor(handle, counter[0].type) for handle in handles]
