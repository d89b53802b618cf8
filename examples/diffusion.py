"""Train a small flow-matching model, collect its samples and score them. Run it again to resume.

python examples/diffusion.py mnist
torchrun --nproc-per-node 2 examples/diffusion.py cifar10 --steps 20000 --samples 50000
"""

import argparse
import copy
import json
import os
import zlib
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

import batchwell

EMBEDDING = 128


class Block(nn.Module):
    """Two convolutions, with the time and the class as a scale and a shift between them."""

    def __init__(self, channels):
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.norm, self.condition = nn.GroupNorm(8, channels), nn.Linear(EMBEDDING, 2 * channels)
        nn.init.zeros_(self.second.weight)

    def forward(self, x, embedding):
        scale, shift = self.condition(embedding)[..., None, None].chunk(2, 1)
        return x + self.second(F.silu(self.norm(self.first(x)) * (1 + scale) + shift))


class Velocity(nn.Module):
    """A U-Net of two levels. It predicts image - noise at x = t image + (1 - t) noise."""

    def __init__(self, shape, classes, width=48):
        super().__init__()
        self.shape, channels = shape, shape[0]
        self.time = nn.Sequential(nn.Linear(16, EMBEDDING), nn.SiLU())
        self.label = nn.Embedding(classes + 1, EMBEDDING)  # the first stands for no label
        self.place = nn.Parameter(torch.zeros(width, shape[1] // 2, shape[2] // 2))
        self.inward = nn.Conv2d(channels, width, 4, stride=2, padding=1)
        self.down = nn.Conv2d(width, 2 * width, 2, stride=2)
        self.up = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.outward = nn.ConvTranspose2d(width, channels, 4, stride=2, padding=1)
        self.blocks = nn.ModuleList(Block(width * factor) for factor in (1, 2, 2, 1))

    def forward(self, x, t, labels):
        waves = torch.cos(t[:, None] * torch.arange(1, 17, device=t.device))
        embedding = F.silu(self.time(waves) + self.label(labels + 1))
        first, second, third, fourth = self.blocks
        fine = first(self.inward(x) + self.place, embedding)
        coarse = third(second(self.down(fine), embedding), embedding)
        return self.outward(fourth(fine + self.up(coarse), embedding))

    @torch.no_grad()
    def sample(self, seeds, steps=20):
        """Follow the flow from each seed's own noise, so that any rank can make any sample."""
        device, seeds = self.place.device, [int(seed) for seed in seeds]
        generators = (torch.Generator().manual_seed(seed) for seed in seeds)
        x = torch.stack([torch.randn(self.shape, generator=each) for each in generators]).to(device)
        classes = self.label.num_embeddings - 1
        labels = torch.tensor([seed % classes if classes else -1 for seed in seeds], device=device)
        for step in range(steps):
            x += self(x, torch.full((len(x),), step / steps, device=device), labels) / steps
        return x


def train(model, loader, steps, out, rank):
    """Return the average of the model's weights over its recent steps, and how many it has had."""
    average = copy.deepcopy(model)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, betas=(0.9, 0.99))
    parts, step = {"model": model, "average": average, "optimizer": optimizer, "loader": loader}, 0
    if (out / "checkpoint.pt").exists():
        states = torch.load(out / "checkpoint.pt", model.place.device)
        step = states.pop("step")
        for name, state in states.items():
            parts[name].load_state_dict(state)
        print(f"resumed at step {step}", flush=True)
    network = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    for images, labels in islice(loader, max(0, steps - step)):
        step += 1
        torch.manual_seed(1_000_003 * step + rank)  # so a resumed run draws the same noise
        noise, t = (
            torch.randn_like(images),
            torch.randn(len(images), device=images.device).sigmoid(),
        )
        mixed = torch.lerp(noise, images, t[:, None, None, None])
        loss = F.mse_loss(network(mixed, t, labels), images - noise)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
            slow.data.lerp_(fast.data, max(1e-3, 10 / (step + 9)))
        if rank == 0 and (step % 200 == 0 or step == steps):
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"step": step, **states}, out / "partial.pt")
            (out / "partial.pt").replace(out / "checkpoint.pt")
            loader.grid(average.sample(range(100)), nrow=10, zoom=2).save(out / "samples.png")
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
    return average, step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="shapes")
    parser.add_argument("--steps", type=int, default=1600)
    parser.add_argument("--samples", type=int, default=1000, help="how many to collect and score")
    parser.add_argument("--size", type=int, help="resize the images")
    parser.add_argument(
        "--score", type=json.loads, default={}, help="score's options as JSON, or null to skip it"
    )
    parser.add_argument("--out", type=Path, help="the default is runs/DATASET")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    out = args.out or Path("runs", args.dataset)
    out.mkdir(parents=True, exist_ok=True)
    rank = int(os.environ.get("RANK", 0))
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
        if args.device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))

    client, options = (
        batchwell.Client(),
        {"recipe": "ddpm", "size": args.size, "device": args.device},
    )
    loader = client.loader(args.dataset, batch_size=64, endless=True, **options)
    if loader.image_shape[1] % 4 or loader.image_shape[2] % 4:
        parser.error(f"the images are {loader.image_shape}: give a --size that 4 divides")
    torch.manual_seed(0)
    model = Velocity(loader.image_shape, len(loader.class_names)).to(args.device)
    model, step = train(model, loader, args.steps, out, rank)

    # Other weights get another path, and the key spares a resumed run from checking its samples.
    weights = zlib.crc32(model.outward.weight.numpy(force=True).tobytes())
    path = out / f"{args.samples}-samples-at-step-{step}-{weights:08x}.npz"
    with loader.collect(path, total=args.samples, key=weights) as samples:
        for numbers in samples.missing(batch_size=100):
            samples.add(numbers, model.sample(seeds=numbers))
    if dist.is_initialized():
        dist.destroy_process_group()
    if rank == 0 and args.score is not None:
        # A paper scores against the whole split. On a CPU that takes hours, so this takes as many
        # real images as samples: a holdout is a random choice of them.
        real = min(args.samples, len(loader.dataset) - 1)
        reference = client.loader(args.dataset, split="holdout", holdout=real, **options)
        print(json.dumps(reference.score(path, **args.score)))


if __name__ == "__main__":
    main()
