"""Replaces datasets.py of y0ast/Glow-PyTorch. Set BATCHWELL_URL.

The datasets are already preprocessed, and have no noise: the model adds its own.
"""

import torch

import batchwell

n_bits = 8


def _processor():
    return batchwell.Processor(batchwell.Recipe(bits=n_bits, dequantize="edge", low=-0.5, high=0.5))


def preprocess(x):
    return _processor().preprocess(x.reshape(1, 1, -1))[0].reshape(x.shape)


def postprocess(x):
    return _processor().to_uint8(x.reshape(1, 1, -1)).reshape(x.shape)


def one_hot_encode(target):
    return torch.nn.functional.one_hot(torch.as_tensor(target), 10)


def _get(name, augment):
    client = batchwell.Client()
    train = client.dataset(name, recipe="glow", bits=n_bits, augment=augment)
    return (32, 32, 3), 10, train, client.dataset(name, recipe="glow", bits=n_bits, split="test")


def get_CIFAR10(augment, dataroot, download):
    return _get("cifar10", augment)


def get_SVHN(augment, dataroot, download):
    return _get("svhn", augment)
