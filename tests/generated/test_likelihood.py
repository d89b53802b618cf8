import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import batchwell
from tests.support.strategies import recipes


def log_prob_of_uniform_pixels(recipe, y):
    """The density of y when x is uniform, from torch's own distributions."""
    d, y = torch.distributions, y.double()
    if recipe.logit:
        steps = [d.AffineTransform(recipe.logit, 1 - 2 * recipe.logit), d.SigmoidTransform().inv]
    else:
        steps = [d.AffineTransform(recipe.low, recipe.high - recipe.low)]
    if recipe.mean:
        mean, std = (y.new_tensor(each).view(-1, 1, 1) for each in (recipe.mean, recipe.std))
        steps.append(d.AffineTransform(-mean / std, 1 / std))
    chain = d.ComposeTransform(steps)
    return -chain.log_abs_det_jacobian(chain.inv(y), y).sum((1, 2, 3))


@settings(max_examples=60)
@given(recipes(3, gaussian=0), st.sampled_from(["uniform", "edge"]))
def test_a_uniform_model_scores_its_bits(client, recipe, dequantize):
    dequantize = "uniform" if recipe.logit else dequantize
    loader = client.loader("tiny", recipe=recipe, dequantize=dequantize)
    (batch,) = loader
    score = loader.bits_per_dim(log_prob_of_uniform_pixels(recipe, batch.images), batch.log_det)
    assert (score - recipe.bits).abs().max() < 5e-4


@pytest.mark.parametrize(
    "fields", [{}, {"dequantize": "edge", "logit": 0.1}, {"recipe": "realnvp", "gaussian": 0.1}]
)
def test_a_recipe_without_a_bound_scores_only_discrete_models(client, fields):
    loader = client.loader("tiny", **fields)
    with pytest.raises(batchwell.InvalidInput, match="discrete=True"):
        loader.bits_per_dim(0.0, 0.0)
    assert loader.bits_per_dim(-192 * math.log(256), discrete=True) == pytest.approx(8)


def test_a_missing_or_misshapen_log_det_is_refused(client):
    loader = client.loader("tiny", recipe="realnvp")
    with pytest.raises(batchwell.InvalidInput, match="log_det is missing"):
        loader.bits_per_dim(torch.zeros(4))
    with pytest.raises(batchwell.InvalidInput, match="one for each sample"):
        loader.bits_per_dim(torch.zeros(4, 1), torch.zeros(4))


def test_a_log_det_that_was_cast_to_half_precision_is_refused(client):
    (batch,) = loader = client.loader("tiny", recipe="realnvp")
    with pytest.raises(batchwell.InvalidInput, match="give it in float32"):
        loader.bits_per_dim(torch.zeros(23), batch.log_det.bfloat16())
