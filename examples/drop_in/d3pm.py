"""Replaces the data module of ljh0v0/D3PM-Pytorch. Set BATCHWELL_URL.

Images of mixed sizes are resized and cropped to `conf.dataset.resolution`.
"""

from dataclasses import dataclass

import batchwell

TRAINSUBSET = False  # when true, each set is its first 128 images


@dataclass(eq=False)
class ReshapeTransform:
    new_size: tuple[int, ...]

    def __call__(self, img):
        return img.reshape(self.new_size)


@dataclass(eq=False)
class CropTransform:
    bbox: tuple[int, int, int, int]  # left, top, right and bottom, in a PIL image

    def __call__(self, img):
        return img.crop(self.bbox)


def get_train_data(conf):
    client, name = batchwell.Client(), conf.dataset.name.lower()
    options = {"recipe": "d3pm", "limit": 128 if TRAINSUBSET else None}
    for each in client.datasets():
        if (each["name"], each["state"], each["image_shape"]) == (name, "ready", None):
            side = conf.dataset.resolution
            options["ops"] = f"Resize({side}), CenterCrop({side})"
    return client.dataset(name, **options), client.dataset(name, split="test", **options)
