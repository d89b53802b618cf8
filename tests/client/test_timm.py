"""timm's transforms and torchvision's presets on the service, against the originals."""

import functools
import inspect
import pickle
import random
from collections import defaultdict

import httpx
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy import stats
from timm.data import auto_augment, create_transform
from timm.data import transforms as timm_transforms
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.models import ResNet50_Weights, Swin_T_Weights
from torchvision.transforms import v2

import batchwell
from batchwell._planning.transforms.steps import UnknownStep
from batchwell._planning.transforms.translation import Translator
from batchwell_service.engine.ops.choice.timm_primitives import PRIMITIVES, WARPS
from batchwell_service.engine.ops.registry import OPERATIONS, describe
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.data import dataset_of, make_job, random_split
from tests.support.processes import ServiceProcess
from tests.support.references.replay import (
    as_pil,
    assert_replays,
    draws_of,
    needs_pillow_13,
    replay,
    textured,
)
from tests.support.references.stock import stock_dataset

DEIT = {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic"}
UNLIKELY = 1e-5


def translate(*steps, channels=3):
    translator = Translator({name: describe(name) for name in OPERATIONS})
    return list(translator.translations(steps, channels))[-1]


def policy(config="rand-m9-inc1", **hparams):
    return auto_augment.rand_augment_transform(config, {"img_mean": (9, 99, 200), **hparams})


@pytest.mark.parametrize("name", sorted(auto_augment.NAME_TO_OP.keys() - {"GaussianBlurRand"}))
def test_a_primitive_replays_with_timms_function(engine, name):
    """Magnitudes pass 10, and are clipped to 0 and to 30, which turns by a right angle."""
    ops = (
        f'TimmRandAugment(12, 1, 1, 12, 30, "{name}", translate_const=4.1, translate_pct=0.3, '
        'interpolation=("nearest", "bilinear", "bicubic"), fill={})'
    )
    for shape, fill in [((3, 17, 23), (9, 99, 200)), ((1, 30, 30), 77), ((3, 2, 3), 5)]:
        for images in (textured(150, shape), random_split(50, shape)[0]):
            draws = assert_replays(engine, images, ops.format(fill))
            calls = [call for sample in draws for call in sample["calls"]]
            expected = f"timm_{auto_augment.NAME_TO_OP[name].__name__}"
            assert [function for function, _ in calls] == [expected] * len(images)
            filters = {arguments.get("resample") for _, arguments in calls}
            assert filters == ({0, 2, 3} if name in WARPS else {None})


@pytest.mark.parametrize("name", [name for name, each in PRIMITIVES.items() if each.formula])
def test_a_fixed_magnitude_gives_timms_arguments_to_the_bit(engine, name):
    dataset, hparams = dataset_of(textured(30, (1, 3, 3))), {"translate_const": 101}
    random.seed(0)
    for magnitude in [*range(16), 2.5, 30]:
        ops = f'TimmRandAugment({magnitude}, 1, 1, 0, 30, "{name}", translate_const=101)'
        draws = draws_of(engine, dataset, ops=ops)
        ours = {sample["calls"][0][1][PRIMITIVES[name].argument] for sample in draws}
        assert ours == {auto_augment.LEVEL_TO_ARG[name](magnitude, hparams)[0] for _ in draws}


@needs_pillow_13
@pytest.mark.parametrize("name", ["nearest", "box", "bilinear", "bicubic", "lanczos", "random"])
def test_the_crop_replays_with_timms_step(engine, name):
    """timm's step is given our box and filter, so it is its own call that makes the pixels."""
    step = timm_transforms.RandomResizedCropAndInterpolation((12, 20), interpolation=name)
    images, (ops,) = textured(40, (3, 17, 23)), translate(step).ops
    filters = set()
    for sample in assert_replays(engine, images, ops):
        ((_, call),), picture = sample["calls"], as_pil(images[sample["index"]])
        box = [call[side] for side in ("top", "left", "height", "width")]
        step.get_params = lambda *_, box=box: box
        step.interpolation = timm_transforms.str_to_interp_mode(call["interpolation"])
        assert step(picture) == replay(picture, sample["calls"], lambda image: image)
        filters.add(call["interpolation"])
    assert filters == ({"bilinear", "bicubic"} if name == "random" else {name})


def assert_alike(ours, theirs):
    """Each is a dict of numbers for each sample. A key must be as frequent, and spread alike."""
    columns = defaultdict(lambda: ([], []))
    for side, samples in enumerate((ours, theirs)):
        for sample in samples:
            for key, number in sample.items():
                columns[key][side].append(float(number))
    for key, some in columns.items():
        table = [[len(each), len(ours) - len(each)] for each in some]
        assert stats.fisher_exact(table).pvalue > UNLIKELY, key
        if min(map(len, some)) > 5 and len({*some[0], *some[1]}) > 1:
            assert stats.ks_2samp(*some, method="asymp").pvalue > UNLIKELY, key


def features(calls):
    """Each call in its place, its arguments, and how they go with each other and with the last."""
    found = {"calls": len(calls), "different": len({name for name, _ in calls})}
    numbers = []
    for place, (name, arguments) in enumerate(calls):
        found[place, name] = 1
        warping = arguments.get("resample"), tuple(arguments.get("fillcolor", ()))
        for key in arguments.keys() - {"resample", "fillcolor"}:
            found[name, key, warping] = arguments[key]
            numbers.append(arguments[key])
    if len(numbers) > 1:
        found["same sign"] = numbers[0] * numbers[1] > 0
    return found


def timms_calls(step, count):
    """Run timm's step with functions that only note their arguments."""

    def note(function, calls, *arguments, **warping):
        named = dict(zip(list(inspect.signature(function).parameters)[1:], arguments, strict=False))
        if "kwargs" in inspect.signature(function).parameters:
            auto_augment._check_args_tf(warping)
            named |= warping
        return [*calls, (f"timm_{function.__name__}", named)]

    for op in step.ops:
        op.aug_fn = functools.partial(note, op.aug_fn)
    random.seed(0), np.random.seed(0)
    return [step([]) for _ in range(count)]


@pytest.mark.parametrize(
    ("config", "hparams"),
    [
        ("rand-m9-mstd0.5-inc1", {"interpolation": Image.Resampling.BICUBIC}),
        ("rand", {}),
        ("rand-m7-n3-p0.8-mstd2", {"translate_pct": 0.2}),
        ("rand-m15-n4-mstd101-mmax12-inc1", {}),
        ("rand-m20-n1-p1-mstd5-mmax30", {}),
        ("rand-m6-n3-mstd1-tweights", {}),
        ("rand-m8-n1-p1-mstd3-t3a", {}),
        ("rand-m8-n5-p1-mstd1-t3aw", {}),
    ],
)
def test_a_policys_draws_follow_timms(engine, config, hparams):
    step, count = policy(config, **hparams), 6000
    (ops,), dataset = translate(step).ops, dataset_of(np.zeros((count, 3, 2, 2), np.uint8))
    ours = [sample["calls"] for sample in draws_of(engine, dataset, ops=ops, batch_size=count)]
    assert_alike(list(map(features, ours)), list(map(features, timms_calls(step, count))))


@pytest.mark.parametrize("ranges", [{}, {"scale": (0.7, 1), "ratio": (0.3, 1.2)}])
def test_the_crops_draws_follow_timms(engine, monkeypatch, ranges):
    step = timm_transforms.RandomResizedCropAndInterpolation(8, interpolation="random", **ranges)
    (ops,), images = translate(step).ops, np.zeros((4000, 1, 30, 50), np.uint8)
    draws = draws_of(engine, dataset_of(images), ops=ops, batch_size=len(images))
    ours = [sample["calls"][0][1] for sample in draws]
    sides = "top", "left", "height", "width"

    def note(_, *arguments):
        return dict(zip(sides, arguments, strict=False), interpolation=arguments[-1].value)

    monkeypatch.setattr(timm_transforms.F, "resized_crop", note)
    random.seed(0)
    theirs = [step(as_pil(image)) for image in images]
    assert_alike(
        *(
            [{(call["interpolation"], side): call[side] for side in sides} for call in calls]
            for calls in (ours, theirs)
        )
    )


def test_deits_transform_becomes_a_recipe(client):
    state = random.getstate()
    transform = create_transform(8, **DEIT, re_prob=0.25, re_mode="pixel")
    loader = client.loader("tiny", transform=transform)
    assert loader.recipe.ops == (
        'RandomResizedCropAndInterpolation(8, interpolation="bicubic"), RandomHorizontalFlip(), '
        'TimmRandAugment(magnitude=9, magnitude_std=0.5, interpolation="bicubic", '
        'fill=(124, 116, 104)), TimmErasing(probability=0.25, mode="pixel")'
    )
    assert random.getstate() == state
    assert [images.shape for images, _ in loader] == [(23, 3, 8, 8)]
    copied = pickle.loads(pickle.dumps(transform))
    assert client.loader("tiny", transform=copied).recipe == loader.recipe


@pytest.fixture(scope="module")
def photos(real_data, tmp_path_factory):
    """A client of a service that has every 25th photograph, their folder, and its address."""
    home, folder = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("photos")
    for path in sorted((real_data / "photos").glob("*/*"))[::25]:
        (folder / path.parent.name).mkdir(exist_ok=True)
        (folder / path.parent.name / path.name).write_bytes(path.read_bytes())
    import_dataset(Store(home), "photos", folder)
    with ServiceProcess(home) as service, batchwell.Client(service.url) as client:
        yield client, folder, service.url


EVALUATION = {
    "timm": lambda: create_transform(224, interpolation="bicubic", crop_pct=0.9),
    "squash": lambda: create_transform(224, crop_mode="squash", crop_border_pixels=5),
    "border": lambda: create_transform(224, crop_mode="border", interpolation="bicubic"),
    "oblong": lambda: create_transform((3, 192, 256)),
    "for the prefetcher": lambda: create_transform(224, use_prefetcher=True),
    "no_aug": lambda: create_transform(160, is_training=True, no_aug=True),
    "ResNet": ResNet50_Weights.IMAGENET1K_V2.transforms,
    "Swin": Swin_T_Weights.IMAGENET1K_V1.transforms,
}


@needs_pillow_13
@pytest.mark.slow
@pytest.mark.parametrize("case", EVALUATION)
def test_evaluation_equals_the_original_on_photographs(photos, case):
    (client, folder, _), transform = photos, EVALUATION[case]()
    loader = client.loader("photos", transform=transform, shuffle=False)
    assert "CenterCrop" in loader.recipe.ops
    ((images, _),) = loader
    expected = torch.stack([image for image, _ in ImageFolder(folder, transform)])
    torch.testing.assert_close(images, expected, rtol=0, atol=0)


@needs_pillow_13
@pytest.mark.slow
def test_deits_batches_replay_on_photographs(photos):
    client, folder, url = photos
    transform = create_transform(224, **{**DEIT, "auto_augment": "rand-m9-n4-p1-mstd0.5-inc1"})
    loader = client.loader("photos", transform=transform, seed=3)
    ((images, _),) = loader
    query = {"ops": loader.recipe.ops, "seed": 3, "batch_size": len(images)}
    draws = httpx.get(f"{url}/datasets/photos/draws", params=query, trust_env=False).json()
    pictures, to_values = ImageFolder(folder), v1.Compose(transform.transforms[-2:])
    expected = [replay(pictures[each["index"]][0], each["calls"], to_values) for each in draws]
    assert torch.equal(images, torch.stack(expected))


@pytest.mark.parametrize(
    "steps",
    [
        [timm_transforms.MaybePILToTensor(), timm_transforms.MaybeToTensor()],
        [timm_transforms.MaybeToTensor(), timm_transforms.MaybePILToTensor()],
        [v1.Pad(1), Swin_T_Weights.DEFAULT.transforms(crop_size=5, resize_size=7, std=(2, 3, 4))],
    ],
)
def test_tensor_steps(client, stored, steps):
    assert translate(*steps).steps == len(steps)
    ((images, _),) = client.loader("tiny", transform=v1.Compose(steps), shuffle=False)
    expected = [image for image, _ in stock_dataset(*stored["tiny"]["train"], v1.Compose(steps))]
    torch.testing.assert_close(images, torch.stack(expected), rtol=0, atol=0)


@pytest.mark.parametrize("first", [v1.ToPILImage(), v2.ToPILImage("RGB")])
def test_a_leading_to_pil_image_does_nothing(client, stored, first):
    transform = v1.Compose([first, v1.Pad(1), v1.ToTensor()])
    loader = client.loader("tiny", transform=transform, shuffle=False)
    ((images, _),) = loader
    assert loader.recipe.ops == "Pad(1)"
    levels = torch.tensor(stored["tiny"]["train"][0])
    assert torch.equal(images, torch.stack(list(map(transform, levels))))


class Gentle(auto_augment.RandAugment):
    def __call__(self, image):
        return image


class GentleOp(auto_augment.AugmentOp):
    def __call__(self, image):
        return image


def unchanged(image, *_, **__):
    return image


def rotation(step):
    return next(op for op in step.ops if op.name == "Rotate")


def replace_formula(patch, step, formula):
    patch.setitem(auto_augment.LEVEL_TO_ARG, "Rotate", formula)
    rotation(step).level_fn = formula


def replace_function(patch, step):
    patch.setitem(auto_augment.NAME_TO_OP, "Rotate", auto_augment.shear_x)
    rotation(step).aug_fn = auto_augment.shear_x


ALTERED = {
    "a subclass": lambda patch, step: patch.setattr(step, "__class__", Gentle),
    "an op's subclass": lambda patch, step: patch.setattr(step.ops[3], "__class__", GentleOp),
    "an op of the user's": lambda patch, step: step.ops.append(unchanged),
    "a call": lambda patch, step: patch.setattr(type(step), "__call__", unchanged),
    "an op's call": lambda patch, step: patch.setattr(type(step.ops[0]), "__call__", unchanged),
    "an op's function": lambda patch, step: patch.setattr(rotation(step), "aug_fn", unchanged),
    "another op's function": replace_function,
    "a formula": lambda patch, step: replace_formula(patch, step, lambda *_: (24,)),
    "another op's formula": lambda patch, step: replace_formula(
        patch, step, auto_augment.LEVEL_TO_ARG["ShearX"]
    ),
    "one sign": lambda patch, step: patch.setattr(auto_augment, "_randomly_negate", abs),
    "a scale": lambda patch, step: patch.setattr(auto_augment, "_LEVEL_DENOM", 30),
    "one op's magnitude": lambda patch, step: patch.setattr(step.ops[-1], "magnitude", 1),
    "more arguments": lambda patch, step: [op.kwargs.update(thresh=9) for op in step.ops],
    "no ops": lambda patch, step: step.ops.clear(),
    "an old release": lambda patch, step: patch.setattr(timm, "__version__", "0.9.16"),
    "a new release": lambda patch, step: patch.setattr(timm, "__version__", "1.1.0"),
}


@pytest.mark.parametrize("case", ALTERED)
def test_an_altered_policy_is_unknown(monkeypatch, case):
    step = policy()
    assert translate(step).ops
    ALTERED[case](monkeypatch, step)
    with pytest.raises(UnknownStep):
        translate(step)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([auto_augment.auto_augment_transform("v0")], "exact class"),  # torchvision has the name
        ([timm_transforms.ToTensor()], "exact class"),  # it does not scale
        ([timm_transforms.ResizeKeepRatio(8, random_scale_prob=0.5)], "random_scale_prob"),
        ([auto_augment.rand_augment_transform("rand", None, ["GaussianBlurRand"])], "its op"),
        ([policy(img_mean=(128,))], "only the red channel"),
        ([v1.PILToTensor(), timm_transforms.RandomResizedCropAndInterpolation(8)], "a PIL image"),
        ([v1.PILToTensor(), Swin_T_Weights.DEFAULT.transforms()], "given a tensor"),
        ([v1.ToTensor(), v1.ToPILImage()], "first step"),
        ([v1.ToPILImage("HSV")], "same mode"),
    ],
)
def test_what_the_service_would_not_reproduce_is_unknown(steps, cause):
    with pytest.raises(UnknownStep, match=cause):
        translate(*steps)


