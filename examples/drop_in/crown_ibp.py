"""Replaces datasets.py of huanzhang12/CROWN-IBP. Set BATCHWELL_URL.

As there, the grey datasets are never augmented or normalized, and SVHN is never flipped.
"""

from functools import partial

import torch

import batchwell

_GREY = {"MNIST": "mnist", "FashionMNIST": "fashion-mnist"}


def _loaders(
    name,
    batch_size,
    shuffle_train=True,
    shuffle_test=False,
    train_random_transform=False,
    normalize_input=False,
    num_examples=None,
    test_batch_size=None,
):
    options = {"recipe": "crown-ibp", "limit": num_examples or None}
    if not normalize_input:
        options["normalize"] = "none"
    load = partial(batchwell.Client().loader, name, **options)
    return (
        load(batch_size=batch_size, shuffle=shuffle_train, augment=train_random_transform),
        load(split="test", batch_size=test_batch_size or batch_size, shuffle=shuffle_test),
    )


def mnist_loaders(
    dataset,
    batch_size,
    shuffle_train=True,
    shuffle_test=False,
    normalize_input=False,
    num_examples=None,
    test_batch_size=None,
    *,
    train_random_transform=False,
):
    """`dataset` is torchvision's class, or the name of a dataset on the service."""
    name = dataset if isinstance(dataset, str) else _GREY.get(dataset.__name__, dataset.__name__)
    flags = shuffle_train, shuffle_test, train_random_transform, normalize_input
    return _loaders(name.lower(), batch_size, *flags, num_examples, test_batch_size)


cifar_loaders = partial(_loaders, "cifar")
svhn_loaders = partial(_loaders, "svhn")


def get_stats(loader):
    """Return each channel's mean and std over what the loader yields."""
    count, total, squares = 0, 0, 0
    for images, _ in loader:
        values = images.transpose(0, 1).flatten(1).double()
        count += values.shape[1]
        total, squares = total + values.sum(1), squares + values.square().sum(1)
    mean = total / count
    return mean.float(), torch.sqrt(squares / count - mean**2).float()


loaders = {
    **{name: partial(mnist_loaders, name) for name in _GREY.values()},
    "cifar": cifar_loaders,
    "svhn": svhn_loaders,
}
