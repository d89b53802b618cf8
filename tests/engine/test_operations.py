"""Every operation, against torchvision. A new one adds a line to CASES, and a golden hash."""

import hashlib
import inspect
import itertools
import json
import random

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import Compose, RandomResizedCrop, functional

from batchwell_service.engine.ops.registry import OPERATIONS
from tests.support.data import dataset_of, make_batch, make_job
from tests.support.processes import ROOT
from tests.support.references.replay import (
    as_pil,
    as_transform,
    assert_replays,
    draws_of,
    needs_pillow_13,
    noting_calls,
    replay,
    textured,
)

# Each operation's arguments. The first of them is also held to torchvision's distribution.
CASES = {
    "Resize": [
        "11",
        *(f'(29, 9), "{each}"' for each in ("nearest", "box", "bicubic", "lanczos")),
        "18, max_size=20",
    ],
    "RandomResize": ["9, 30", '12, 14, "bicubic"'],
    "ScaleJitter": ["(30, 20), (0.4, 1.7)", '(16, 16), (1, 2), "nearest"'],
    "CenterCrop": ["(12, 16)", "(20, 30)"],
    "Pad": [
        "(1, 2, 3, 4), 77",
        *(f'(30, 2), 0, "{each}"' for each in ("edge", "reflect", "symmetric")),
    ],
    "RandomCrop": ["(15, 22), (3, 2)", '(30, 26), 1, True, 9, "reflect"'],
    "RandomResizedCrop": [
        "(12, 20)",
        '9, (0.9, 1), (0.2, 0.5), "bicubic"',
        '20, interpolation="nearest"',
    ],
    "RandomResizedCropAndInterpolation": [
        '(12, 20), interpolation="random"',
        '9, (0.9, 1), (0.2, 0.5), "lanczos"',
    ],
    "ResizeKeepRatio": ["(9, 30)", '25, 1, "bicubic"', "(11, 7), 0.3"],
    "CenterCropOrPad": ["(12, 28), 9", '(45, 16), 0, "reflect"'],
    "TrimBorder": ["3"],
    "TimmRandAugment": [
        "9, magnitude_std=0.5",
        '25, 3, 1, magnitude_std="uniform", magnitude_max=20, interpolation="nearest", fill=7',
        '7, 2, 0.9, primitives=("TranslateX", "Posterize", "Color"), choice_weights=(0.5, 0.25, '
        "0.25), translate_const=9",
    ],
    "RandomHorizontalFlip": ["0.3"],
    "RandomVerticalFlip": ["0.7"],
    "RandomRotation": [
        "(-20, 200)",
        '45, "bilinear", center=(3, 4), fill=90',
        '(30, 30), "bicubic", True',
    ],
    "RandomAffine": [
        "10, (0.2, 0.3), (0.7, 1.5), (-9, 5, 0, 20)",
        '0, shear=30, interpolation="bicubic", fill=5',
    ],
    "AdmCrop": ["4", "20"],
    "ColorJitter": ["0.4, (0.2, 3), 1.5, 0.1", "hue=(-0.5, 0.2)"],
    "Grayscale": ["", "3"],
    "RandomGrayscale": [""],
    "GaussianBlur": ["(3, 7), (0.6, 3)", "23"],
    "PillowBlur": ["(0.1, 2)", "7.5"],
    "RandomInvert": [""],
    "RandomPosterize": ["3"],
    "RandomSolarize": ["100.5", "128, 0.9"],
    "RandomAutocontrast": [""],
    "RandomEqualize": [""],
    "RandomAdjustSharpness": ["2.5", "0"],
    "Binarize": [""],
    "RandomApply": ["[RandomInvert(), RandomInvert(), RandomRotation(20)], 0.8"],
    "RandomChoice": ["[RandomInvert(1), RandomVerticalFlip(), RandomPosterize(1, 1)], [1, 2, 5]"],
    "AutoAugment": ['"cifar10"', "", '"svhn", "bilinear", 128'],
    "RandAugment": ["", '3, 6, 7, "bicubic"'],
    "TrivialAugmentWide": ["", '5, "bilinear", 200'],
    "RandomErasing": ["0.8, value=7", "1, (0.5, 1), (1, 9)"],
    "Cutout": ["7", "8, True"],
    "TimmErasing": ['0.8, max_count=3, device="cpu"', "1, 0.3, 0.9, 2, 4, min_count=2"],
}
SHAPES = (3, 17, 23), (1, 40, 19)
GOLDEN = ROOT / "tests/fixtures/golden-operations.json"

