"""Hashes of what a service gives. It uses only public names, so that it runs on any release.

`python -m tests.released.golden` prints the lines of tests/fixtures/golden-batches.txt.
"""

import hashlib
import itertools
import json
import math
import tempfile
from pathlib import Path

import httpx
import numpy as np
import torch

import batchwell
from tests.support.processes import ServiceProcess, run_cli

PRESETS = ("plain", "raw", "standard", "glow", "d3pm", "crown-ibp", "realnvp", "ddpm")
DTYPES = ("float32", "float16", "bfloat16", "uint8")
NOISES = ("", "&dequantize=uniform", "&gaussian=0.05", "&dequantize=uniform&gaussian=0.05")
# Train comes first, so that a cache that confuses the splits gives the later ones its images.
SPLITS = ("split=train", "holdout=7", "split=holdout&holdout=7", "split=test&augment=true")
SIZES = ("", "&size=7", "&size=21")
# The last four have constants of their own, or are not flipped.
SHAPES = {
    "colour": (3, 12, 19),
    "grey": (1, 9, 7),
    **dict.fromkeys(("cifar10", "cifar100", "svhn"), (3, 4, 4)),
    "mnist": (1, 4, 4),
}


def import_datasets(home):
    for name, (channels, *sides) in SHAPES.items():
        arrays = {}
        for split, count in (("train", 30), ("test", 30)):
            shape = (count, *sides, channels)
            noise = hashlib.shake_128(f"{name} {split}".encode()).digest(math.prod(shape))
            arrays[f"x_{split}"] = np.frombuffer(noise, np.uint8).reshape(shape)
            arrays[f"y_{split}"] = np.arange(count) * 7 % 10
        np.savez(home / "source.npz", **arrays)
        imported = run_cli(home, "import", "noise", home / "source.npz")
        assert imported.returncode == 0, imported.stderr
        (home / "datasets/noise").rename(home / "datasets" / name)  # import would refuse some


def recipes():
    """Yield a dataset's name and a recipe's query."""
    for name, preset in itertools.product(SHAPES, PRESETS):
        yield name, f"recipe={preset}"
    for preset, dtype, noise in itertools.product(PRESETS, DTYPES, NOISES):
        if not (dtype == "uint8" and noise):
            yield "colour", f"recipe={preset}&dtype={dtype}{noise}"
    for query in ("bits=5", "logit=0.95", "recipe=realnvp&bits=3&logit=0.9", "translate=0.3"):
        yield "grey", query
    for preset in ("glow", "crown-ibp"):
        yield "colour", f"recipe={preset}&wire=pixels"


def without_checksum(document):
    """Return a document as it was before frames ended in that tensor."""
    length = int.from_bytes(document[:8], "little")
    header, data = json.loads(document[8 : 8 + length]), document[8 + length :]
    end, _ = header.pop("checksum", {"data_offsets": (None, None)})["data_offsets"]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    return len(text).to_bytes(8, "little") + text + data[:end]


def hash_documents(http, name, recipe):
    """Hash the whole responses for every split and size."""
    digest = hashlib.sha256()
    for split, size in itertools.product(SPLITS, SIZES):
        query = f"{recipe}&{split}{size}&seed={2**40 + 7}&epoch=3&batch_size=16"
        response = http.get(f"/datasets/{name}/batch?{query}").raise_for_status()
        digest.update(without_checksum(response.content))
    return digest.hexdigest()


def hash_tensors(tensors):
    digest = hashlib.sha256()
    for tensor in map(torch.as_tensor, tensors):
        digest.update(f"{tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def hash_loader(client, **options):
    """Hash two epochs of the second of three ranks, which the last step leaves empty."""
    options["advance"] = options.get("split", "train") == "train"  # as when they were pinned
    loader = client.loader(
        "colour", **options, seed=5, batch_size=3, rank=1, world_size=3, limit=28
    )
    batches = [batch.as_dict() for _ in range(2) for batch in loader]
    return hash_tensors(batch[name] for batch in batches for name in sorted(batch))


def hash_dataset(client, **options):
    """Hash two epochs of a seeded DataLoader."""
    torch.manual_seed(5)
    dataset = client.dataset("colour", **options, log_det=True)
    loader = torch.utils.data.DataLoader(dataset, 8, shuffle=True)
    return hash_tensors(tensor for _ in range(2) for batch in loader for tensor in batch)


def hashes(url):
    """Return the hash of every case, by the case's name."""
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        found = {f"{name}?{query}": hash_documents(http, name, query) for name, query in recipes()}
    return found | client_hashes(url)


def client_hashes(url, **more):
    found = {}
    cases = [{"recipe": preset} for preset in PRESETS]
    cases += [{"pad_crop": 2}, {"translate": 0.2}, {"gaussian": 0.1, "split": "test"}]
    cases += [{"recipe": "standard", "dtype": dtype} for dtype in ("float16", "bfloat16")]
    with batchwell.Client(url) as client:
        for options in cases:
            query = "&".join(f"{name}={value}" for name, value in options.items())
            found[f"loader?{query}"] = hash_loader(client, **options, **more)
            found[f"dataset?{query}"] = hash_dataset(client, **options, **more)
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        import_datasets(Path(home))
        with ServiceProcess(home) as service:
            for case, digest in hashes(service.url).items():
                print(digest, case)
