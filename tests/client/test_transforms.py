"""`transform=`, against torchvision's own dataset."""

import copy
import functools
import pickle
import re
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

import batchwell
from batchwell.transforms import AdmCrop, Binarize, Cutout
from tests.engine.test_operations import CASES, lists_of
from tests.support.data import digests
from tests.support.processes import run_python
from tests.support.references.replay import as_transform, needs_pillow_13

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
VALUES = [v1.ToTensor(), v1.Normalize(MEAN, STD)]
V2_VALUES = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


class UpsideDown(v1.CenterCrop):
    def forward(self, image):
        return super().forward(image).rotate(180)


class Resize:
    """A user's own class, under a name that the service knows."""

    size = 4

    def __call__(self, image):
        return image.resize((5, 3))


def hooked():
    step = v1.CenterCrop(6)
    step.register_forward_hook(lambda _module, _inputs, image: image.rotate(90))
    return step


def torchvisions(stored, transform):
    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)  # its constructor wants the pickles
    images, labels = stored["tiny"]["train"]
    dataset.data, dataset.targets = images.transpose(0, 2, 3, 1), labels.tolist()
    dataset.transform, dataset.target_transform = transform, None
    return dataset


# The steps, and how many of them the service runs.
FIXED = {
    "evaluation": ([v1.Resize(12), v1.CenterCrop(10), *VALUES], 4),
    "bicubic, nested": (
        [v1.Compose([v1.Resize((5, 9), Image.BICUBIC)]), torch.nn.Identity(), *VALUES],
        4,
    ),
    "grey": ([v1.Grayscale(), v1.Pad((1, 2), 9), v1.ToTensor(), v1.Normalize(0.1307, 0.3081)], 4),
    "fixed angle": (
        [v1.RandomRotation((30.1, 30.1), InterpolationMode.BILINEAR, True), *VALUES],
        3,
    ),
    "adm": ([AdmCrop(3), v1.ToTensor(), v1.Normalize(torch.tensor(MEAN), np.array(STD))], 3),
    "flip on floats": ([*VALUES, v1.RandomVerticalFlip(1), v1.ConvertImageDtype(torch.float16)], 4),
    "levels": ([v1.RandomEqualize(1), v1.PILToTensor()], 2),
    "converted": (
        [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32), v1.Normalize(MEAN, 2)],
        3,
    ),
    "normalized in half": ([v1.PILToTensor(), v1.ConvertImageDtype(torch.half), VALUES[1]], 2),
    "float64": ([v1.ToTensor(), v1.ConvertImageDtype(torch.float64)], 1),
    "unscaled": (
        [
            v2.Grayscale(),
            v2.RGB(),
            v2.PILToTensor(),
            v2.ToDtype(torch.float32),
            v2.Normalize([9], [3]),
        ],
        5,
    ),
    "image": ([v2.Pad(1), v2.ToImage()], 2),
    "no tensor step": ([v1.Resize(5), v1.RandomSolarize(99, 1)], 2),
    "grey PIL": ([v1.Grayscale()], 1),
    "lambda": ([v1.Resize(6), v1.Lambda(lambda image: image.rotate(90)), v1.Pad(1), *VALUES], 1),
    "function": ([v1.ToTensor(), lambda x: x * 2 - 1], 1),
    "subclass": ([v1.Pad(1), UpsideDown(6), *VALUES], 1),
    "own class": ([Resize(), *VALUES], 0),
    "hook": ([hooked(), *VALUES], 0),
    "after normalize": ([*VALUES, v1.Resize(5), v1.Pad(1)], 2),
    "normalized twice": ([*VALUES, v1.Normalize(0.5, 0.5)], 2),
    "v1 on levels": ([v1.PILToTensor(), v1.Resize(5)], 1),
    "refused argument": ([v1.Pad(1), v1.Resize(5, InterpolationMode.HAMMING), *VALUES], 1),
    "negative padding": ([v1.Pad(-1), *VALUES], 0),
    "nearest on levels": (
        [v2.ToImage(), v2.Resize(5, InterpolationMode.NEAREST), v2.ToPureTensor()],
        1,
    ),
    "no antialias": ([v2.ToImage(), v2.Resize(3, antialias=False)], 1),
    "bilinear warp on levels": (
        [v2.ToImage(), v2.RandomRotation((30, 30), InterpolationMode.BILINEAR)],
        1,
    ),
    "bilinear warp by number": ([v2.ToImage(), v2.RandomAffine((9, 9), interpolation=2)], 1),
    "nearest warp on levels": ([v2.ToImage(), v2.Pad(1), v2.RandomRotation((90, 90))], 3),
    "fill by type": ([v2.Pad(1, {Image.Image: 7, "others": 0}), v2.PILToTensor()], 0),
    "unknown inside": (
        [v1.RandomApply([v1.Lambda(lambda image: image.rotate(90))], 1), *VALUES],
        0,
    ),
    "five crops": (
        [v1.Pad(1), v1.FiveCrop(4), lambda crops: torch.stack(list(map(VALUES[0], crops)))],
        1,
    ),
}


