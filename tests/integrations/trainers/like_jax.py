"""Two JAX processes, started by torchrun, train one model on their shares of each step."""

import os
import sys

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

import batchwell
from tests.integrations.trainers.both_ways import Ours, both_ways, report

early = Ours().loader("train", framework="numpy", seed=0)
len(early)  # this must not start JAX
address = f"127.0.0.1:{sys.argv[1]}"
jax.distributed.initialize(address, 2, int(os.environ["RANK"]), coordinator_bind_address=address)
del os.environ["WORLD_SIZE"]  # so that only JAX can tell
share = {"rank": jax.process_index(), "world_size": jax.process_count()}


@jax.jit
@jax.value_and_grad
def loss_and_gradient(weights, batch):
    images, labels = batch
    return ((images.mean((1, 2)) @ weights - labels) ** 2).mean()


@both_ways
def train(way):
    if isinstance(way, Ours):
        options = {"framework": "numpy", "axes": "NHWC", "shuffle": False, "seed": 0}
        batches = way.loader("train", batch_size=8, **options)
    else:
        sampler = range(share["rank"], 101, share["world_size"])
        stock = way.dataloader("train", "NHWC", batch_size=8, sampler=sampler)
        batches = ([each.numpy() for each in batch] for batch in stock)
    weights, losses = np.ones(3, np.float32), []
    for batch in batches:
        loss, gradient = loss_and_gradient(weights, jax.device_put(batch))
        weights = weights - 0.1 * process_allgather(np.asarray(gradient)).mean(0)
        losses.append(float(loss))
    return losses


def indices(loader):
    try:
        return [index for batch in loader for index in batch.indices[batch.mask].tolist()]
    except batchwell.InvalidInput as error:
        return str(error)


later = (Ours().loader(split, framework="numpy") for split in ("test", "train"))
report("indices", [indices(early), *map(indices, later)])
