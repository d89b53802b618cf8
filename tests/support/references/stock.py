"""torchvision's own datasets, over arrays."""

import numpy as np
import torch
from torchvision import datasets


def stock_dataset(images, labels, transform=None, target_transform=None, kind="CIFAR10"):
    """The images are NCHW. Each kind holds them as its constructor would."""
    cls = getattr(datasets, kind)
    dataset = cls.__new__(cls)  # its constructor wants the real files
    if kind == "SVHN":
        dataset.data, dataset.labels = np.asfortranarray(images.T).T, labels.copy()
    elif kind.endswith("MNIST"):
        dataset.data, dataset.targets = torch.tensor(images[:, 0]), torch.tensor(labels)
    else:
        dataset.data, dataset.targets = images.transpose(0, 2, 3, 1), labels.tolist()
    dataset.transform, dataset.target_transform = transform, target_transform
    return dataset
