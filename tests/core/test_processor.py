import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from batchwell import InvalidInput, Processor, Recipe
from batchwell._core.values.tables import LookupTables
from batchwell_service.engine.backends.lookup_tables import checked_tables
from tests.support.data import dataset_of, make_batch, make_job, random_split
from tests.support.strategies import recipes, shapes

LEVELS = torch.arange(256, dtype=torch.uint8).view(1, 1, 16, 16).repeat(1, 3, 1, 1)


def expected_levels(levels, recipe):
    q = levels.long() >> (8 - recipe.bits)
    if recipe.dequantize == "none" and recipe.dtype != "uint8":
        return (255 * q / (2**recipe.bits - 1)).round()
    return q << (8 - recipe.bits)


@given(recipes(3, ("float32", "uint8"), gaussian=0).filter(lambda recipe: not recipe.noisy))
def test_every_level_returns_without_noise(recipe):
    processor = Processor(recipe)
    y, _ = processor.preprocess(LEVELS)
    assert (processor.to_uint8(y) == expected_levels(LEVELS, recipe)).all()


@given(recipes(3, gaussian=0, dequantize="uniform"))
def test_levels_return_from_the_kernels_uniform_noise(engine, recipe):
    images, _ = random_split(128, (3, 32, 32))
    y = make_batch(engine, dataset_of(images), recipe, shuffle=False, augment=False)["images"]
    error = Processor(recipe).to_uint8(y) - expected_levels(torch.from_numpy(images), recipe)
    assert error.abs().max() <= 1 << (8 - recipe.bits)
    assert (error == 0).double().mean() >= 0.9999


@given(st.data(), shapes.filter(lambda shape: np.prod(shape) <= 60))
def test_log_det_equals_autograd(data, shape):
    processor = Processor(data.draw(recipes(shape[0], gaussian=0, dequantize="none", bits=8)))
    x = torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    jacobian = torch.autograd.functional.jacobian(lambda x: processor.preprocess(x)[0], x)
    expected = torch.linalg.slogdet(jacobian.view(x.numel(), -1)).logabsdet
    torch.testing.assert_close(processor.preprocess(x)[1], expected)
    torch.testing.assert_close(processor.postprocess(processor.preprocess(x)[0]), x)


@given(recipes(3))
def test_floats_and_levels_give_the_same_values(recipe):
    def run(images):
        return Processor(recipe).preprocess(images, torch.Generator().manual_seed(0))

    torch.testing.assert_close(run(LEVELS / 255), run(LEVELS), rtol=1e-4, atol=1e-4)


def test_it_leaves_a_model_as_it_was():
    processor = Processor(Recipe(mean=[0.4914] * 3, std=[0.2023] * 3))
    before = processor(LEVELS)[0]
    model = torch.nn.Sequential(processor).half()
    assert not model.state_dict()
    assert torch.equal(pickle.loads(pickle.dumps(model))(LEVELS)[0], before)


def test_it_runs_on_the_device_of_its_input():
    processor = Processor(Recipe(dequantize="uniform", logit=0.05, mean=[0.5], std=[2]))
    y, log_det = processor(LEVELS.to("meta"))
    assert y.device.type == log_det.device.type == processor.to_uint8(y).device.type == "meta"


def test_it_refuses_what_it_would_get_wrong():
    with pytest.raises(InvalidInput, match="depends on a dataset"):
        Processor(Recipe(normalize="classic"))
    with pytest.raises(InvalidInput, match=r"give \(B,3,H,W\)"):
        Processor(Recipe(mean=[0] * 3, std=[1] * 3))(LEVELS[:, :1])
    with pytest.raises(InvalidInput, match="int64"):
        Processor(Recipe())(LEVELS.long())


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"recipe": "standard"}, 0),
        ({"recipe": "glow", "bits": 5}, 0),
        ({"recipe": "standard", "logit": 0.95}, 1e-5),
    ],
)
def test_values_equal_the_original_codebases(engine, real_data, options, tolerance):
    key = "cifar10?" + "&".join(f"{name}={value}" for name, value in options.items())
    with np.load(real_data / "reference.npz") as reference:
        expected = reference[key]
    dataset = dataset_of(LEVELS.numpy(), name="cifar10")
    served = make_batch(engine, dataset, augment=False, **options)["images"]
    np.testing.assert_allclose(served.view(3, 256), expected, rtol=0, atol=tolerance)


def test_logit_equals_the_original_realnvp(engine, real_data):
    with np.load(real_data / "reference.npz") as reference:
        x, y, log_det = (torch.tensor(reference[f"realnvp_{k}"]) for k in ("x", "y", "log_det"))
    recipe = make_job(
        engine, dataset_of(LEVELS.numpy()), "realnvp", dequantize="none"
    ).image.finish.recipe
    torch.testing.assert_close(Processor(recipe)(x), (y, log_det), rtol=1e-6, atol=2e-6)


@given(
    st.floats(-1e3, 0), st.floats(1e-3, 1e3), st.lists(st.floats(1e-3, 1e3), min_size=6, max_size=6)
)
def test_the_services_tables_without_torch_are_the_processors(low, high, numbers):
    scaled = Recipe(low=low, high=high, mean=numbers[:3], std=numbers[3:])
    for recipe in (scaled, Recipe(low=low), Recipe(dtype="uint8")):
        assert checked_tables(recipe, 3).as_lists == LookupTables.of(Processor(recipe), 3).as_lists
