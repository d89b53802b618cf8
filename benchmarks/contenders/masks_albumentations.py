"""torch's DataLoader over OpenCV's decoder and Albumentations, on photographs with masks."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from benchmarks.contenders import IMAGENET_MEAN, IMAGENET_STD, Work, dataloader, masks
from benchmarks.contenders.deit_albumentations import ToTensorV2, a, cv2

SETTINGS = dataloader.SETTINGS


def epochs(work: Work, setting: str) -> Iterator[int]:
    cv2.setNumThreads(0)
    crop = a.RandomResizedCrop((masks.SIDE, masks.SIDE), masks.SCALE)
    steps = a.Compose(
        [crop, a.HorizontalFlip(), a.Normalize(IMAGENET_MEAN, IMAGENET_STD), ToTensorV2()]
    )

    def load(photo, mask):
        made = steps(
            image=cv2.imread(str(photo), cv2.IMREAD_COLOR_RGB), mask=np.array(Image.open(mask))
        )
        return made["image"], made["mask"]

    return masks.sizes(work, setting, load)
