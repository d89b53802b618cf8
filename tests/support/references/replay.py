"""Replays /draws with torchvision and timm on PIL images, and notes torchvision's calls."""

import hashlib
import inspect
import json
import math
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import PIL
import pytest
import torch
from PIL import Image, ImageFilter
from pydantic_core import to_json
from timm.data.random_erasing import RandomErasing as TimmErasing
from torchvision import transforms
from torchvision.transforms import functional, v2

import batchwell
from batchwell_service.engine.replay import describe_draws
from tests.support.data import dataset_of, make_batch, make_job
from tests.support.references import spec, timm_steps

needs_pillow_13 = pytest.mark.skipif(
    int(PIL.__version__.split(".")[0]) < 13,
    reason="older Pillows resize tall images in another order",
)


def textured(count, shape, seed=0):
    """Noise that does not span all levels, so that autocontrast and equalize have work to do."""
    size = count * math.prod(shape)
    noise = np.frombuffer(hashlib.shake_128(bytes([seed])).digest(2 * size), np.uint8).reshape(
        2, count, *shape
    )
    darkest = np.arange(count, dtype=np.uint8).reshape(-1, 1, 1, 1) * 7 % 64 + 1
    return noise[0] // 2 + noise[1] // 4 + darkest


def as_pil(levels):
    return Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))


def as_levels(picture):
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


def binarize(picture, key, counter):
    levels = as_levels(picture)
    blocks = (spec.philox([block, *counter], key) for block in range(levels.size // 4 + 1))
    words = np.array([word for block in blocks for word in block][: levels.size])
    return as_pil((words * 255 >> 32 < levels.ravel()).reshape(levels.shape) * np.uint8(255))


def pillow_blur(picture, radius):
    return picture.filter(ImageFilter.GaussianBlur(radius))


def erase_with_noise(image, i, j, h, w, key, per):
    shape = (len(image), h, w) if per == "pixel" else (len(image), 1, 1)
    noise = spec.erasing_noise(key, math.prod(shape)).reshape(shape)
    return functional.erase(image, i, j, h, w, torch.tensor(noise))


OWN_FUNCTIONS = {each.__name__: each for each in (binarize, pillow_blur, erase_with_noise)}


def replay(picture, calls, to_values=functional.pil_to_tensor):
    image = picture
    for name, arguments in calls:
        if name.startswith("timm_"):
            image = timm_steps.primitive(name, image, arguments)
            continue
        if "interpolation" in arguments:
            arguments = {
                **arguments,
                "interpolation": transforms.InterpolationMode(arguments["interpolation"]),
            }
        if name.startswith("erase"):
            image = image if torch.is_tensor(image) else to_values(image)
        if name == "erase":
            arguments = {**arguments, "v": torch.tensor(arguments["v"])}
        image = (OWN_FUNCTIONS.get(name) or getattr(functional, name))(image, **arguments)
    return image if torch.is_tensor(image) else to_values(image)


def draws_of(engine, dataset, recipe="raw", **options):
    job = make_job(engine, dataset, recipe, **options)
    return json.loads(to_json(describe_draws(job, job.selection.step)))


def assert_replays(engine, images, ops, **options):
    """The batch must be what torchvision makes of its draws. Return the draws."""
    dataset, options = dataset_of(images), {"ops": ops, "batch_size": len(images), **options}
    batch, draws = (
        make_batch(engine, dataset, "raw", **options),
        draws_of(engine, dataset, **options),
    )
    assert [sample["index"] for sample in draws] == batch["indices"].tolist()
    for ours, sample in zip(batch["images"], draws, strict=True):
        theirs = replay(as_pil(images[sample["index"]]), sample["calls"])
        slack = int("gaussian_blur" in dict(sample["calls"]))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=slack, msg=str(sample))
    return draws


def as_transform(ops, module=transforms):
    """Build torchvision's own steps from the text of a list."""
    if ops.startswith(timm_steps.NAMES):
        return [timm_steps.step_of(ops)]
    for word, member in {
        **{each.value: f"InterpolationMode.{each.name}" for each in transforms.InterpolationMode},
        **{each.value: f"AutoAugmentPolicy.{each.name}" for each in transforms.AutoAugmentPolicy},
    }.items():
        ops = ops.replace(f'"{word}"', member)
    names = {"RandomResize": v2.RandomResize, "ScaleJitter": v2.ScaleJitter}
    names |= {**vars(module), **vars(batchwell.transforms), "TimmErasing": TimmErasing}
    return eval(f"[{ops}]", names)


@contextmanager
def noting_calls(calls):
    """Append each outermost call of torchvision's functional API that changes its image."""
    depth = 0

    def noting(function):
        signature = inspect.signature(function)

        def noted(image, *positional, **named):
            nonlocal depth
            depth += 1
            try:
                result = function(image, *positional, **named)
            finally:
                depth -= 1
            if not (depth or np.array_equal(image, result)):
                bound = signature.bind(image, *positional, **named)
                calls.append((function.__name__, dict(list(bound.arguments.items())[1:])))
            return result

        return noted

    with ExitStack() as stack:
        for name, function in inspect.getmembers(functional, inspect.isfunction):
            if function.__module__ == functional.__name__ and not name.startswith(("_", "get_")):
                stack.enter_context(mock.patch.object(functional, name, noting(function)))
        yield