every_operation = pytest.mark.parametrize("name", sorted(OPERATIONS))


def lists_of(name):
    to_one_shape = ", CenterCrop(24)" if OPERATIONS[name].after_example else ""
    return [f"{name}({arguments}){to_one_shape}" for arguments in CASES[name]]


def features(calls, image):
    """Return numbers that describe one sample: each call's arguments, and its result."""
    found = {}
    called = (call for call in calls if call[0] not in ("pad", "pil_to_tensor"))
    for place, (function, arguments) in enumerate(called):
        found[place, function] = 1
        for name in arguments.keys() & DRAWN_ARGUMENTS:
            numbers = np.ravel(arguments[name])[: 1 if name == "sigma" else None]
            found |= {(place, function, name, at): each for at, each in enumerate(numbers)}
    if not found:  # coarse, since a blur may be one level off
        rows, columns = (image.float().mean((0, axis)) for axis in (2, 1))
        found = {"height": len(rows), "top": rows[0], "left": columns[0], "whole": rows.mean()}
    return found


DRAWN_ARGUMENTS = {
    *("top", "left", "height", "width", "angle", "translate", "scale", "shear", "sigma", "bits"),
    *(f"{each}_factor" for each in ("brightness", "contrast", "saturation", "hue", "sharpness")),
    *("threshold", "i", "j", "h", "w"),
}


def assert_follows_torchvision(engine, ops, count=1500):
    image = textured(1, SHAPES[0])
    draws = draws_of(engine, dataset_of(image.repeat(count, 0)), ops=ops, batch_size=count)
    steps, picture = as_transform(ops), as_pil(image[0])
    step, kind = Compose(steps), type(steps[0])
    is_torchvisions = kind.__module__.startswith("torchvision") and ".v2." not in kind.__module__
    erases = OPERATIONS[kind.__name__].erases
    ours, theirs, calls = [], [], []
    torch.manual_seed(0), random.seed(0)
    with noting_calls(calls):
        for sample in draws:
            calls.clear()
            result = replay(picture, sample["calls"])
            ours.append(features(calls if is_torchvisions else [], result))
            calls.clear()
            result = (
                step(functional.pil_to_tensor(picture))
                if erases
                else functional.pil_to_tensor(step(picture))
            )
            theirs.append(features(calls if is_torchvisions else [], result))
    for feature in {feature for sample in ours + theirs for feature in sample}:
        # How often it is there, and then how it is distributed when it is.
        some = [
            [float(each[feature]) for each in side if feature in each] for side in (ours, theirs)
        ]
        table = [[len(each), count - len(each)] for each in some]
        assert stats.fisher_exact(table).pvalue > 1e-5, feature
        if all(some):
            assert stats.ks_2samp(*some, method="asymp").pvalue > 1e-5 or some[0] == some[1], (
                feature
            )


def golden_hash(engine, name):
    digest = hashlib.sha256()
    for ops, shape in itertools.product(lists_of(name), SHAPES):
        dataset, options = (
            dataset_of(textured(40, shape)),
            {"ops": ops, "seed": 2**40 + 7, "epoch": 3},
        )
        digest.update(make_job(engine, dataset, **options).image.finish.recipe.ops.encode())
        digest.update(make_batch(engine, dataset, "raw", **options)["images"].numpy().tobytes())
    return digest.hexdigest()


