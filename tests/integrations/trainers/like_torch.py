"""A plain loop, and DistributedDataParallel with a DistributedSampler."""

import torch
from torch import distributed
from torch.utils.data import DistributedSampler
from torchvision import transforms as T

from tests.integrations.trainers.both_ways import OneLine, network, report, three_ways

distributed.init_process_group("gloo")


def train(model, loader):
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), []
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 2 * len(loader))
    for epoch in range(2):
        if isinstance(loader.sampler, DistributedSampler):
            loader.sampler.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            guesses = model(torch.nn.functional.dropout(images, 0.1))
            (loss := torch.nn.functional.cross_entropy(guesses, labels)).backward()
            optimizer.step(), schedule.step()
            seen.append([loss.item(), schedule.get_last_lr()[0], len(labels)])
    return seen


@three_ways
def plain(way):
    return train(network(), way.dataloader("train", batch_size=8, shuffle=True, num_workers=1))


@three_ways
def ddp(way):
    loader = way.dataloader("train", batch_size=8, sampler=DistributedSampler(range(101)))
    return train(torch.nn.parallel.DistributedDataParallel(network()), loader)


def draws():
    """All images are alike, and so is each rank's seed."""
    torch.manual_seed(0)
    loader = OneLine().dataloader("train", batch_size=8, sampler=DistributedSampler(range(101)))
    loader.dataset.data = loader.dataset.data[[0] * 101]
    loader.dataset.transform = T.Compose([T.RandomCrop(4), T.PILToTensor()])
    return [torch.cat([images for images, _ in loader]).sum((1, 2, 3)).tolist() for _ in range(2)]


report("draws", [draws(), draws()])
distributed.barrier()
distributed.destroy_process_group()
