import pydantic
import pytest

from batchwell import InvalidInput, Recipe
from batchwell_service.engine.presets import PRESETS, resolve
from batchwell_service.engine.probes import probe_dataset, probes
from tests.support.data import dataset_of, make_batch, random_split


def resolved(preset, name="cifar10", channels=3, classes=10, **fields):
    dataset = dataset_of(*random_split(10, (channels, 4, 4), classes=classes), name=name)
    return resolve(preset, fields, dataset).changed()


def test_presets_never_change():
    glow = {"translate": 0.1, "dequantize": "edge", "low": -0.5, "high": 0.5, "one_hot": True}
    assert {name: recipe.changed() for name, recipe in PRESETS.items()} == {
        "plain": {},
        "raw": {"dtype": "uint8"},
        "standard": {"normalize": "classic"},
        "glow": {"flip": True, **glow},
        "d3pm": {"flip": True, "high": 255},
        "crown-ibp": {"flip": True, "pad_crop": 4, "normalize": "classic"},
        "realnvp": {"flip": True, "dequantize": "uniform", "logit": 0.05},
        "ddpm": {"flip": True, "low": -1},
        "imagenet": {
            "ops": "RandomResizedCrop(224), RandomHorizontalFlip()",
            "mean": [0.485, 0.456, 0.406],
            "std": [0.229, 0.224, 0.225],
        },
        "dit": {"ops": "AdmCrop(256), RandomHorizontalFlip()", "low": -1},
    }


@pytest.mark.parametrize(
    ("preset", "fields", "expected"),
    [
        ("realnvp", {"low": "-1", "flip": "false"}, {"dequantize": "uniform", "low": -1}),
        ("realnvp", {"low": "0", "flip": "none"}, {"dequantize": "uniform"}),
        ("ddpm", {"logit": 0.1}, {"flip": True, "logit": 0.1}),
        ("ddpm", {"logit": "none"}, {"flip": True, "low": -1}),
        ("ddpm", {"dtype": "float16"}, {"flip": True, "low": -1, "dtype": "float16"}),
        ("realnvp", {"dtype": "uint8"}, {"flip": True, "dtype": "uint8"}),
        ("raw", {"gaussian": "0.1"}, {"gaussian": 0.1}),
        ("raw", {"gaussian": "0"}, {"dtype": "uint8"}),
        ("crown-ibp", {"translate": 0.2, "normalize": None}, {"flip": True, "translate": 0.2}),
        ("standard", {"mean": "0.5", "std": "2"}, {"mean": [0.5] * 3, "std": [2] * 3}),
    ],
)
def test_a_field_overrides_the_preset_and_clears_what_it_excludes(preset, fields, expected):
    assert resolved(preset, **fields) == expected


def test_presets_fit_the_dataset():
    assert "flip" not in resolved("ddpm", "svhn")
    assert resolved("ddpm", "svhn", flip=True)["flip"]
    assert resolved("crown-ibp", "fashion-mnist", channels=1) == {}
    assert "one_hot" not in resolved("glow", classes=0)
    assert resolved("standard", "mine") == resolved("plain", normalize="dataset")
    pixels = random_split(10, (3, 4, 4))[0] / 255
    assert resolved("standard", "mine")["std"] == pytest.approx(pixels.std((0, 2, 3)))


def test_a_recipe_is_frozen_and_survives_json():
    recipe = Recipe(mean=[0.1, 0.2, 0.3], std=[1, 2, 3], dtype="float16")
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe
    assert recipe.override(low=-1).dtype == "float16"
    assert recipe.override(normalize="none") == Recipe(dtype="float16")
    with pytest.raises(pydantic.ValidationError):
        recipe.flip = True
    with pytest.raises(InvalidInput, match="did you mean flip"):
        Recipe(flips=True)


def test_the_probes_use_every_field_with_noise_and_without():
    recipes = [probe.recipe for probe in probes(probe_dataset())]
    everything = set(Recipe.model_fields) - {"normalize"}  # which resolves to mean and std
    assert {name for each in recipes if each.noisy for name in each.changed()} == everything
    quiet = {name for each in recipes if not each.noisy for name in each.changed()}
    assert quiet == everything - {"gaussian"}
    assert len({(each.dtype, each.noisy) for each in recipes}) == 4 + 3


@pytest.mark.parametrize("augment", [False, True])
def test_a_recipe_is_random_exactly_if_its_epochs_differ(engine, augment):
    dataset = probe_dataset()
    alone = {
        Recipe(**{name: value})
        for probe in probes(dataset)
        for name, value in probe.recipe.changed().items()
        if name not in ("mean", "std", "ops")
    }
    for recipe in alone:
        options = {"augment": augment, "shuffle": False}
        epochs = [make_batch(engine, dataset, recipe, epoch=n, **options) for n in range(4)]
        differ = any(not each["images"].equal(epochs[0]["images"]) for each in epochs)
        assert recipe.is_random(augment) == differ, recipe.changed()
