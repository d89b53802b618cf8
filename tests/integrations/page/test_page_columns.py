"""What the page shows of each kind of column, and the lines that it writes for them."""

import shlex

import httpx
import numpy as np
import pytest
import safetensors.torch
import torch
from playwright.sync_api import expect

import batchwell
from batchwell._generated.masks import coloured
from tests.integrations.page.browser import enter, pixels, settle, visit
from tests.support.columns import Values, put_columns
from tests.support.data import put, random_split
from tests.support.processes import ServiceProcess

pytestmark = pytest.mark.slow

ODD = ["tench, Tinca tinca", "true", "True", "1e3", "cat", "dog", "None", "none", '(it\'s "x\\")']
PARTS = ["background", "<b>sky</b>", "road"]
BUCKETS = [(8, 16), (16, 8)]
FLOATS = ["float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"]
FLOATS += ["float8_e5m2fnuz"]
INTEGERS = ["int8", "int16", "int32", "int64"]


def images(sides, seed=0):
    rng = np.random.default_rng(seed)
    return Values("image", [rng.integers(0, 256, (3, *each), np.uint8) for each in sides])


def masks(sides):
    rng = np.random.default_rng(0)
    return Values("mask", [rng.integers(0, 3, each, np.uint8) for each in sides])


SQUARE, MIXED = [(8, 8)] * 4, [(10, 22), (24, 11), (12, 20), (21, 10)]
PAIRS = {
    "image": images(SQUARE),
    "label": Values("class", np.full(4, -1)),
    "target": images(SQUARE, seed=1),
    "segmentation": masks(SQUARE),
    "caption": Values("text", [f"caption {n}" for n in range(4)]),
    "path": Values("text", [f"cats/{n}.png" for n in range(4)]),
    "small": images([(4, 4)] * 4),
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    home = tmp_path_factory.mktemp("columns")
    put(home, "odd", {"train": random_split(18, classes=len(ODD))}, ODD)
    put_columns(home, "pairs", {"train": PAIRS}, PARTS)
    put_columns(home, "masks", {"train": {"segmentation": masks(SQUARE)}})
    labelled = {"image": images(MIXED), "label": Values("class", np.arange(4) % 3)}
    put_columns(home, "photos", {"train": {**labelled, "segmentation": masks(MIXED)}}, PARTS)
    numbers = torch.tensor([[-3, 0, 1], [2, 6, 1]])
    row = {each: numbers.to(getattr(torch, each)) for each in INTEGERS}
    row |= {each: (numbers / 4).to(getattr(torch, each)) for each in FLOATS}
    row |= {"flags": numbers > 0, "wave": numbers * 1j, "label": torch.tensor([0.5, 2.0])}
    row |= {"broken": torch.tensor([1, torch.nan, torch.inf, 0, 0]).half(), "prompt": "a cat"}
    with ServiceProcess(home) as service, batchwell.Client(service.url) as client:
        client.create("arrays", [row, row])
        pool = lambda batch: {"latent": batch["image"][:, :, ::4, ::4]}  # noqa: E731
        client.add_columns("photos", pool, buckets=BUCKETS)
        yield service


def run_the_lines(page):
    """Return what the Python lines leave, once curl's have given the same batch."""
    exec(page.inner_text("#python"), ran := {})
    fetched = safetensors.torch.load(httpx.get(shlex.split(page.inner_text("#curl"))[1]).content)
    assert "images" not in ran or torch.equal(ran["images"], fetched["images"])
    return ran


def values_of(figure):
    terms, values = (figure.locator(tag).all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(terms, values, strict=True))


def test_pairs_masks_captions_and_file_names(page, service):
    visit(page, service, "dataset=pairs&recipe=ddpm&ops=RandomCrop(6)")
    ran = run_the_lines(page)
    batch, figure = ran["batch"], page.locator("#pairs figure").nth(2)
    index, canvases = int(batch.indices[2]), figure.locator("canvas").all()
    stored = [PAIRS[name].rows[index].transpose(1, 2, 0) for name in ("image", "target")]
    levels = ran["loader"].processor.to_uint8
    served = [levels(batch[name])[2].permute(1, 2, 0).numpy() for name in ("image", "target")]
    mask = batch["segmentation"][2].numpy()
    stored.append(coloured(PAIRS["segmentation"].rows[index][None], stored[0][None])[0])
    served.append(coloured(mask[None], served[0][None])[0])
    for canvas, expected in zip(canvases, stored + served, strict=True):
        assert np.array_equal(pixels(canvas), expected)
    image, target = (each.bounding_box() for each in canvases[3:5])
    assert (image["y"], image["x"] < target["x"]) == (target["y"], True)
    assert figure.locator("dl").bounding_box()["y"] > image["y"] + image["height"]
    assert figure.locator(".chip").all_inner_texts() == [f"{n} {PARTS[n]}" for n in np.unique(mask)]
    shown = values_of(figure)
    assert (shown["caption"], shown["path"]) == (f"caption {index}", f"cats/{index}.png")
    expect(page.locator("#left-out")).to_contain_text("small is left out: sample 0's image is 8x8")
    figure.locator("button").click()
    expect(page.locator("#draws canvas")).to_have_count(8 * 3)


def test_masks_without_images(page, service):
    visit(page, service, "dataset=masks&flip=true")
    served = coloured(run_the_lines(page)["batch"]["segmentation"])[0]
    assert np.array_equal(pixels(page.locator("#pairs canvas").nth(1)), served)
    page.locator("#pairs button").first.click()
    expect(page.locator("#draws canvas")).to_have_count(8)


def test_each_step_has_its_buckets_proportions(page, service):
    visit(page, service, "dataset=photos")
    expect(page.locator("#left-out")).to_contain_text("latent is left out")
    enter(page, "buckets", str(BUCKETS))
    seen = []
    for step in range(2):
        if step:
            page.click("#step-on")
            settle(page)
        ran = run_the_lines(page)
        _, _, height, width = ran["images"].shape
        seen.append((height, width))
        figure = page.locator("#pairs figure").first
        served = figure.locator("canvas").nth(2)
        levels = ran["loader"].processor.to_uint8(ran["images"])[0].permute(1, 2, 0)
        assert np.array_equal(pixels(served), levels)
        box = served.bounding_box()
        assert box["width"] / box["height"] == pytest.approx(width / height, rel=0.02)
        assert f"2\u00d73\u00d7{height}\u00d7{width}" in page.inner_text("#summary")
        assert f"3\u00d7{height // 4}\u00d7{width // 4}:" in values_of(figure)["latent"]
        assert figure.locator(".chip").all_inner_texts() == ["0", "1", "2"]  # PARTS name the labels
    assert sorted(seen) == BUCKETS
    figure.locator("button").click()
    expect(page.locator("#draws figure")).to_have_count(8)
    assert pixels(page.locator("#draws canvas").last).shape == (height, width, 3)


def test_a_dataset_without_images_shows_its_arrays_of_every_type(page, service):
    visit(page, service, "dataset=arrays")
    assert values_of(page.locator("#pairs figure").first) == {
        **{each: f"{each} 2\u00d73: -3 to 6" for each in INTEGERS},
        **{each: f"{each} 2\u00d73: -0.75 to 1.5" for each in FLOATS},
        "flags": "bool 2\u00d73: 0 to 1",
        "wave": "complex64 2\u00d73: magnitude 0 to 6",
        "label": "float32 2: 0.5, 2",
        "broken": "float16 5: 0 to Infinity, 1 NaN",
        "prompt": "a cat",
    }
    assert run_the_lines(page)["batch"]["prompt"] == ["a cat"] * 2
    expect(page.locator("#values-card")).to_be_hidden()


def test_a_recipe_is_left_behind_for_a_dataset_without_images(page, service):
    visit(page, service, "dataset=pairs&recipe=ddpm")
    page.click("#datasets [value=arrays]")
    expect(page.locator("#pairs figure").first).to_contain_text("a cat")


def test_the_lines_give_the_classes_that_were_typed(page, service):
    visit(page, service, f"dataset=odd&seed={2**64 - 1}")
    typed = [(name, {number}) for number, name in enumerate(ODD)]
    typed += [("cat, dog", {4, 5}), ("['cat', \"tench, Tinca tinca\", 3,]", {0, 3, 4})]
    for text, ids in typed:
        enter(page, "classes", text)
        assert set(run_the_lines(page)["labels"].tolist()) == ids
    assert f"seed={2**64 - 1}," in page.inner_text("#python")
