"""Train a small text-to-image flow model on photographs in their own proportions.

pip install diffusers
batchwell import coco PATH    # or any photographs with captions
torchrun --nproc-per-node 2 examples/text_to_image.py coco

It encodes each photograph once, in its bucket. After a kill, run it again with any number of ranks:
the encoding and the training both go on from where they were.
"""

import argparse
import os
import zlib
from pathlib import Path

import torch
from diffusers import AutoencoderKL
from torch import distributed, nn
from torch.nn import functional as F

import batchwell

SDXL = [(1024, 1024), (896, 1152), (1152, 896), (768, 1344), (1344, 768), (640, 1536), (1536, 640)]
WORDS = 4096  # that a caption's words are hashed to


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--vae", default="stabilityai/sd-vae-ft-ema")
    parser.add_argument("--shrink", type=int, default=4, help="divides the sides of SDXL's buckets")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=8, help="for each rank")
    parser.add_argument("--save-every", type=int, default=100)
    parser.add_argument("--checkpoint", type=Path, default="text_to_image.pt")
    parser.add_argument("--prompt", default="a cat on a table")
    parser.add_argument("--output", default="text_to_image.png")
    return parser.parse_args()


class Velocity(nn.Module):
    """Predicts x - noise. As in SDXL, it is told each photograph's size and its crop's corner."""

    def __init__(self, channels, width=64):
        super().__init__()
        self.first, self.last = (
            nn.Conv2d(*each, 3, padding=1) for each in ((channels, width), (width, channels))
        )
        self.words, self.numbers = nn.EmbeddingBag(WORDS, width), nn.Linear(5, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, width, 3, 1, n, n))
            for n in (1, 2, 4, 1)
        )

    def forward(self, x, t, captions, sizes, corners):
        words = [[zlib.crc32(w.encode()) % WORDS for w in c.lower().split()] for c in captions]
        starts = torch.tensor([0, *map(len, words[:-1])], device=x.device).cumsum(0)
        ids = torch.tensor([each for some in words for each in some], device=x.device).long()
        numbers = torch.cat([t[:, None], sizes / 1024, corners / 1024], 1)
        h, condition = self.first(x), self.words(ids, starts) + self.numbers(numbers)
        for block in self.blocks:
            h = h + block(h + condition[..., None, None])
        return self.last(h)


def main():
    args = parse_arguments()
    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    vae = AutoencoderKL.from_pretrained(args.vae).to(device).requires_grad_(False)
    scale, client, rank = vae.config.scaling_factor, batchwell.Client(), distributed.get_rank()
    buckets = [(height // args.shrink, width // args.shrink) for height, width in SDXL]
    options = {"buckets": buckets, "batch_size": args.batch_size, "device": device}

    def encode(batch):
        return {"latent": scale * vae.encode(batch.images).latent_dist.mean}

    client.add_columns(args.dataset, encode, columns=["image"], low=-1, key=args.vae, **options)

    torch.manual_seed(0)
    columns = ["latent", "caption", "original_size", "crop_top_left"]
    loader = client.loader(args.dataset, columns=columns, endless=True, seed=0, **options)
    model = Velocity(vae.config.latent_channels).to(device)
    optimizer, first = torch.optim.AdamW(model.parameters(), 1e-3), 0
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location=device)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first = saved["step"]
    parallel = nn.parallel.DistributedDataParallel(model)

    for step, (x, *conditions) in zip(range(first + 1, args.steps + 1), loader, strict=False):
        torch.manual_seed(step * distributed.get_world_size() + rank)  # the same after a resume
        noise, t = torch.randn_like(x), torch.rand(len(x), device=device)
        mixture = torch.lerp(noise, x, t.view(-1, 1, 1, 1))
        loss = F.mse_loss(parallel(mixture, t, *conditions), x - noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and (step % args.save_every == 0 or step == args.steps):
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({**states, "step": step}, partial := args.checkpoint.with_suffix(".partial"))
            partial.replace(args.checkpoint)
            print(f"step {step}: latents {tuple(x.shape[2:])}, loss {loss.item():.6f}", flush=True)

    if rank == 0:
        sides = [side // 2 ** (len(vae.config.block_out_channels) - 1) for side in buckets[1]]
        x = torch.randn(2, vae.config.latent_channels, *sides, device=device)
        sizes = torch.tensor([SDXL[1]] * 2, device=device)
        with torch.no_grad():
            for t in torch.arange(25, device=device) / 25:
                x += model(x, t.expand(2), [args.prompt] * 2, sizes, 0 * sizes) / 25
            samples = vae.decode(x / scale).sample
        photographs = client.loader(args.dataset, low=-1, distributed=False, **options)
        photographs.grid(samples).save(args.output)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
