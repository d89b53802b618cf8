"""Replaces the data module of score-SDE trainers. Set BATCHWELL_URL.

The loaders only resize and flip, because the script calls `preprocess` on each batch itself.
Images of mixed sizes are also cropped to a square.
"""

import torch
from torch import distributed

import batchwell


def _has_mixed_sizes(dataset):
    return dataset["state"] == "ready" and dataset["image_shape"] is None


def _scripts_seed():
    """Ranks share out one order, so all take the first rank's seed."""
    seed = [torch.initial_seed()]
    if distributed.is_available() and distributed.is_initialized():
        distributed.broadcast_object_list(seed)
    return seed[0]


def get_dataset(args):
    client, name, size = batchwell.Client(), args.dataset.lower(), args.img_size
    options = {"batch_size": args.batch_size, "flip": args.horizontal_flip, "seed": _scripts_seed()}
    if isinstance(size, tuple | list):
        options["ops"] = f"Resize({list(size)})"
    elif any(each["name"] == name and _has_mixed_sizes(each) for each in client.datasets()):
        options["ops"] = f"Resize({size}), CenterCrop({size})"
    else:
        options["size"] = size
    return client.loader(name, **options), client.loader(name, split="test", **options)


def uniform_dequantize(x, nvals=256):
    return (x * (nvals - 1) + torch.rand_like(x)) / nvals


class data_processor(torch.nn.Module):
    # Read-only, since the processor would not follow an assignment.
    mean = property(lambda self: list(self.processor.recipe.mean))
    std = property(lambda self: list(self.processor.recipe.std))
    alpha = property(lambda self: 0.95)

    def __init__(self, args, device):
        super().__init__()
        fields = {
            "dequantize": "uniform" if args.uniform_dequantize else "none",
            "gaussian": 0.01 if args.gaussian_dequantize else 0,
        }
        if args.data_centered:
            fields["low"] = -1
        elif args.logit_transform:
            fields["logit"] = self.alpha
        with batchwell.Client() as client:
            self.processor = client.processor(args.dataset.lower(), recipe="standard", **fields)
        self.device, self.clamp = device, args.clamp

    def preprocess(self, x):
        return self.processor.preprocess(x.to(self.device))[0]

    def postprocess(self, x):
        return self.processor.postprocess(x, clamp=self.clamp)