@pytest.mark.parametrize(
    "case",
    [pytest.param(each, marks=needs_pillow_13) if "bicubic" in each else each for each in FIXED],
)
def test_a_dataset_gives_what_torchvisions_gives(client, stored, caplog, case):
    steps, on_service = FIXED[case]
    transform = v1.Compose(steps)
    dataset = client.dataset("tiny", transform=transform)
    for ours, theirs in zip(dataset, torchvisions(stored, transform), strict=True):
        assert (type(ours[0]), ours[1]) == (type(theirs[0]), theirs[1])
        if isinstance(ours[0], Image.Image):
            assert (ours[0].mode, ours[0].size, ours[0].tobytes()) == (
                theirs[0].mode,
                theirs[0].size,
                theirs[0].tobytes(),
            )
        else:
            torch.testing.assert_close(ours[0], theirs[0], rtol=0, atol=0)

    if on_service == len(steps):
        assert not caplog.text
    else:
        (message,) = caplog.messages
        assert f"runs {on_service} of the transform's {len(steps)} steps" in message
        with pytest.raises(batchwell.InvalidInput, match=r"(step \d|ops: \w+).*A processor"):
            client.processor("tiny", transform=transform)
        ((images, _),) = client.loader("tiny", transform=transform, shuffle=False, workers=0)
        expected, _ = default_collate(list(torchvisions(stored, transform)))
        torch.testing.assert_close(images, expected, rtol=0, atol=0)


def test_steps_on_v2s_levels_give_their_pil_results_and_scaling_is_to_tensors(client, stored):
    steps = [v2.Resize(5), v2.RandomAutocontrast(1), v2.ColorJitter(saturation=(2, 2))]
    transform = v2.Compose(
        [
            V2_VALUES[0],
            v2.ToDtype(torch.uint8, scale=True),
            *steps,
            V2_VALUES[1],
            v2.Normalize(MEAN, STD),
            v2.ToPureTensor(),
        ]
    )
    ((images, _),) = client.loader("tiny", transform=transform, shuffle=False)
    expected = torchvisions(stored, v1.Compose([*steps, *VALUES]))
    assert torch.equal(images, torch.stack([image for image, _ in expected]))


def test_local_steps_after_to_image_get_an_image(client):
    assert (
        client.dataset("tiny", transform=v2.Compose([v2.ToImage(), type]))[0][0] is tv_tensors.Image
    )


@pytest.mark.parametrize("module", [v1, v2])
@pytest.mark.parametrize("name", CASES)
def test_every_operation_is_read_as_its_text_would_be(client, name, module):
    for ops in lists_of(name):
        if (module, name) == (v2, "RandomChoice"):
            ops = ops.replace("[1, 2, 5]", "[0.125, 0.25, 0.625]")  # v2 keeps only the shares
        erases = name in ("Cutout", "RandomErasing", "TimmErasing")
        steps = as_transform(ops, module)
        transform = module.Compose([VALUES[0], *steps] if erases else [*steps, VALUES[0]])
        dataset = client.dataset("shapes", transform=transform)
        if module is v2 and 'True, 9, "reflect"' in ops:  # v2 pads in another order
            assert dataset.recipe.ops is None
        else:
            assert dataset.recipe == client.dataset("shapes", ops=ops).recipe


