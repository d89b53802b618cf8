"""Compiles the kernel, without a GPU, for every variant that a wide range of requests needs."""

import itertools
import re

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from batchwell._core.values.cuda.erasing import write_noise
from batchwell._core.values.cuda.kernel import OPTIONS, write_batch
from batchwell._core.values.cuda.launch import Launch
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.presets import PRESETS
from tests.support.data import dataset_of, make_job, random_split

TARGETS = [GPUTarget("cuda", capability, 32) for capability in (80, 90)]

# This is the function from which a launch takes the key of its compiled variant.
bind = create_function_from_signature(
    write_batch.signature, write_batch.params, make_backend(TARGETS[0])
)
engine, variants = Engine(None, ByteCache(0)), {}
numbers = [
    {},
    {"seed": 1, "epoch": 16, "bits": 7, "size": 1},
    {"seed": 2**64 - 1, "epoch": 2**31, "size": 16},
]
for preset, dtype, wire, fields, channels in itertools.product(
    [name for name in PRESETS if not PRESETS[name].ops],
    (None, "float16", "bfloat16"),
    ("values", "pixels"),
    numbers,
    (1, 3),
):
    dataset = dataset_of(random_split(2, (channels, 5, 5))[0])
    job = make_job(engine, dataset, preset, wire, **fields, **({"dtype": dtype} if dtype else {}))
    images, rows = torch.zeros(64, dtype=torch.uint8), torch.arange(2)
    arguments = Launch(job.image.finish, torch.device("cpu")).arguments(
        job.image.finish, images, rows, rows
    )
    variants[tuple(bind(**arguments)[1])] = arguments["kind"]

for (key, kind), target in itertools.product(variants.items(), TARGETS):
    signature = dict(zip(write_batch.arg_names, (each[0] for each in key), strict=True))
    compiled = triton.compile(ASTSource(write_batch, signature, {"kind": kind}), target, OPTIONS)
    assert compiled.asm["cubin"]
    assert "div.full" not in compiled.asm["ptx"]  # the approximate division
    assert not re.search(r"(div|rem)\.[su]32", compiled.asm["ptx"])  # some 20 instructions each
    print(target.arch, kind, signature["out"])

for bits, target in itertools.product(("*i16", "*i32"), TARGETS):
    signature = dict(zip(write_noise.arg_names, (bits, "*i64", bits, *["i32"] * 4), strict=True))
    assert triton.compile(ASTSource(write_noise, signature), target).asm["cubin"]
