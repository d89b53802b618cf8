import io
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from PIL import Image
from torchvision.utils import make_grid

from batchwell_service.engine.presets import PRESETS


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def picture(content):
    return np.array(Image.open(io.BytesIO(content)))


def post(http, body, **query):
    return http.post("/postprocess", params={"dataset": "tiny", **query}, content=body)


def levels(http, body, **query):
    content = post(http, body, format="npz", **query).raise_for_status().content
    return np.load(io.BytesIO(content))["arr_0"].transpose(0, 3, 1, 2)


@pytest.mark.parametrize("name", ["tiny", "grey"])
@pytest.mark.parametrize("preset", [name for name in PRESETS if not PRESETS[name].ops])
def test_a_served_batch_gives_back_its_pixels(http, stored, name, preset):
    query = f"recipe={preset}&augment=false&shuffle=false"
    body = http.get(f"/datasets/{name}/batch?{query}").content
    images = stored[name]["train"][0]
    assert np.array_equal(levels(http, body, dataset=name, recipe=preset), images)
    grid = make_grid(torch.from_numpy(images)).permute(1, 2, 0)
    assert np.array_equal(picture(post(http, body, dataset=name, recipe=preset).content), grid)
    assert np.array_equal(picture(http.get(f"/datasets/{name}/preview?{query}").content), grid)


@pytest.mark.parametrize(("count", "nrow", "padding"), [(1, 8, 2), (2, 8, 0), (7, 3, 5)])
def test_the_grid_is_torchvisions(http, stored, count, nrow, padding):
    images = stored["grey"]["train"][0][:count]
    grid = make_grid(torch.from_numpy(images), nrow, padding).permute(1, 2, 0).numpy()
    response = post(http, npy(images), nrow=nrow, padding=padding, zoom=3)
    assert np.array_equal(picture(response.content), grid.repeat(3, 0).repeat(3, 1))


def test_zip_holds_one_png_each(http, stored):
    images = stored["tiny"]["test"][0]
    archive = zipfile.ZipFile(io.BytesIO(post(http, npy(images), format="zip").content))
    pictures = [picture(archive.read(name)) for name in sorted(archive.namelist())]
    assert np.array_equal(pictures, images.transpose(0, 2, 3, 1))


def test_a_diverged_model_shows(http):
    body = npy(np.array([[[np.nan, -np.inf, 3, -1, 0, 1]]], np.float32))
    response = post(http, body, recipe="ddpm", format="safetensors")
    assert (response.headers["Batchwell-Nan"], response.headers["Batchwell-Clipped"]) == ("1", "2")
    x = safetensors.numpy.load(response.content)["images"]
    assert x.ravel().tolist() == [0, 0, 1, 0, 0.5, 1]
    unclamped = post(http, body, recipe="ddpm", format="safetensors", clamp=False)
    assert safetensors.numpy.load(unclamped.content)["images"].ravel()[2] == 2
    assert levels(http, body, recipe="ddpm").ravel().tolist() == [0, 0, 255, 0, 128, 255]


def test_samples_are_taken_as_models_save_them(http, stored):
    images = stored["tiny"]["test"][0]
    bodies = [npy(images.astype(dtype)) for dtype in ("u1", "u2", "i8", "f2", ">f4", "f8")]
    bodies.append(npy(np.asfortranarray(images.astype("f4"))))
    bodies.append(safetensors.torch.save({"images": torch.from_numpy(images).bfloat16()}))
    for body in bodies:
        assert np.array_equal(levels(http, body, recipe="d3pm"), images)


GOOD = npy(np.zeros((2, 3, 4, 4), "f4"))
REFUSED = [
    (b"", {}, 422, "neither a .npy file nor a safetensors"),
    (b"<html>", {}, 422, "neither"),
    (GOOD[:-1], {}, 422, "383 of 384 bytes"),
    (GOOD[:20], {}, 422, "not a usable .npy"),
    (GOOD.replace(b"(2, 3, 4, 4), }" + b" " * 9, b"(2000000000, 3, 4, 4), }"), {}, 422, "384 of"),
    (npy(np.full((1, 2, 2), None)), {}, 422, "object"),
    (npy(np.zeros((1, 2, 2), complex)), {}, 422, "complex"),
    (npy(np.zeros((2, 8, 8, 3))), {}, 422, "channels first"),
    (npy(np.zeros((0, 3, 8, 8))), {}, 422, "not empty"),
    (npy(np.zeros(())), {}, 422, "shape ()"),
    (npy(np.zeros((1, 8, 8))), {"recipe": "standard"}, 422, "(B,3,H,W)"),
    (safetensors.numpy.save({"x": np.zeros(1)}), {}, 422, "name one 'images'"),
    (safetensors.numpy.save({"images": np.zeros((1, 1, 1), bool)}), {}, 422, "BOOL"),
    (GOOD, {"format": "gif"}, 422, "format='gif'"),
    (GOOD, {"nrow": 0}, 422, "nrow='0'"),
    (GOOD, {"dataset": "none"}, 422, "dataset"),
    (GOOD, {"dataset": "nothing"}, 404, "unknown dataset"),
    (GOOD, {"zoom": 1000}, 413, "zoom=1000"),
    (npy(np.zeros((1, 1, 2049), "u1")), {}, 413, "2048 px"),
    (npy(np.zeros((100_001, 1, 1, 1), "u1")), {"format": "zip"}, 413, "in parts"),
]


@pytest.mark.parametrize(("body", "query", "status", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_wrong_body_names_its_cause(http, body, query, status, cause):
    response = post(http, body, **query)
    assert response.status_code == status
    assert cause in response.json()["detail"]


@pytest.mark.parametrize("first", [1, 5, 7, 100])
def test_first_returns_some_samples_and_counts_all(http, first):
    samples = np.random.default_rng(0).random((7, 1, 512, 512), np.float32)  # 4 to a block
    samples[-1, 0, 0, :4] = -2.5, 3, np.nan, np.inf
    assert np.array_equal(
        levels(http, npy(samples), first=first), levels(http, npy(samples))[:first]
    )
    headers = post(http, npy(samples), format="npz", first=first).headers
    counts = [headers[f"Batchwell-{each}"] for each in ("Samples", "Clipped", "Nan", "Range")]
    assert counts == ["7", "3", "1", "-2.5,3.0"]
