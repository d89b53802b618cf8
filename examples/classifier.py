"""Train a small classifier on any number of ranks.

torchrun --nproc-per-node 2 examples/classifier.py cifar10 --checkpoint classifier.pt
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn import functional as F

import batchwell


def network(channels, classes):
    layers = []
    for width in (32, 64, 128):
        layers += [nn.Conv2d(channels, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU()]
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(512, classes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="shapes")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--test-split", default="test")
    parser.add_argument("--limit", type=int, help="train on only so many images")
    parser.add_argument("--checkpoint", type=Path, help="saved as it goes, and resumed")
    parser.add_argument("--save-every", type=int, default=50, help="steps")
    args = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with torchrun")
    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu"
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu else "gloo")

    client = batchwell.Client()
    options = {"recipe": "crown-ibp", "batch_size": 64, "device": device}
    train = client.loader(args.dataset, limit=args.limit, **options)  # sharded by the group
    test = client.loader(args.dataset, split=args.test_split, distributed=True, **options)

    torch.manual_seed(0)  # the order and the augmentation follow it too
    model = network(train.image_shape[0], len(train.class_names)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": train}
    if args.checkpoint and args.checkpoint.exists():
        for name, state in torch.load(args.checkpoint, map_location=device).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)

    def save():
        if args.checkpoint and distributed.get_rank() == 0:
            partial = args.checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
            partial.replace(args.checkpoint)

    for epoch in range(train.state_dict()["epoch"], args.epochs):
        train.set_epoch(epoch)
        model.train()
        for step, batch in enumerate(train, 1):
            losses = F.cross_entropy(
                parallel(batch.images), batch.labels, ignore_index=-1, reduction="none"
            )
            optimizer.zero_grad()
            (losses * batch.mask).mean().backward()
            optimizer.step()
            if step % args.save_every == 0:
                save()
        save()

        model.eval()
        counts = torch.zeros(2, device=device)
        with torch.no_grad():
            for batch in test:  # the mask leaves out fillers, so each sample counts once
                right = (model(batch.images).argmax(1) == batch.labels) & batch.mask
                counts += torch.stack([right.sum(), batch.mask.sum()])
        distributed.all_reduce(counts)
        if distributed.get_rank() == 0:
            print(f"epoch {epoch}: {counts[0] / counts[1]:.1%} right of {counts[1]:.0f}")
    distributed.barrier()  # gloo aborts a process that exits while it lets go of a tensor
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