def test_grey_images_take_a_fill_of_one_level():
    assert "fill=7" in translate(policy(img_mean=(7,)), channels=1).ops[0]


def test_a_dataset_follows_an_edited_policy(client, stored):
    step = auto_augment.rand_augment_transform("rand-m0-n1-p1", None, ["SolarizeIncreasing"])
    dataset = client.dataset("tiny", transform=v1.Compose([step, v1.PILToTensor()]))
    levels = torch.tensor(stored["tiny"]["train"][0][0])
    assert torch.equal(dataset[0][0], levels)
    step.ops[0].magnitude = 10
    assert torch.equal(dataset[0][0], 255 - levels)
    step.ops[0].aug_fn = unchanged
    assert torch.equal(dataset[0][0], levels)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ('primitives="Rotation"', "use Rotate, ShearX"),
        ("choice_weights=(1, 2)", "one for each primitive"),
        ('primitives=("Invert", "Color"), choice_weights=(1, 0)', "at least num_layers=2"),
        ('interpolation="lanczos"', "'bicubic'"),
        ("fill=(1, 2, 3)", "fill has 3 values"),
    ],
)
def test_a_policy_that_cannot_run_is_refused(engine, arguments, cause):
    with pytest.raises(batchwell.InvalidInput, match=cause):
        make_job(engine, dataset_of(textured(2, (1, 5, 5))), ops=f"TimmRandAugment({arguments})")
