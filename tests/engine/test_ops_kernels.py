"""Random lists on awkward shapes, and the corners of the kernels, against Pillow."""

import math

import numba
import numpy as np
import pytest
import torch
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from batchwell import InvalidInput, TooLarge
from batchwell_service.engine.kernels import hue, math64
from batchwell_service.engine.ops import scratch
from batchwell_service.engine.ops.choice import auto_augment, policy
from batchwell_service.engine.ops.parser import parse_ops
from batchwell_service.engine.ops.registry import OPERATIONS
from batchwell_service.engine.ops.spelling import spell_ops
from tests.support.data import dataset_of, make_batch, make_job, random_split
from tests.support.references import spec
from tests.support.references.replay import (
    as_levels,
    as_pil,
    as_transform,
    assert_replays,
    draws_of,
    needs_pillow_13,
    textured,
)
from tests.support.strategies import epochs, operations, ops_lists, seeds

awkward_shapes = st.tuples(st.sampled_from([1, 3]), *[st.integers(1, 3) | st.integers(1, 50)] * 2)


@needs_pillow_13
@settings(max_examples=500)
@given(
    ops_lists(), awkward_shapes, seeds, epochs, st.sampled_from([{}, {"flip": True, "pad_crop": 2}])
)
def test_a_list_replays_or_is_refused_before_any_batch(engine, ops, shape, seed, epoch, fields):
    images = random_split(6, shape, seed % 7)[0] if seed % 2 else textured(6, shape)
    try:
        make_job(engine, dataset_of(images), "raw", ops=ops)
    except (InvalidInput, TooLarge):
        reject()
    assert_replays(engine, images, ops, seed=seed, epoch=epoch, **fields)


@needs_pillow_13
@settings(max_examples=400)
@given(operations(random=False), awkward_shapes)
def test_a_step_that_draws_nothing_is_torchvisions_or_fails_there_too(engine, ops, shape):
    images = random_split(1, shape)[0]
    try:
        expected = as_levels(as_transform(ops)[0](as_pil(images[0])))
    except ValueError:
        with pytest.raises(InvalidInput):
            make_batch(engine, dataset_of(images), "raw", ops=ops)
    else:
        assume(max(expected.shape) <= 1024)  # the limit on a side
        assert np.array_equal(
            make_batch(engine, dataset_of(images), "raw", ops=ops)["images"][0], expected
        )


@settings(max_examples=200)
@given(ops_lists())
def test_the_canonical_spelling_means_the_same_and_is_its_own(ops):
    try:
        parsed = parse_ops(ops)
    except InvalidInput:
        reject()
    assert parse_ops(canonical := spell_ops(parsed)) == parsed
    assert spell_ops(parse_ops(canonical)) == canonical


@settings(max_examples=60)
@given(awkward_shapes, st.sampled_from([1, 3, 5, 9, 23]), st.sampled_from([1, 3, 7]))
def test_a_blur_is_at_most_one_level_off(engine, shape, width, height):
    shape = shape[0], shape[1] + height // 2, shape[2] + width // 2
    assert_replays(
        engine, random_split(4, shape)[0], f"GaussianBlur(({width}, {height}), (0.01, 4))"
    )


def test_hsv_is_pillows_for_every_colour_in_both_directions():
    @numba.njit
    def convert(function, levels):
        out = np.empty_like(levels)
        for at in range(len(levels)):
            out[at, 0], out[at, 1], out[at, 2] = function(
                levels[at, 0], levels[at, 1], levels[at, 2]
            )
        return out

    cube = np.ascontiguousarray(np.arange(2**24, dtype="<u4").view(np.uint8).reshape(-1, 4)[:, :3])
    for function, source, target in ((hue.to_hsv, "RGB", "HSV"), (hue.to_rgb, "HSV", "RGB")):
        expected = Image.frombytes(source, (4096, 4096), cube.tobytes()).convert(target)
        assert np.array_equal(convert(function, cube), np.reshape(expected, (-1, 3)))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 7, 12)])
def test_round_angles_put_pixels_on_boundaries_and_still_replay(engine, interpolation, shape):
    images = random_split(1, shape)[0]
    for angle in [*range(-360, 361, 15), 1e-9]:
        for ops in (
            "RandomRotation(({0}, {0}), {1})",
            "RandomRotation(({0}, {0}), {1}, expand=True)",
            "RandomRotation(({0}, {0}), {1}, expand=True, center=(2, 3))",
            "RandomAffine(({0}, {0}), interpolation={1})",
            "RandomAffine(0, shear=({0}, {0}, 45, 45), interpolation={1})",
        ):
            assert_replays(engine, images, ops.format(angle, f'"{interpolation}"'))