@needs_pillow_13
@every_operation
def test_replaying_its_draws_gives_its_pixels(engine, name):
    for ops, shape in itertools.product(lists_of(name), SHAPES):
        draws = assert_replays(engine, textured(100, shape), ops, seed=1)
        assert shape[0] == 1 or any(sample["calls"] for sample in draws)


@every_operation
@pytest.mark.slow
def test_its_draws_follow_torchvisions_distribution(engine, name):
    assert_follows_torchvision(engine, lists_of(name)[0])


@every_operation
def test_a_sample_does_not_depend_on_its_batch(engine, name):
    dataset = dataset_of(textured(30, SHAPES[0]))
    for ops in lists_of(name):
        whole = make_batch(engine, dataset, ops=ops, shuffle=False)["images"]
        for part in ({"batch_size": 1, "step": 7}, {"batch_size": 4, "rank": 1, "world_size": 3}):
            batch = make_batch(engine, dataset, ops=ops, **part)
            assert torch.equal(batch["images"], whole[batch["indices"]])


@every_operation
def test_it_says_whether_it_is_random(engine, name):
    dataset, ops = dataset_of(textured(30, SHAPES[0])), lists_of(name)[0]
    first, second = (make_batch(engine, dataset, ops=ops, shuffle=False, epoch=n) for n in (0, 1))
    changes = not torch.equal(first["images"], second["images"])
    assert make_job(engine, dataset, ops=ops).plan().is_random == changes


@every_operation
def test_its_golden_hash_holds(engine, name):
    """It covers the canonical spelling too. Never change a hash: published seeds depend on it."""
    found = golden_hash(engine, name)
    assert json.loads(GOLDEN.read_text()).get(name) == found, (
        f'a new operation adds "{name}": "{found}"'
    )


@pytest.mark.parametrize(
    "name", sorted(OPERATIONS.keys() - {"TimmRandAugment"})
)  # timm's takes ops
def test_it_has_torchvisions_arguments_and_defaults(http, name):
    described = http.get("/ops").json()[name]
    example, *_ = as_transform(described["example"])
    arguments = [each for each in described["arguments"] if not each["name"].startswith("mask_")]
    theirs = inspect.signature(type(example)).parameters.values()
    theirs = [each for each in theirs if each.kind == each.POSITIONAL_OR_KEYWORD]
    theirs = [each for each in theirs if not each.name.startswith("random_")]  # ResizeKeepRatio's
    assert [each["name"] for each in arguments] == [each.name for each in theirs]
    for ours, parameter in zip(arguments, theirs, strict=True):
        default = getattr(parameter.default, "value", parameter.default)
        assert ours["required"] == (default is parameter.empty)
        assert ours.get("default", parameter.empty) == (
            list(default) if isinstance(default, tuple) else default
        )


@pytest.mark.parametrize(
    "ops",
    [
        'AutoAugment("imagenet")',
        'AutoAugment("svhn")',
        "RandomResizedCrop(8, (0.9, 1), (0.2, 1))",  # often no attempt fits
        "RandomErasing(1, (0.5, 1), (1, 9))",
        "Cutout(8, True)",
    ],
)
@pytest.mark.slow
def test_more_distributions(engine, ops):
    assert_follows_torchvision(engine, ops)


@pytest.mark.parametrize("shape", [(3, 12, 7), (3, 7, 12)])
def test_a_resized_crop_that_never_fits_takes_torchvisions_centre(engine, shape):
    images = textured(1, shape)
    (sample,) = draws_of(engine, dataset_of(images), ops="RandomResizedCrop(4, (2, 2), (1, 1))")
    box = dict(sample["calls"])["resized_crop"]
    theirs = RandomResizedCrop.get_params(as_pil(images[0]), (2, 2), (1, 1))
    assert tuple(box[side] for side in ("top", "left", "height", "width")) == theirs
