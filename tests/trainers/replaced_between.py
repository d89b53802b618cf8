"""Two ranks, with the dataset replaced between their starts. Then both move to the new version."""

import os
import sys
from pathlib import Path

import torch.distributed as dist

import batchwell
from tests.support.data import put, random_split


def start(name):
    try:
        next(iter(batchwell.Client().loader(name)))
        os.write(1, f"{rank}:agreed\n".encode())
    except batchwell.FingerprintMismatch:
        os.write(1, f"{rank}:refused\n".encode())


dist.init_process_group("gloo")
rank, home = dist.get_rank(), Path(sys.argv[1])
if rank == 0:
    start("data")
    put(home, "data", {"train": random_split(20, seed=1)}, replace=True)
    put(home, "other", {"train": random_split(20)})
dist.barrier()
if rank == 1:
    start("data")
next(iter(batchwell.Client().loader("other")))
dist.barrier()
if rank == 0:
    put(home, "other", {"train": random_split(20, seed=1)}, replace=True)
dist.barrier()
start("other")
dist.barrier()
dist.destroy_process_group()
