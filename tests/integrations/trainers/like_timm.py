"""timm's create_loader, which assigns the dataset's transform."""

import random

import torch
from timm.data import create_loader

from tests.integrations.trainers.both_ways import both_ways, network


@both_ways
def timm(way):
    seen, model = {}, network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    whole = {"scale": (1, 1), "ratio": (1, 1), "hflip": 1.0, "color_jitter": None}
    local = {"train_crop_mode": "rkrc", "auto_augment": "rand-m9", "re_prob": 0.5}
    for name, options in {  # the service would draw other numbers, so its steps here draw none
        "train": {"is_training": True, **local},
        "plain train": {"is_training": True, "use_prefetcher": False, **whole},
        "test": {},
    }.items():
        random.seed(0)
        dataset, cpu = way.dataset(name.split()[-1]), torch.device("cpu")
        for images, labels in create_loader(dataset, 6, 8, device=cpu, num_workers=1, **options):
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model(images), labels)).backward()
            optimizer.step()
            seen.setdefault(name, []).append([loss.item(), images.std().item()])
    return seen