def test_a_warp_too_large_for_fixed_point_replays(engine):
    assert_replays(engine, random_split(20, (1, 9, 9))[0], "RandomAffine(1e-3, scale=(1e-4, 2e-4))")


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_every_magnitude_of_a_policy_replays_when_interpolated(engine, interpolation):
    assert_replays(
        engine, textured(4000, (1, 10, 10)), f'TrivialAugmentWide(31, "{interpolation}")'
    )


@pytest.mark.parametrize("bins", [2, 7, 10, 31, 100])
def test_magnitudes_are_torchvisions(bins):
    spaces = [
        ("TrivialAugmentWide", transforms.TrivialAugmentWide()._augmentation_space(bins)),
        ("RandAugment", transforms.RandAugment()._augmentation_space(bins, (9, 9))),
    ]
    for name, space in spaces:
        ours = policy._magnitudes(OPERATIONS[name].strongest, bins)
        for each in (
            "Rotate",
            "Brightness",
            "Color",
            "Contrast",
            "Sharpness",
            "Posterize",
            "Solarize",
        ):
            assert ours[policy.Primitive[each.upper()]].tolist() == space[each][0].tolist()
        shears = [math.degrees(math.atan(each)) for each in space["ShearX"][0].tolist()]
        assert ours[policy.Primitive.SHEAR_Y] == pytest.approx(shears, rel=1e-15)


@pytest.mark.parametrize("name", ["imagenet", "cifar10", "svhn"])
def test_auto_augments_tables_are_torchvisions(name):
    primitives, probabilities, bins = (
        each.T.ravel().tolist() for each in auto_augment._sub_policies(name)
    )
    names = [policy.Primitive(each).name.replace("_", "") for each in primitives]
    theirs = transforms.AutoAugment(transforms.AutoAugmentPolicy(name)).policies
    expected = [(op.upper(), p, magnitude or 0) for pair in theirs for op, p, magnitude in pair]
    assert list(zip(names, probabilities, bins, strict=True)) == expected


def test_our_own_maths_is_the_systems_to_the_last_bit_or_so():
    angles = np.random.default_rng(0).uniform(-20, 20, 3000).tolist()
    ours = np.array([(*math64.sin_cos(x), math64.tan(x)) for x in angles])
    theirs = np.array([(math.sin(x), math.cos(x), math.tan(x)) for x in angles])
    np.testing.assert_array_max_ulp(ours, theirs, 1)
    assert (ours == theirs).mean() > 0.99
    assert [math64.round_to_15_places(x) for x in ours[:, 0]] == [
        round(x, 15) for x in ours[:, 0].tolist()
    ]
    assert list(map(math64.exp, angles)) == pytest.approx(list(map(math.exp, angles)), rel=1e-14)


def test_the_parts_of_a_batch_do_not_show(engine, monkeypatch):
    dataset, ops = (
        dataset_of(textured(50, (3, 20, 20))),
        "RandomResizedCrop(24), RandAugment(), Cutout(5)",
    )
    whole = make_batch(engine, dataset, ops=ops)["images"]
    for nbytes in (1, 30_000):
        monkeypatch.setattr(scratch, "_PART_BYTES", nbytes)
        assert torch.equal(make_batch(engine, dataset, ops=ops)["images"], whole)


def test_draws_are_keyed_by_kind_and_use_as_the_docs_say(engine):
    dataset, options = dataset_of(textured(8, (3, 9, 9))), {"seed": 2**40 + 7, "epoch": 3}
    for ops in (
        "RandomRotation((0, 256)), RandomRotation((0, 256))",
        "RandomInvert(), RandomApply([RandomRotation((0, 256))], 1), RandomCrop(5), "
        "RandomRotation((0, 256))",
    ):
        for sample in draws_of(engine, dataset, ops=ops, **options):
            seeds = [spec.operation_seed(options["seed"], "RandomRotation", use) for use in (0, 1)]
            expected = [
                np.float32(spec.words(1, 6, sample["index"], each, 3)[0] / 2**24) for each in seeds
            ]
            assert [each["angle"] for name, each in sample["calls"] if name == "rotate"] == expected


@needs_pillow_13
def test_draws_show_size_flip_and_shift_without_ops(engine):
    assert_replays(engine, textured(30, (3, 9, 14)), None, size=7, flip=True, translate=0.3)


def test_a_step_that_does_nothing_makes_no_call(engine):
    ops = (
        "Resize(9), CenterCrop(9), Pad(0), RandomCrop(9), RandomRotation(0), RandomAffine(0), "
        "AdmCrop(9), "
        "ColorJitter(0, 0, 0.5, 0.5), Grayscale(), RandomGrayscale(1), RandomPosterize(8, 1), "
        "RandomAdjustSharpness(1, 1), RandomResizedCrop(9, (1, 1), (1, 1)), RandomErasing(0)"
    )
    assert [each["calls"] for each in assert_replays(engine, textured(1, (1, 9, 9)), ops)] == [[]]
