"""Run by torchrun: saves mid-epoch through Accelerate, and checks that a new loader goes on."""

import sys

from accelerate import Accelerator

import batchwell


def prepare():
    accelerator = Accelerator(cpu=True)
    loader = batchwell.Client().loader("tiny", batch_size=3, device=accelerator.device)
    accelerator.register_for_checkpointing(loader)
    return accelerator, loader


accelerator, loader = prepare()
batches = iter(loader)
next(batches)
accelerator.save_state(sys.argv[1])
accelerator.wait_for_everyone()
rest = [batch.indices.tolist() for batch in batches]

accelerator, loader = prepare()
accelerator.load_state(sys.argv[1])
assert [batch.indices.tolist() for batch in loader] == rest
accelerator.print(len(rest))
accelerator.end_training()