def test_the_recipe_shows_the_transform_and_gives_its_batches(client):
    crop = v1.RandomCrop(8, 2, padding_mode="reflect")
    choice = v1.RandomChoice(
        [v1.Compose([v1.RandomInvert(), v1.Grayscale(3)]), v2.Identity(), crop]
    )
    transform = v1.Compose(
        [choice, v1.TrivialAugmentWide(), *VALUES, v1.RandomErasing(), Cutout(2)]
    )
    loader = client.loader("tiny", transform=transform, one_hot=True)
    ops = (
        "RandomChoice([RandomApply([RandomInvert(), Grayscale(num_output_channels=3)], p=1), "
        'RandomApply([], p=1), RandomCrop(8, padding=2, padding_mode="reflect")]), '
        "TrivialAugmentWide(), RandomErasing(), Cutout(2)"
    )
    assert loader.recipe == batchwell.Recipe(ops=ops, mean=MEAN, std=STD, one_hot=True)
    assert digests(loader) == digests(client.loader("tiny", recipe=loader.recipe))


def test_v2s_order_of_padding(client):
    transform = v2.Compose([v2.RandomCrop(8, (5, 3)), v2.RandomCrop(8, (1, 2, 3, 4)), *V2_VALUES])
    expected = "RandomCrop(8, padding=(5, 3)), RandomCrop(8, padding=(1, 2, 3, 4))"
    assert client.loader("tiny", transform=transform).recipe.ops == expected


def edited_policy():
    step = v1.AutoAugment()
    step.policies = step.policies[:3]
    return step


@pytest.mark.parametrize(
    ("steps", "options", "cause"),
    [
        ([v1.Pad(1)], {}, "no tensor step"),
        ([v1.ToTensor(), v1.ColorJitter(0.1)], {}, r"ColorJitter \(step 2\).*before ToTensor"),
        ([v1.ToTensor(), Cutout(2), VALUES[1]], {}, r"Normalize \(step 3\)"),
        ([v1.ToTensor(), Cutout(2), v1.RandomHorizontalFlip()], {}, "follows erasing"),
        ([Cutout(2), v1.ToTensor()], {}, "after ToTensor"),
        ([v1.RandomPerspective(), v1.ToTensor()], {}, "RandomPerspective"),
        ([V2_VALUES[0], v2.RandAugment(interpolation=Image.BILINEAR)], {}, "before the tensor"),
        ([edited_policy(), v1.ToTensor()], {}, "has been changed"),
        (VALUES, {"recipe": "plain"}, "transform and recipe"),
        (VALUES, {"low": -1}, "transform and low"),
        ([v1.ToTensor()], {"dtype": "uint8"}, "transform and dtype"),
        (VALUES, {"ops": "Pad(1)"}, "transform and ops"),
        (VALUES, {"mean": 0, "std": 1}, "transform and mean"),
        (VALUES, {"normalize": "dataset"}, "exclude each other"),
        ([v1.PILToTensor()], {"dtype": "float16"}, "transform and dtype"),
    ],
)
def test_the_service_takes_no_step_that_it_would_not_reproduce(
    client, caplog, steps, options, cause
):
    if options or cause == "no tensor step":
        with pytest.raises(batchwell.InvalidInput, match=cause):
            client.loader("tiny", transform=v1.Compose(steps), **options)
    else:
        assert client.loader("tiny", transform=v1.Compose(steps)).state_dict()["local_steps"]
        assert re.search(cause, *caplog.messages)


def no_change(*_):
    return None


def whole_image(image, *_, **__):
    return 0, 0, image.height, image.width


