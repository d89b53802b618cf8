"""Encode a dataset and its mirror images with a VAE once, and train a flow model on the latents.

pip install diffusers
batchwell import flowers PATH
python examples/latents.py flowers

After a kill, run it again: the encoding goes on from where it was. Under torchrun, the ranks share
the encoding, and the first then trains.
"""

import argparse
import os

import torch
from diffusers import AutoencoderKL
from torch import nn
from torch.nn import functional as F
from torchvision import transforms as T

import batchwell


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--vae", default="stabilityai/sd-vae-ft-ema")
    parser.add_argument("--size", type=int, default=256, help="of the images that are encoded")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--output", default="latents.png")
    return parser.parse_args()


class Velocity(nn.Module):
    """Predicts x - noise from their mixture at the time t."""

    def __init__(self, channels, classes, width=96):
        super().__init__()
        self.first = nn.Conv2d(channels, width, 3, padding=1)
        self.time, self.label = nn.Linear(1, width), nn.Embedding(classes + 1, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, width, 3, 1, n, n))
            for n in (1, 2, 4, 1)
        )
        self.last = nn.Conv2d(width, channels, 3, padding=1)

    def forward(self, x, t, labels):
        h, condition = self.first(x), self.time(t[:, None]) + self.label(labels + 1)
        for block in self.blocks:
            h = h + block(h + condition[..., None, None])
        return self.last(h)


def main():
    args = parse_arguments()
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    vae = AutoencoderKL.from_pretrained(args.vae).to(device).requires_grad_(False)
    scale, client = vae.config.scaling_factor, batchwell.Client()

    def encode(batch):
        posterior = vae.encode(batch.images).latent_dist
        return {"mean": posterior.mean, "std": posterior.std}

    crop, values = (
        [T.Resize(args.size), T.CenterCrop(args.size)],
        [T.ToTensor(), T.Normalize(0.5, 0.5)],
    )
    plain = T.Compose([*crop, *values])
    mirrored = T.Compose([*crop, T.RandomHorizontalFlip(p=1), *values])
    # With the same key and transforms, a second run finds the columns there, and returns at once.
    options = {"transform": [plain, mirrored], "batch_size": 8, "device": device}
    client.add_columns(args.dataset, encode, key=args.vae, **options)
    if "RANK" in os.environ:
        torch.distributed.destroy_process_group()
    if int(os.environ.get("RANK", 0)):
        return

    torch.manual_seed(0)
    options = {
        "batch_size": args.batch_size,
        "endless": True,
        "distributed": False,
        "device": device,
    }
    loader = client.loader(args.dataset, columns=["mean", "std", "label"], **options)
    model = Velocity(vae.config.latent_channels, len(loader.class_names)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for step, (mean, std, labels) in zip(range(args.steps), loader, strict=False):
        x = scale * (mean + std * torch.randn_like(std))
        noise, t = torch.randn_like(x), torch.rand(len(x), device=device)
        loss = F.mse_loss(model(torch.lerp(noise, x, t.view(-1, 1, 1, 1)), t, labels), x - noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0 or step == args.steps - 1:
            print(f"step {step}: loss {loss.item():.3f}")

    with torch.no_grad():
        x, labels = torch.randn_like(x[:8]), labels[:8]
        for t in torch.arange(50, device=device) / 50:
            x += model(x, t.expand(len(x)), labels) / 50
        samples = vae.decode(x / scale).sample
    client.dataset(args.dataset, transform=plain).grid(samples, nrow=4).save(args.output)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
