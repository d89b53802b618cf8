"""The named recipes, and how one becomes literal for a dataset. A preset never changes."""

import re
from collections.abc import Mapping
from typing import Any

from batchwell._core.recipe import Recipe
from batchwell._core.schema import IMAGE
from batchwell.errors import InvalidInput
from batchwell_service.engine.ops.pipeline import pipeline_for
from batchwell_service.store.version import StoredVersion

PRESETS = {
    "plain": Recipe(),
    "raw": Recipe(dtype="uint8"),
    "standard": Recipe(normalize="classic"),
    "glow": Recipe(translate=0.1, flip=True, dequantize="edge", low=-0.5, high=0.5, one_hot=True),
    "d3pm": Recipe(flip=True, high=255),
    "crown-ibp": Recipe(pad_crop=4, flip=True, normalize="classic"),
    "realnvp": Recipe(flip=True, dequantize="uniform", logit=0.05),
    "ddpm": Recipe(flip=True, low=-1),
    "imagenet": Recipe(
        ops="RandomResizedCrop(224), RandomHorizontalFlip()",
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    ),
    "dit": Recipe(ops="AdmCrop(256), RandomHorizontalFlip()", low=-1),
}
_OPS_WITHOUT_AUGMENT = {"imagenet": "Resize(256), CenterCrop(224)", "dit": "AdmCrop(256)"}
_CROP_SIDES = {"imagenet": 224, "dit": 256}  # every number in their ops is a side, and scales

# CIFAR-10's std here is the mean per-image std, not the pixels'. Published checkpoints need it.
_CLASSIC = {
    "mnist": ((0.1307,), (0.3081,)),
    "cifar10": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    "cifar100": ((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
    "svhn": ((0.43768206, 0.44376972, 0.47280434), (0.19803014, 0.20101564, 0.19703615)),
}
_DIGITS = ("mnist", "svhn")


def resolve(
    preset: str,
    fields: Mapping[str, Any],
    dataset: StoredVersion,
    augment: bool = True,
    image: str | None = IMAGE,
    with_masks: bool = False,
) -> Recipe:
    """Return the preset with these fields over it, a literal mean and std, and canonical ops.

    `image` is the column that it is for. Without one, a job refuses whatever needs an image.
    """
    channels = dataset.manifest.channels_of(image or "")
    recipe = _preset_for(preset, dataset, channels, augment, "flip" in fields)
    if recipe.ops and "ops" not in fields and (size := Recipe(size=fields.get("size")).size):
        ops = re.sub(r"\d+", lambda n: str(int(n[0]) * size // _CROP_SIDES[preset]), recipe.ops)
        fields = {**fields, "size": None, "ops": ops}
    recipe = recipe.override(**fields)
    if recipe.one_hot and not dataset.manifest.class_names:
        raise InvalidInput(f"one_hot=true: {dataset.name} has no labels; give one_hot=false")
    if not (image and channels):
        return recipe
    if recipe.ops:
        pipeline = pipeline_for(recipe.ops)
        recipe = recipe.model_copy(
            update={"ops": pipeline.text if with_masks else pipeline.text_for_images}
        )
        channels = pipeline.output_channels(channels)
    mean, std = recipe.mean, recipe.std
    if recipe.normalize == "classic" and dataset.name in _CLASSIC and image == IMAGE:
        mean, std = _CLASSIC[dataset.name]
    elif recipe.normalize != "none":
        mean, std = _measured(recipe, dataset, image)
    if mean and len(mean) > channels and recipe.ops and recipe.normalize != "none":
        raise InvalidInput(
            f"normalize={recipe.normalize} is for {len(mean)} channels, and there is one "
            "after ops: give mean and std"
        )
    if mean is None or std is None:
        return recipe
    if len(mean) not in (1, channels):
        raise InvalidInput(
            f"mean and std have {len(mean)} values, but {dataset.name} has {channels} channel(s)"
            f"{' after ops' if recipe.ops else ''}: give one value, or one for each channel"
        )
    repeats = channels // len(mean)
    return recipe.model_copy(
        update={"normalize": "none", "mean": mean * repeats, "std": std * repeats}
    )


def _preset_for(
    preset: str, dataset: StoredVersion, channels: int | None, augment: bool, flip_is_given: bool
) -> Recipe:
    if preset not in PRESETS:
        raise InvalidInput(f"recipe={preset!r:.80} is not a preset: use {', '.join(PRESETS)}")
    if preset == "crown-ibp" and channels == 1:
        return PRESETS["plain"]
    recipe = PRESETS[preset]
    ops = recipe.ops if augment else _OPS_WITHOUT_AUGMENT.get(preset)
    if ops and (flip_is_given or dataset.name in _DIGITS):  # the field replaces the preset's flip
        ops = ops.removesuffix(", RandomHorizontalFlip()")
    return recipe.model_copy(
        update={
            "ops": ops,
            "flip": recipe.flip and dataset.name not in _DIGITS,
            "one_hot": recipe.one_hot and bool(dataset.manifest.class_names),
        }
    )


def _measured(
    recipe: Recipe, dataset: StoredVersion, image: str
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    train = dataset.manifest.entries(image).get("train")
    if not (train and train.stats and all(train.stats.std)):
        cause = "no train split" if train is None else "a constant channel"
        raise InvalidInput(
            f"normalize={recipe.normalize}: {dataset.name} has {cause}; give mean and std"
        )
    return tuple(train.stats.mean), tuple(train.stats.std)
