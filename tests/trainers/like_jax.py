"""Two JAX processes, started by torchrun, train one model on their shares of each step."""

import os
import sys
import warnings

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from tests.trainers.both_ways import Ours, both_ways, report

with warnings.catch_warnings(record=True) as early:  # this must not start JAX
    next(iter(Ours().loader("train", framework="numpy")))
address = f"127.0.0.1:{sys.argv[1]}"
jax.distributed.initialize(address, 2, int(os.environ["RANK"]), coordinator_bind_address=address)
share = {"rank": jax.process_index(), "world_size": jax.process_count()}


@jax.jit
@jax.value_and_grad
def loss_and_gradient(weights, batch):
    images, labels = batch
    return ((images.mean((1, 2)) @ weights - labels) ** 2).mean()


@both_ways
def train(way):
    if isinstance(way, Ours):
        options = {"framework": "numpy", "axes": "NHWC", "shuffle": False, **share}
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


def warnings_of(split, **options):
    loader = Ours().loader(split, framework="numpy", **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(loader), list(loader)
    return [str(each.message) for each in caught]


quiet = [*warnings_of("train", **share), *warnings_of("test"), *map(str, early)]
report("warnings", [quiet, warnings_of("train"), warnings_of("train", world_size=2)])
