"""Hypothesis strategies for recipes of ordinary range, and for awkward shapes."""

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