def space(step):
    return step._AUGMENTATION_SPACE


def own_class(patch, step):
    class Pad(v1.Pad):
        def forward(self, image):
            return super().forward(image).rotate(180)

    patch.setattr(v1, "Pad", Pad)
    step.__class__ = Pad


# Each of these changes what torchvision does, and leaves the step's name and arguments as they are.
ALTERED = {
    "a space of its own": (
        v2.RandAugment,
        lambda patch, step: vars(step).update(_AUGMENTATION_SPACE={"Identity": (no_change, False)}),
    ),
    "a primitive less": (
        v2.TrivialAugmentWide,
        lambda patch, step: patch.setattr(
            type(step), "_AUGMENTATION_SPACE", dict(list(space(step).items())[:-1])
        ),
    ),
    "other magnitudes": (
        v2.AutoAugment,
        lambda patch, step: patch.setitem(space(step), "Rotate", (no_change, True)),
    ),
    "another class's magnitudes": (
        v2.RandAugment,
        lambda patch, step: patch.setattr(
            type(step), "_AUGMENTATION_SPACE", space(v2.TrivialAugmentWide)
        ),
    ),
    "another primitive's magnitudes": (
        v2.RandAugment,
        lambda patch, step: patch.setitem(space(step), "Rotate", space(step)["TranslateY"]),
    ),
    "one sign": (
        v2.RandAugment,
        lambda patch, step: patch.setitem(space(step), "Rotate", (space(step)["Rotate"][0], False)),
    ),
    "v1's space": (
        v1.RandAugment,
        lambda patch, step: patch.setattr(
            type(step), "_augmentation_space", lambda *_: {"Identity": (torch.tensor(0), False)}
        ),
    ),
    "a wrapped static method": (
        lambda: v1.RandomResizedCrop(8),
        lambda patch, step: patch.setattr(
            type(step), "get_params", staticmethod(functools.wraps(step.get_params)(whole_image))
        ),
    ),
    "a base's method": (
        v2.TrivialAugmentWide,
        lambda patch, step: patch.setattr(
            type(step).__base__, "_apply_image_or_video_transform", lambda _, image, *a, **k: image
        ),
    ),
    "a call": (
        lambda: v1.RandomChoice([v1.RandomInvert()]),
        lambda patch, step: patch.setattr(type(step), "__call__", lambda _, image: image),
    ),
    "a class under torchvision's name": (lambda: v1.Pad(1), own_class),
    "types": (lambda: v2.Pad(1), lambda patch, step: vars(step).update(_transformed_types=())),
    "a ratio that v2 ignores": (
        lambda: v2.RandomResizedCrop(8),
        lambda patch, step: vars(step).update(ratio=(1, 1)),
    ),
}


def assert_follows(client, stored, transform, alter):
    """A loader made before the alteration raises. A later one follows it, as any dataset does."""
    loader, earlier = (
        make("tiny", transform=transform) for make in (client.loader, client.dataset)
    )
    alter()
    with pytest.raises(batchwell.InvalidInput, match="has been edited"):
        list(loader)
    assert client.loader("tiny", transform=transform).recipe == batchwell.Recipe(dtype="uint8")
    torch.manual_seed(0)
    expected = list(torchvisions(stored, transform))
    for dataset in (earlier, client.dataset("tiny", transform=transform)):
        torch.manual_seed(0)
        torch.testing.assert_close(list(dataset), expected, rtol=0, atol=0)


@pytest.mark.parametrize("case", ALTERED)
def test_an_altered_step_is_unknown(client, stored, monkeypatch, case):
    make, alter = ALTERED[case]
    transform = v1.Compose([v1.RandomApply([v1.Compose([step := make()])], 1), v1.ToTensor()])
    assert_follows(client, stored, transform, lambda: alter(monkeypatch, step))


