"""A posted `order`: positions of the caller's choice, with draws that follow their places."""

import numpy as np
import pytest
import safetensors.numpy


def batch(http, order, **query):
    body = safetensors.numpy.save({"order": np.array(order)})
    return http.post("/datasets/tiny/batch", params={"recipe": "raw", **query}, content=body)


def test_it_gives_positions_of_the_selection(http, stored):
    images, labels = stored["tiny"]["train"]
    members, order = np.flatnonzero(labels == labels[0]), [0, -1, 0, -1, 0]
    asked = np.mod(order, len(members))
    served = safetensors.numpy.load(
        batch(http, asked, classes=labels[0], batch_size=3, step=1).content
    )
    assert np.array_equal(served["images"], images[members[order[3:]]])


def test_a_place_has_its_draws_wherever_the_list_begins(http):
    whole, rest = (
        safetensors.numpy.load(batch(http, [4] * (30 - at), offset=at, pad_crop=3).content)[
            "images"
        ]
        for at in (0, 20)
    )
    assert np.array_equal(whole[20:], rest) and len(np.unique(whole, axis=0)) > 15


@pytest.mark.parametrize(
    ("order", "query"),
    [
        ([23], {}),
        ([-1], {}),
        ([1, 2], {"offset": 2**32 - 1}),
        ([1], {"endless": True}),
        ([1], {"repeats": 2}),
    ],
)
def test_refusals(http, order, query):
    answer = batch(http, order, **query)
    assert answer.status_code == 422 and "order" in answer.text
