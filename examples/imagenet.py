"""Train a ResNet on photographs, by the usual recipe of 90 epochs, on any number of ranks.

batchwell import imagenet PATH
torchrun --nproc-per-node 8 examples/imagenet.py
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn import functional as F
from torchvision import models

import batchwell


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="imagenet")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=32, help="for each rank")
    parser.add_argument("--val-split", default="val", help="a stored split, or holdout")
    parser.add_argument("--holdout", type=int, default=0, help="images that leave train for it")
    parser.add_argument("--checkpoint", type=Path, help="saved after each epoch, and resumed")
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with torchrun")
    return parser.parse_args()


@torch.no_grad()
def evaluate(model, loader, device):
    """Return the top-1 accuracy over all ranks, and how many images that is of."""
    model.eval()
    counts = torch.zeros(2, device=device)
    for batch in loader:  # the mask leaves out fillers, so each image counts once
        right = (model(batch.images).argmax(1) == batch.labels) & batch.mask
        counts += torch.stack([right.sum(), batch.mask.sum()])
    distributed.all_reduce(counts)
    return float(counts[0] / counts[1]), int(counts[1])


def main():
    args = parse_arguments()
    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu"
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu else "gloo")

    client = batchwell.Client()
    options = {
        "recipe": "imagenet",
        "batch_size": args.batch_size,
        "holdout": args.holdout,
        "device": device,
    }
    train = client.loader(args.dataset, drop_last=True, **options)
    val = client.loader(args.dataset, split=args.val_split, distributed=True, **options)

    torch.manual_seed(0)
    model = models.get_model(args.model, num_classes=len(train.class_names)).to(device)
    rate = 0.1 * args.batch_size * distributed.get_world_size() / 256
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=30)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": train}
    if args.checkpoint and args.checkpoint.exists():
        for name, state in torch.load(args.checkpoint, map_location=device).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)

    for epoch in range(schedule.last_epoch, args.epochs):
        model.train()
        for images, labels in train:
            with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu):
                loss = F.cross_entropy(parallel(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        for buffer in model.buffers():  # every rank evaluates the model that is saved
            distributed.broadcast(buffer, 0)
        accuracy, count = evaluate(model, val, device)
        if distributed.get_rank() == 0:
            waiting = train.stats.wait_share
            print(f"epoch {epoch}: {accuracy:.1%} right of {count}, {waiting:.0%} waiting for data")
            if args.checkpoint:
                partial = args.checkpoint.with_suffix(".partial")
                torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
                partial.replace(args.checkpoint)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
