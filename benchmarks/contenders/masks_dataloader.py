"""torch's DataLoader over torchvision's decoder, and v2 on uint8 tensors, as its guide advises."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from torchvision import io, tv_tensors

from benchmarks.contenders import Work, dataloader, masks

SETTINGS = [
    f"{workers}, {decoder}"
    for workers in dataloader.SETTINGS[2:]
    for decoder in ("Pillow", "torchvision.io")
]


def epochs(work: Work, setting: str) -> Iterator[int]:
    transform = masks.v2_transform()

    def load(photo, mask):
        image = (
            Image.open(photo).convert("RGB")
            if "Pillow" in setting
            else io.decode_image(str(photo), "RGB")
        )
        return transform(image, tv_tensors.Mask(np.array(Image.open(mask))))

    return masks.sizes(work, setting, load)
