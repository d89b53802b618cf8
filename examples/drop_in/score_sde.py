"""Replaces the data module of score-SDE trainers. Set BATCHWELL_URL.

The loaders only resize and flip, because the script calls `preprocess` on each batch itself.
Images of mixed sizes are also cropped to a square.
"""

import torch

import batchwell

# For any other dataset, `data_processor` asks the service.
mean = {
    "mnist": [0.1307],
    "cifar10": [0.4914, 0.4822, 0.4465],
    "cifar100": [0.5071, 0.4867, 0.4408],
}
std = {"mnist": [0.3081], "cifar10": [0.2023, 0.1994, 0.2010], "cifar100": [0.2675, 0.2565, 0.2761]}


def _has_mixed_sizes(dataset):
    return dataset["state"] == "ready" and dataset["image_shape"] is None


def get_dataset(args):
    client, name, size = batchwell.Client(), args.dataset.lower(), args.img_size
    options = {"batch_size": args.batch_size, "flip": args.horizontal_flip}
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
    """`args`, `alpha`, `mean` and `std` are read at each call, so a script may change them."""

    def __init__(self, args, device):
        super().__init__()
        self.args, self.device, self.alpha = args, device, 0.95
        self.mean, self.std = (torch.tensor(each, device=device) for each in _moments(args.dataset))

    def preprocess(self, x):
        y = self._before_normalizing().preprocess(x.to(self.device))[0]
        shift, scale = self._normalization(y.device)
        return (y - shift) / scale

    def postprocess(self, x):
        shift, scale = self._normalization(x.device)
        return self._before_normalizing().postprocess(x * scale + shift, clamp=self.args.clamp)

    def _before_normalizing(self):
        fields = {
            "dequantize": "uniform" if self.args.uniform_dequantize else "none",
            "gaussian": 0.01 if self.args.gaussian_dequantize else 0,
        }
        if self.args.data_centered:
            fields["low"] = -1
        elif self.args.logit_transform:
            fields["logit"] = float(self.alpha)
        return batchwell.Processor(batchwell.Recipe(**fields))

    def _normalization(self, device):
        if not getattr(self.args, "normalize_image", True):
            return 0.0, 1.0
        return (each.to(device).view(-1, 1, 1) for each in (self.mean, self.std))


def _moments(dataset):
    name = dataset if dataset in mean else dataset.lower()
    if name in mean:
        return mean[name], std[name]
    with batchwell.Client() as client:
        recipe = client.processor(name, recipe="standard").recipe
    return recipe.mean, recipe.std
