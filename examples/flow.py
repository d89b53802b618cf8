"""Train a small normalizing flow on served batches. Run it again to resume.

python examples/flow.py cifar10 --epochs 3
"""

import argparse
import math
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

import batchwell


class Step(nn.Module):
    """An invertible mix of the channels, then an affine map of one half given the other."""

    def __init__(self, channels, width=64):
        super().__init__()
        self.mix = nn.Parameter(nn.init.orthogonal_(torch.empty(channels, channels)))
        self.net = nn.Sequential(
            nn.Conv2d(channels // 2, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 1),
            nn.ReLU(),
            nn.Conv2d(width, channels, 3, padding=1),
        )
        nn.init.zeros_(self.net[-1].weight)

    def affine(self, given):
        shift, log_scale = self.net(given).chunk(2, 1)
        return shift, 2 * torch.tanh(log_scale / 2)

    def forward(self, x):
        given, rest = F.conv2d(x, self.mix[..., None, None]).chunk(2, 1)
        shift, log_scale = self.affine(given)
        log_det = log_scale.sum((1, 2, 3)) + x[0, 0].numel() * self.mix.slogdet()[1]
        return torch.cat([given, (rest - shift) * log_scale.exp()], 1), log_det

    def inverse(self, z):
        given, rest = z.chunk(2, 1)
        shift, log_scale = self.affine(given)
        mixed = torch.cat([given, rest / log_scale.exp() + shift], 1)
        return F.conv2d(mixed, self.mix.inverse()[..., None, None])


class Flow(nn.Module):
    """Two levels. Each folds 2x2 pixels into channels, then takes four steps."""

    def __init__(self, channels, height, width):
        super().__init__()
        self.levels = nn.ModuleList(
            nn.ModuleList(Step(channels * folded) for _ in range(4)) for folded in (4, 16)
        )
        self.latent_shape = channels * 16, height // 4, width // 4

    def log_prob(self, x):
        total = 0
        for steps in self.levels:
            x = F.pixel_unshuffle(x, 2)
            for step in steps:
                x, log_det = step(x)
                total = total + log_det
        return total - (x.square() + math.log(2 * math.pi)).sum((1, 2, 3)) / 2

    def sample(self, count, device, temperature=0.9):
        x = temperature * torch.randn(count, *self.latent_shape, device=device)
        for steps in reversed(self.levels):
            for step in reversed(steps):
                x = step.inverse(x)
            x = F.pixel_shuffle(x, 2)
        return x


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="shapes")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--size", type=int, help="resize the images")
    parser.add_argument("--limit", type=int, help="use only this many images of each split")
    parser.add_argument("--out", type=Path, help="the default is runs/DATASET")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    out = args.out or Path("runs", args.dataset)
    out.mkdir(parents=True, exist_ok=True)

    client = batchwell.Client()
    options = {"recipe": "realnvp", "size": args.size, "limit": args.limit, "device": args.device}
    train = client.loader(args.dataset, batch_size=64, **options)
    splits = next(each["splits"] for each in client.datasets() if each["name"] == train.name)
    split = next((name for name in ("test", "val") if name in splits), "train")
    test = client.loader(args.dataset, split=split, augment=False, **options)
    if train.image_shape[1] % 4 or train.image_shape[2] % 4:
        parser.error(f"the images are {train.image_shape}: give a --size that 4 divides")

    torch.manual_seed(0)
    flow = Flow(*train.image_shape).to(args.device)
    optimizer = torch.optim.Adam(flow.parameters(), 1e-3)
    parts = {"flow": flow, "optimizer": optimizer, "loader": train}
    if (out / "checkpoint.pt").exists():
        for name, state in torch.load(out / "checkpoint.pt", args.device).items():
            parts[name].load_state_dict(state)
        print("resumed at epoch {epoch}, sample {offset}".format(**train.state_dict()))

    def save():
        torch.save({name: part.state_dict() for name, part in parts.items()}, out / "partial.pt")
        (out / "partial.pt").replace(out / "checkpoint.pt")

    for epoch in range(train.state_dict()["epoch"], args.epochs):
        train.set_epoch(epoch)
        for step, batch in enumerate(train, 1):
            optimizer.zero_grad()
            train.bits_per_dim(flow.log_prob(batch.images), batch.log_det).mean().backward()
            nn.utils.clip_grad_norm_(flow.parameters(), 1)
            optimizer.step()
            if step % 100 == 0:
                save()
        save()
        with torch.no_grad():
            scores = [test.bits_per_dim(flow.log_prob(each.images), each.log_det) for each in test]
            train.grid(flow.sample(64, args.device), zoom=2).save(out / "samples.png")
        print(f"epoch {epoch}: {torch.cat(scores).mean():.3f} bits/dim on {split}", flush=True)


if __name__ == "__main__":
    main()
