"""Import images with their masks, train a small network, and draw what it predicts.

python examples/segmentation.py PATH

PATH is Pascal VOC's folder, ADE20K's, or one with images/ beside masks/. The id 255 is ignored.
"""

import argparse
import subprocess
import sys

import torch
from torch import nn
from torch.nn import functional as F
from torchvision import tv_tensors
from torchvision.transforms import v2

import batchwell
from batchwell_service import embedded

IGNORED = 255


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--name", default="segmentation-example", help="to store it under")
    parser.add_argument("--size", type=int, default=128, help="of the crops, a multiple of 4")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--output", default="predictions.png")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args()


def block(before, after, stride=1, dilation=1):
    convolution = nn.Conv2d(before, after, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(8, after), nn.ReLU())


def network(classes):
    wide = (block(64, 64, dilation=each) for each in (1, 2, 4, 8))
    head = nn.Conv2d(64, classes, 1), nn.Upsample(scale_factor=4, mode="bilinear")
    return nn.Sequential(block(3, 32, 2), block(32, 64, 2), *wide, *head)


def loaders(client, args):
    values = [v2.RGB(), v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize([0.45], [0.25])]
    augmenting = [
        v2.RandomResize(args.size // 2, args.size * 2),
        v2.RandomCrop(args.size, pad_if_needed=True, fill={tv_tensors.Mask: IGNORED, "others": 0}),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.2, 0.2, 0.2),  # which the masks do not get
    ]
    fixed = [v2.Resize(args.size), v2.CenterCrop(args.size)]
    options = {"columns": ["image", "segmentation"], "batch_size": args.batch_size}
    options |= {"device": args.device}
    splits = client.describe(args.name)["columns"]["segmentation"]["splits"]
    held_out = "val" if "val" in splits else "train"
    return (
        client.loader(
            args.name, transform=v2.Compose(augmenting + values), endless=True, **options
        ),
        client.loader(
            args.name,
            split=held_out,
            transform=v2.Compose(fixed + values),
            shuffle=False,
            **options,
        ),
    )


@torch.no_grad()
def mean_iou(model, loader):
    """The mean over the classes that are present or predicted."""
    counts = torch.zeros(IGNORED * IGNORED, dtype=torch.int64)
    for images, masks in loader:
        pairs = (masks * IGNORED + model(images).argmax(1))[masks != IGNORED]
        counts += pairs.bincount(minlength=len(counts)).cpu()
    confusion = counts.view(IGNORED, IGNORED)
    right = confusion.diagonal()
    return (right / (confusion.sum(0) + confusion.sum(1) - right)).nanmean().item()


def main():
    args = parse_arguments()
    command = [sys.executable, "-m", "batchwell_service", "import", args.name, args.path]
    subprocess.run([*command, "--replace"], check=True)
    torch.manual_seed(0)
    with embedded() as url, batchwell.Client(url) as client:
        train, test = loaders(client, args)
        model = network(IGNORED).to(args.device)
        optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
        print(f"mean IoU before training: {mean_iou(model, test):.4f}")
        for _, (images, masks) in zip(range(args.steps), train, strict=False):
            optimizer.zero_grad()
            F.cross_entropy(model(images), masks, ignore_index=IGNORED).backward()
            optimizer.step()
        print(f"mean IoU after {args.steps} steps: {mean_iou(model, test):.4f}")
        images, _ = next(iter(test))
        test.grid(images, nrow=4, masks=model(images).argmax(1)).save(args.output)


if __name__ == "__main__":
    main()
