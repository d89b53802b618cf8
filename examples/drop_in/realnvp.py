"""Replaces data_utils.py of fmu2/realNVP. Set BATCHWELL_URL.

The datasets only flip, because the script calls `logit_transform`, which adds the noise.
"""

import batchwell

_HELD_OUT = {"cifar10": 4_000, "celeba": 12_770, "imnet32": 31_149, "imnet64": 31_149}


class DataInfo:
    """A pickled model holds one of these."""

    def __init__(self, name, channel, size):
        self.name, self.channel, self.size = name, channel, size


def load(dataset=None, *, name=None):
    client, name = batchwell.Client(), dataset or name
    train = client.dataset(name, holdout=_HELD_OUT[name], flip=True)
    val = client.dataset(name, holdout=_HELD_OUT[name], split="holdout")
    # What `indices` point into, as in a Subset. An edit of it would not reach the splits, so it is
    # a loader's dataset, which refuses edits.
    whole = client.loader(name, holdout=0, flip=True, distributed=False).dataset
    vars(train)["dataset"] = vars(val)["dataset"] = whole
    channel, size, _ = train.image_shape
    return train, val, DataInfo(name, channel, size)


def logit_transform(x, constraint=0.9, reverse=False):
    recipe = batchwell.Recipe(dequantize="uniform", logit=(1 - constraint) / 2)
    processor = batchwell.Processor(recipe)
    return (processor.postprocess(x, clamp=False), 0) if reverse else processor.preprocess(x)