def test_to_tensor_is_unknown_under_another_default_dtype(client, stored):
    try:
        assert_follows(client, stored, v1.ToTensor(), lambda: torch.set_default_dtype(torch.double))
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_edited_dtype_is_followed(client):
    transform = v2.Compose([v2.ToImage(), last := v2.ToDtype(torch.float32, scale=True)])
    loader, dataset = (
        make("tiny", transform=transform) for make in (client.loader, client.dataset)
    )
    last.dtype = torch.bfloat16
    assert dataset[0][0].dtype == torch.bfloat16
    with pytest.raises(batchwell.InvalidInput, match="has been edited"):
        list(loader)


def test_copying_printing_and_scripting_alter_no_step(client):
    steps = [v2.RandAugment(), v1.RandomResizedCrop(8), v2.RandomResizedCrop(8, ratio=(0.1, 9))]
    steps[0]._AUGMENTATION_SPACE = dict(space(steps[0]))
    transform = v1.Compose([*steps, v1.ToTensor()])
    recipe = client.loader("tiny", transform=transform).recipe
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch deprecates scripting
        repr(copy.deepcopy(transform)), torch.jit.script(steps[1])
    assert digests(client.loader("tiny", transform=transform)) == digests(
        client.loader("tiny", recipe=recipe)
    )


@pytest.mark.parametrize("module", [v1, v2])
def test_the_antialias_default_of_older_torchvisions(client, module):
    steps = [module.Resize(6, antialias="warn"), module.RandomResizedCrop(4, antialias="warn")]
    loader = client.loader("tiny", transform=v1.Compose([*steps, v1.ToTensor()]))
    assert loader.recipe.ops == "Resize(6), RandomResizedCrop(4)"
    on_tensors = client.loader("tiny", transform=v1.Compose([v1.PILToTensor(), *steps]))
    assert on_tensors.recipe.ops is None  # there it means False


def test_nothing_is_applied_or_undone_half_way(client):
    transform = v1.Compose([v1.ToTensor(), torch.neg])
    for options in ({"gaussian": 0.1}, {"log_det": True}):
        with pytest.raises(batchwell.InvalidInput, match="needs the service to run the whole"):
            client.dataset("tiny", transform=transform, **options)
    dataset = client.dataset("tiny", transform=transform)
    with pytest.raises(batchwell.InvalidInput, match="cannot undo"):
        dataset.grid(dataset[0][0])
    with pytest.raises(batchwell.InvalidInput, match="cannot undo"):
        dataset.bits_per_dim(1.0, discrete=True)
    assert (dataset.image_shape, dataset.mean, dataset.std) == (None, None, None)


def test_a_split_transform_works_in_workers_and_follows_torchs_seed(client):
    transform = v1.Compose([v1.RandomCrop(8, 2), v1.RandomPerspective(), v1.ToTensor()])
    dataset = pickle.loads(pickle.dumps(client.dataset("tiny", transform=transform)))

    def epoch(seed):
        torch.manual_seed(seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of fork
            return torch.cat([images for images, _ in DataLoader(dataset, 6, num_workers=1)])

    assert torch.equal(epoch(1), epoch(1))
    assert not torch.equal(epoch(1), epoch(2))


def test_our_own_steps_work_by_themselves():
    torch.manual_seed(0)
    picture = Image.new("L", (200, 100), 51)
    assert np.isin(Binarize()(picture), (0, 255)).all()
    assert np.mean(Binarize()(picture)) == pytest.approx(51, abs=2)
    assert Binarize()(torch.full((100, 200), 0.2)).mean() == pytest.approx(0.2, abs=0.01)
    assert np.sum(np.asarray(Cutout(7, inside=True)(picture)) == 0) == 49
    assert np.min(picture) == 51


def test_the_client_imports_neither_torch_nor_pillow_until_it_needs_them(service):
    script = """
import sys, batchwell, batchwell.transforms
list(batchwell.Client().loader("tiny", ops="RandomCrop(8, 1), Cutout(2)", framework="numpy"))
print(sorted({"torch", "torchvision", "PIL"} & set(sys.modules)))
"""
    assert run_python("-c", script, url=service.url) == "[]\n"
