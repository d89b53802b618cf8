"""Hands samples and their reference to torch-fidelity, which computes every metric."""

import hashlib
import inspect
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch_fidelity
from torch_fidelity import utils
from torch_fidelity.datasets import ImagesPathDataset
from torch_fidelity.defaults import DEFAULTS
from torch_fidelity.registry import FEATURE_EXTRACTORS_REGISTRY

from batchwell._core.parameters import refuse_unknown
from batchwell._generated.folders import find_pictures
from batchwell._generated.postprocess import Converters
from batchwell._generated.scoring.inputs import (
    ReferenceImages,
    SpooledImages,
    open_samples,
    wait_for_result,
)
from batchwell._generated.scoring.reference import Reference
from batchwell.errors import InvalidInput

_METRICS = ("fid", "kid", "isc", "prc")
_NAMES = {
    torch_fidelity.KEY_METRIC_FID: "fid",
    torch_fidelity.KEY_METRIC_KID_MEAN: "kid",
    torch_fidelity.KEY_METRIC_ISC_MEAN: "isc",
    torch_fidelity.KEY_METRIC_ISC_STD: "isc_std",
    torch_fidelity.KEY_METRIC_PRECISION: "precision",
    torch_fidelity.KEY_METRIC_RECALL: "recall",
    torch_fidelity.KEY_METRIC_F_SCORE: "f_score",
}
_REFUSED = {
    "input1": "the samples are the first argument",
    "input2": "the loader's own images are the reference",
    "input1_cache_name": "later calls would score these samples again, in place of their own",
    "input2_cache_name": "the reference's cache is named by what it holds",
    "ppl": "it needs the model, and not its samples",
    "samples_resize_and_crop": "it would not reach the reference; give the loader size or ops",
}


def score(
    samples: Any,
    reference: Reference,
    converters: Converters,
    device: Any,
    timeout: float | None,
    options: dict[str, Any],
) -> dict[str, float]:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(device)
    given = {name: value for name, value in options.items() if value is not None}
    options = {"fid": True, "kid": True, "cuda": device.type == "cuda", **given}
    if options["cuda"] and not torch.cuda.is_available():
        raise InvalidInput("score was asked to use CUDA, and torch sees no GPU: give device='cpu'")
    on_gpu = options["cuda"] and device.type == "cuda"
    on_device = partial(torch.cuda.device, device) if on_gpu else nullcontext
    # Before the samples, so that a failed download or a wrong path does not waste them.
    with on_device():
        digests = [_digest(name, reference, options) for name in _checked_extractors(options)]
    key = hashlib.sha256(" ".join([reference.key, *digests]).encode()).hexdigest()
    if isinstance(samples, Path):
        wait_for_result(samples, converters, timeout, options.get("verbose", True))
    with tempfile.TemporaryDirectory(prefix="batchwell-") as scratch:
        opened = open_samples(samples, converters, Path(scratch))
        images = _checked_images(opened, reference, options)
        options.setdefault(
            "kid_subset_size", min(DEFAULTS["kid_subset_size"], len(images), reference.count)
        )
        with _apart_from_training(), on_device():
            metrics = torch_fidelity.calculate_metrics(
                input1=images,
                input2=ReferenceImages(reference),
                input2_cache_name=f"batchwell-{key[:32]}",
                **options,
            )
    scores = {ours: float(metrics[theirs]) for theirs, ours in _NAMES.items() if theirs in metrics}
    return {**scores, "samples": len(images)}


