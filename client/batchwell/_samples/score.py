"""Hands samples and their reference to torch-fidelity, which computes every metric."""

import hashlib
import inspect
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
import torch_fidelity
from torch_fidelity import utils
from torch_fidelity.defaults import DEFAULTS
from torch_fidelity.registry import FEATURE_EXTRACTORS_REGISTRY

from batchwell._protocol.parameters import refuse_unknown
from batchwell._samples.postprocess import Converters
from batchwell._samples.reference import Reference
from batchwell._samples.scored import ReferenceImages, open_samples, sides_of, wait_for_result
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
    # Before the samples, so that a failed download or a wrong path does not waste them.
    digests = [_digest(name, options) for name in _checked_extractors(options)]
    key = hashlib.sha256(" ".join([reference.key, *digests]).encode()).hexdigest()
    if isinstance(samples, Path):
        wait_for_result(samples, converters, timeout, options.get("verbose", True))
    on_gpu = options["cuda"] and device.type == "cuda"
    with tempfile.TemporaryDirectory(prefix="batchwell-") as scratch:
        opened = open_samples(samples, converters, Path(scratch))
        count = _checked_count(opened, reference, options)
        options.setdefault(
            "kid_subset_size", min(DEFAULTS["kid_subset_size"], count, reference.count)
        )
        with _apart_from_training(), torch.cuda.device(device) if on_gpu else nullcontext():
            metrics = torch_fidelity.calculate_metrics(
                input1=str(opened) if isinstance(opened, Path) else opened,
                input2=ReferenceImages(reference),
                input2_cache_name=f"batchwell-{key[:32]}",
                **options,
            )
    return {ours: float(metrics[theirs]) for theirs, ours in _NAMES.items() if theirs in metrics}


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
    refuse_unknown(options, [*DEFAULTS, *(each for name in names for each in _parameters(name))])
    return names


def _parameters(extractor: str) -> list[str]:
    return list(inspect.signature(FEATURE_EXTRACTORS_REGISTRY[extractor]).parameters)[2:]


def _checked_count(opened: Any, reference: Reference, options: dict[str, Any]) -> int:
    if isinstance(opened, Path):
        finding = {**DEFAULTS, **options}
        deep, suffixes = finding["samples_find_deep"], finding["samples_find_ext"]
        if not (pictures := utils.glob_samples_paths(str(opened), deep, suffixes, verbose=False)):
            raise InvalidInput(
                "the samples hold no picture. For subfolders, give samples_find_deep"
            )
        count, sides = len(pictures), sides_of(pictures[0])
        if odd := next((each for each in pictures if sides_of(each) != sides), None):
            raise InvalidInput(
                f"{odd} and {pictures[0]} differ in size: keep only the samples there"
            )
    else:
        count, sides = opened.shape[0], opened.shape[1:3]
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
    if min(count, reference.count) < 2:
        raise InvalidInput("a score needs at least two samples, and two real images")
    return int(count)


def _digest(extractor: str, options: dict[str, Any]) -> str:
    """Hash an extractor's weights. torch-fidelity's own cache goes by its name alone."""
    kind = FEATURE_EXTRACTORS_REGISTRY[extractor]
    layers = list(kind.get_provided_features_list())
    with _apart_from_training():
        module = kind(extractor, layers, **options)
    named = [name for name in _parameters(extractor) if name != "feature_extractor_weights_path"]
    settings = [(name, options.get(name)) for name in ("cuda", *named)]
    described = torch_fidelity.__version__, extractor, kind.__qualname__, settings
    digest = hashlib.sha256(repr(described).encode())
    # The file too, since an extractor may keep its weights where torch cannot list them.
    if (weights := Path(options.get("feature_extractor_weights_path", ""))).is_file():
        digest.update(weights.read_bytes())
    for tensor in (*module.parameters(), *module.buffers()):
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
