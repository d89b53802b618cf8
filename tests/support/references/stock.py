"""torchvision's own dataset, over arrays."""

from torchvision import datasets


def stock_dataset(images, labels, transform=None, target_transform=None):
    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)  # its constructor wants the real files
    dataset.data, dataset.targets = images.transpose(0, 2, 3, 1), labels.tolist()
    dataset.transform, dataset.target_transform = transform, target_transform
    return dataset