@contextmanager
def _apart_from_training() -> Iterator[None]:
    """Leave the trainer's generator alone, and keep its autocast out of the cached features."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([]))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        torch.default_generator.manual_seed(0)  # for any weights that an extractor does not load
        yield


def _checked_extractors(options: dict[str, Any]) -> list[str]:
    """Return those that the metrics use. torch-fidelity would ignore a misspelt option."""
    for name, why in _REFUSED.items():
        if options.get(name):
            raise InvalidInput(f"score does not take {name}: {why}")
    if not (metrics := [name for name in _METRICS if options.get(name)]):
        raise InvalidInput(f"score needs one of {', '.join(_METRICS)} to be true")
    if (given := options.get("feature_extractor")) not in (None, *FEATURE_EXTRACTORS_REGISTRY):
        known = ", ".join(FEATURE_EXTRACTORS_REGISTRY)
        raise InvalidInput(f"feature_extractor={given!r:.80}: use one of {known}")
    names = sorted(
        {
            utils.resolve_feature_extractor(feature_extractor=given, **{each: True})
            for each in metrics
        }
    )
    if len(names) > 1 and options.get("feature_extractor_weights_path"):
        raise InvalidInput(
            "prc uses VGG16 and the other metrics use Inception, so one file cannot hold their "
            "weights: call score again for prc, with fid=False, kid=False and VGG16's file. Or "
            "give feature_extractor, which all metrics then use"
        )
    refuse_unknown(options, [*DEFAULTS, *(each for name in names for each in _parameters(name))])
    return names


def _parameters(extractor: str) -> list[str]:
    return list(inspect.signature(FEATURE_EXTRACTORS_REGISTRY[extractor]).parameters)[2:]


def _checked_images(
    opened: SpooledImages | Path, reference: Reference, options: dict[str, Any]
) -> Any:
    """Return the samples as a torch dataset."""
    sides: tuple[int, ...]
    if isinstance(opened, Path):
        deep, suffixes = options.get("samples_find_deep"), options.get("samples_find_ext")
        pictures, sides = find_pictures(opened, deep, suffixes)
        images = ImagesPathDataset(pictures)
    else:
        images, sides = opened, opened.shape[1:3]
        if opened.shape[3] != reference.image_shape[0]:
            raise InvalidInput(
                f"the samples have {opened.shape[3]} channel(s), and the loader serves "
                f"{reference.image_shape[0]}: score with a loader like the model's own"
            )
    if sides != reference.image_shape[1:]:
        raise InvalidInput(
            f"the samples are {sides[0]}x{sides[1]}, and the loader serves "
            f"{reference.image_shape[1]}x{reference.image_shape[2]}: score with a loader of the "
            "samples' size"
        )
    if min(len(images), reference.count) < 2:
        raise InvalidInput("a score needs at least two samples, and two real images")
    return images


def _digest(extractor: str, reference: Reference, options: dict[str, Any]) -> str:
    """Hash an extractor's weights, and for its code the features that it gives for noise.

    torch-fidelity's own cache goes by the name alone.
    """
    kind = FEATURE_EXTRACTORS_REGISTRY[extractor]
    device = "cuda" if options["cuda"] else "cpu"
    with _apart_from_training(), torch.no_grad():
        module = _built(extractor, options).eval().to(device)
        shape = (2, 3, *reference.image_shape[1:])
        features = module(torch.randint(256, shape, dtype=torch.uint8, device="cpu").to(device))
    named = [name for name in _parameters(extractor) if name != "feature_extractor_weights_path"]
    settings = [(name, options.get(name)) for name in ("cuda", *named)]
    described = torch_fidelity.__version__, extractor, kind.__qualname__, settings
    digest = hashlib.sha256(repr(described).encode())
    # The file too, since an extractor may keep its weights where torch cannot list them.
    if (weights := Path(options.get("feature_extractor_weights_path", ""))).is_file():
        digest.update(weights.read_bytes())
    for tensor in (*module.parameters(), *module.buffers(), *features):
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _built(extractor: str, options: dict[str, Any]) -> Any:
    kind = FEATURE_EXTRACTORS_REGISTRY[extractor]
    try:
        return kind(extractor, list(kind.get_provided_features_list()), **options)
    except RuntimeError as error:
        if not (weights := options.get("feature_extractor_weights_path")):
            raise
        raise InvalidInput(
            f"feature_extractor_weights_path={weights} does not load into {extractor} "
            f"({error!s:.120}): give that extractor's weights, or name theirs as feature_extractor"
        ) from error
