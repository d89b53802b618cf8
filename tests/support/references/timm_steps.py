"""timm's own steps and functions."""

import math

from timm.data import auto_augment, transforms

CLASSES = ("RandomResizedCropAndInterpolation", "ResizeKeepRatio", "CenterCropOrPad", "TrimBorder")
NAMES = (*CLASSES, "TimmRandAugment")


def primitive(name, picture, arguments):
    """Replay a call `timm_NAME` of /draws."""
    if "fillcolor" in arguments:
        arguments = {**arguments, "fillcolor": tuple(arguments["fillcolor"])}
    return getattr(auto_augment, name.removeprefix("timm_"))(picture, **arguments)


def step_of(ops):
    """Build the step that the text of one operation stands for."""
    classes = {name: getattr(transforms, name) for name in CLASSES}
    return eval(ops, {**classes, "TimmRandAugment": _rand_augment})


def _rand_augment(magnitude=10, num_layers=2, prob=0.5, *, fill=128, primitives=None, **others):
    weights, hparams = others.pop("choice_weights", None), {"img_mean": (fill,) * 3, **others}
    if "interpolation" in hparams:
        hparams["interpolation"] = transforms.str_to_pil_interp(others["interpolation"])
    if hparams.get("magnitude_std") == "uniform":
        hparams["magnitude_std"] = math.inf
    ops = auto_augment.rand_augment_ops(
        magnitude, prob, hparams, primitives or auto_augment.rand_augment_choices("")
    )
    return auto_augment.RandAugment(ops, num_layers, weights)
