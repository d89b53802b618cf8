"""Run by torchrun: takes STEPS steps, or resumes if there is a checkpoint, in lockstep."""

import json
import sys
from itertools import islice
from pathlib import Path

from torch import distributed

import batchwell

checkpoint, steps = Path(sys.argv[1]), int(sys.argv[2])
client = batchwell.Client()
train = client.loader("tiny", batch_size=2)  # before the group exists
whole = client.loader("tiny", split="test", batch_size=3)
shared = client.loader("tiny", split="test", batch_size=3, distributed=True)
alone = client.loader("tiny", batch_size=23, world_size=1)
distributed.init_process_group("gloo")


def gather(value):
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def indices(batches):
    shares = (gather(batch.indices[batch.mask].tolist()) for batch in batches)
    return [index for step in shares for share in step for index in share]


if checkpoint.exists():
    train.load_state_dict(json.loads(checkpoint.read_text()))
report = {
    "train": indices(islice(batches := iter(train), steps)),  # kept open, as a loop is
    "states": gather(train.state_dict()),
    "whole": indices(whole),
    "shared": indices(shared),
    "lengths": [len(train), len(alone)],
}
if distributed.get_rank() == 0:
    checkpoint.write_text(json.dumps(train.state_dict()))
    print(json.dumps(report))
distributed.destroy_process_group()
