"""Picks the back end. A GPU is used only after it has given the same batches as the CPU."""

import logging

import torch

from batchwell._core.tensors import as_tensor
from batchwell._core.values.probes import agree
from batchwell.errors import InvalidInput
from batchwell_service.engine.backends.backend import Backend
from batchwell_service.engine.backends.cpu import CpuBackend
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.probes import compile_operations, run_probes

log = logging.getLogger("batchwell.device")


def choose_backend(device: str, cache: ByteCache, gpu_cache_bytes: int | None) -> Backend:
    """Return a back end whose kernels are compiled. `device` is auto, cpu, cuda or cuda:N."""
    torch.set_num_threads(1)  # its pool would fight the batch threads for the cores
    cpu = CpuBackend()
    expected = run_probes(Engine(cpu, cache))
    compile_operations(Engine(cpu, cache))
    if device == "cpu":
        return cpu
    try:
        gpu = _open_cuda("cuda" if device == "auto" else device, gpu_cache_bytes)
        for probe, tensors in run_probes(Engine(gpu, cache)).items():
            for name, array in tensors.items():
                theirs, ours = as_tensor(array), as_tensor(expected[probe][name])
                if not agree(theirs, ours, probe.recipe.noisy):
                    raise ArithmeticError(f"it disagrees with the CPU on {name} of {probe}")
        gpu.in_service = True
        return gpu
    except Exception as error:  # a missing driver or compiler raises nearly every kind
        reason = f"CUDA cannot be used: {str(error).strip()[-500:] or repr(error)}"
    if device != "auto":
        raise InvalidInput(f"--device {device}: {reason}. Give --device cpu to do without")
    log.warning("%s; serving from the CPU", reason)
    return cpu


def _open_cuda(name: str, gpu_cache_bytes: int | None) -> Backend:
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
        raise LookupError(f"torch, built for {build}, sees {torch.cuda.device_count()} GPU(s)")
    from batchwell_service.engine.backends.cuda import CudaBackend

    device = torch.device("cuda", index)
    if gpu_cache_bytes is None:
        gpu_cache_bytes = torch.cuda.mem_get_info(device)[0] // 2
    return CudaBackend(device, ByteCache(gpu_cache_bytes))
