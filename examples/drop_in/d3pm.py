"""Replaces the data module of ljh0v0/D3PM-Pytorch. Set BATCHWELL_URL.

Images of mixed sizes are resized and cropped to `conf.dataset.resolution`.
"""

import batchwell

TRAINSUBSET = False  # when true, train is its first 128 images


def get_train_data(conf):
    client, name = batchwell.Client(), conf.dataset.name.lower()
    options = {"recipe": "d3pm"}
    for each in client.datasets():
        if (each["name"], each["state"], each["image_shape"]) == (name, "ready", None):
            side = conf.dataset.resolution
            options["ops"] = f"Resize({side}), CenterCrop({side})"
    train = client.dataset(name, limit=128 if TRAINSUBSET else None, **options)
    return train, client.dataset(name, split="test", **options)
