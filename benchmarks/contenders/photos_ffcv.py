"""FFCV, from its own file: of JPEGs that it encodes again at quality 90, or of pixels.

Its batches are NCHW with channels-last strides, which spares it a transposition.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ffcv import DatasetWriter, Loader, fields, transforms
from ffcv.fields import decoders
from ffcv.loader import OrderOption
from torch import Tensor
from torchvision.datasets import ImageFolder
from torchvision.transforms import Resize

from benchmarks.contenders import CORES, CROP, IMAGENET_MEAN, IMAGENET_STD, Work

SETTINGS = [f"{count} threads" for count in sorted({max(1, CORES // 2), CORES})]

_EPOCH_IMAGES = 1_000_000  # it allocates its buffers for each epoch, so a small set is repeated


def _pack(work: Work, dataset: ImageFolder) -> str:
    path = Path(work.home, f"{work.dataset}.beton")
    if not path.exists():
        image = fields.RGBImageField("raw" if work.side else "jpg")
        writer = DatasetWriter(str(path), {"image": image, "label": fields.IntField()})
        writer.from_indexed_dataset(dataset)
    return str(path)


def batches(work: Work, setting: str) -> Iterator[tuple[Tensor, Tensor]]:
    dataset = ImageFolder(work.photos, Resize(work.side) if work.side else None)
    mean, std = (255 * np.array(each) for each in (IMAGENET_MEAN, IMAGENET_STD))
    image = [
        decoders.RandomResizedCropRGBImageDecoder((CROP, CROP)),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(mean, std, np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    label = [decoders.IntDecoder(), transforms.ToTensor(), transforms.Squeeze()]
    loader = Loader(
        _pack(work, dataset),
        work.batch_size,
        num_workers=int(setting.split()[0]),
        os_cache=True,
        order=OrderOption.RANDOM,
        indices=np.arange(max(len(dataset), _EPOCH_IMAGES), dtype=np.uint64) % len(dataset),
        pipelines={"image": image, "label": label},
    )
    while True:
        epoch = iter(loader)
        try:
            yield from epoch
        finally:
            epoch.close()
            epoch.join()  # or its thread would work on during the next setting's trial


def epochs(work: Work, setting: str) -> Iterator[int]:
    for images, _ in batches(work, setting):
        yield len(images)
