"""Every rank evaluates its share of 101 test samples, and gathers each step with the others."""

import json

import torch
from torch import distributed

import batchwell

distributed.init_process_group("gloo")
options = {"split": "test", "limit": 101, "batch_size": 8, "distributed": True, "pad_last": True}
seen = []
for batch in batchwell.Client().loader("shapes", **options):
    ours = torch.stack([batch.indices, batch.mask])
    everyones = [torch.empty_like(ours) for _ in range(distributed.get_world_size())]
    distributed.all_gather(everyones, ours)
    indices, mask = torch.cat(everyones, 1)
    seen += indices[mask.bool()].tolist()
if distributed.get_rank() == 0:
    print(json.dumps(seen))
distributed.destroy_process_group()
