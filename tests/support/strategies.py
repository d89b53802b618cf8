"""Hypothesis strategies for recipes of ordinary range, for awkward shapes, and for ops."""

from hypothesis import strategies as st

from batchwell import Recipe

shapes = st.tuples(st.sampled_from([1, 3]), st.integers(1, 13), st.integers(1, 37))
seeds = st.integers(0, 2**64 - 1)
epochs = st.integers(0, 2**32 - 1)


def _optional(**fields):
    return st.just({}) | st.fixed_dictionaries(fields)


@st.composite
def recipes(draw, channels, dtypes=("float32",), **fixed):
    fields = {"flip": draw(st.booleans()), "bits": draw(st.just(8) | st.integers(1, 8))}
    fields |= draw(_optional(pad_crop=st.integers(1, 14)) | _optional(translate=st.floats(0, 1)))
    fields["dtype"] = draw(st.sampled_from(dtypes))
    if fields["dtype"] == "uint8":
        return Recipe(**fields)
    fields["dequantize"] = draw(st.sampled_from(["none", "edge", "uniform"]))
    fields |= draw(_optional(gaussian=st.floats(0.001, 0.3)))
    if draw(st.booleans()):
        fields["logit"] = draw(st.floats(1e-6, 0.45) | st.floats(0.55, 1 - 1e-6))
    elif draw(st.booleans()):
        width = draw(st.floats(0.01, 255))
        fields["low"] = width * draw(st.floats(-4, 3))
        fields["high"] = fields["low"] + width
    if draw(st.booleans()):
        scale = fields.get("high", 1) - fields.get("low", 0)
        fields["mean"] = [scale * draw(st.floats(0, 1)) for _ in range(channels)]
        fields["std"] = [scale * draw(st.floats(0.1, 2)) for _ in range(channels)]
    return Recipe(**{**fields, **fixed})


def _quoted(*words):
    return st.sampled_from([f'"{word}"' for word in words])


def _range(low, high):
    return st.lists(st.floats(low, high), min_size=2, max_size=2).map(sorted)


def _call(name, *arguments):
    return st.tuples(*arguments).map(lambda values: f"{name}({', '.join(map(str, values))})")


_side, _margin, _p = st.integers(1, 40), st.integers(0, 20), st.sampled_from([0, 0.5, 0.9, 1])
_size = _side | st.tuples(_side, _side)
_padding = _margin | st.tuples(_margin, _margin) | st.tuples(*[_margin] * 4)
_fill = st.integers(0, 255) | st.sampled_from([0, 1.9, (1, 20, 250)])
_mode = _quoted("constant", "edge", "reflect", "symmetric")
_filter = _quoted("nearest", "box", "bilinear", "bicubic", "lanczos")
_warp = _quoted("nearest", "bilinear", "bicubic")
_degrees = st.floats(0, 400) | _range(-400, 400)
_center = st.none() | st.tuples(st.integers(-5, 30), st.floats(-5, 30))
_factor = st.floats(0, 2) | _range(0, 5)

_FIXED = [
    _call("Resize", _size, _filter),
    _call("Resize", st.integers(1, 19), _filter, st.integers(20, 40)),
    _call("CenterCrop", _size),
    _call("Pad", _padding, _fill, st.just('"constant"')),
    _call("Pad", _padding, st.just(0), _mode),
    _call("AdmCrop", st.integers(1, 12)),
    _call("ResizeKeepRatio", _size, _p, _filter),
    _call("CenterCropOrPad", _size, _fill, st.just('"constant"')),
    _call("CenterCropOrPad", _size, st.just(0), _mode),
    _call("Grayscale", st.sampled_from([1, 3])),
]
_RANDOM = [
    _call("RandomCrop", _size, st.none() | _padding, st.booleans(), _fill, _mode),
    _call("RandomResizedCrop", _size, _range(0, 1.2), _range(0.2, 5), _filter),
    _call("RandomRotation", _degrees, _warp, st.booleans(), _center, _fill),
    _call(
        "RandomAffine",
        _degrees,
        st.none() | st.tuples(_p, _p),
        st.none() | _range(0.1, 4),
        st.none() | _degrees | st.just((-5, 0, 10, 60)),
        _warp,
        _fill,
        _center,
    ),
    _call("ColorJitter", _factor, _factor, _factor, st.floats(0, 0.5) | _range(-0.5, 0.5)),
    *(
        _call(f"Random{name}", _p)
        for name in (
            "HorizontalFlip",
            "VerticalFlip",
            "Grayscale",
            "Invert",
            "Autocontrast",
            "Equalize",
        )
    ),
    _call("PillowBlur", st.floats(0, 9) | _range(0, 9)),
    _call("RandomPosterize", st.integers(1, 8), _p),
    _call("RandomSolarize", st.floats(-1, 257), _p),
    _call("RandomAdjustSharpness", st.floats(0, 9), _p),
    _call("AutoAugment", _quoted("imagenet", "cifar10", "svhn"), _warp, _fill),
    _call("RandAugment", st.integers(0, 4), st.integers(0, 9), st.integers(10, 40), _warp, _fill),
    _call("TrivialAugmentWide", st.integers(2, 40), _warp, _fill),
    _call(
        "TimmRandAugment", st.integers(0, 30), st.integers(0, 4), _p, st.just(1), st.integers(5, 30)
    ),
    _call(
        "RandomResizedCropAndInterpolation",
        _size,
        _range(0, 1.2),
        _range(0.2, 5),
        _filter | _quoted("random"),
    ),
]
_ERASING = [
    _call("RandomErasing", _p, _range(0, 1), _range(0.1, 9), st.sampled_from([0, 200, (1, 2, 3)])),
    _call("Cutout", _side, st.booleans()),
    _call("TimmErasing", _p, _p, _p, st.floats(0.1, 9), st.just("max_count=3")),
]


def operations(random=True):
    """One step as text. A blur is left out, since later steps would spread its one level."""
    if not random:
        return st.one_of(_FIXED)

    def choices(inner):
        listed = st.lists(inner, min_size=1, max_size=3).map(lambda steps: f"[{', '.join(steps)}]")
        return _call("RandomApply", listed, _p) | _call("RandomChoice", listed)

    leaves = st.one_of(_FIXED + _RANDOM)
    return leaves | leaves | choices(leaves | choices(leaves))


@st.composite
def ops_lists(draw):
    steps = draw(st.lists(operations(), min_size=1, max_size=4))
    settling = st.sampled_from(["CenterCrop(21), Grayscale(3)", "Resize((9, 18))", "RandomCrop(2)"])
    steps += draw(st.lists(settling, max_size=1)) + draw(st.lists(st.one_of(_ERASING), max_size=2))
    return ", ".join(steps)
