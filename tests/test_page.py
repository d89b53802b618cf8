"""The web page, in a real browser."""

import shlex
import shutil

import httpx
import numpy as np
import pytest
import safetensors.torch
import torch
from playwright.sync_api import expect

from batchwell_service.sources.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.browser import chromium
from tests.support.data import put, random_split
from tests.support.mirror import Mirror
from tests.support.photographs import KINDS, write_kinds
from tests.support.processes import ServiceProcess

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=\"document.title='owned'\">"
PIXELS = (
    "canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"
)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test on a script error, or on a request to another host."""
    with browser.new_context(permissions=["clipboard-read"]) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        page.on("console", lambda note: "Security Policy" in note.text and faults.append(note.text))
        yield page
        assert not faults


def settle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def visit(page, service, query=""):
    page.goto(f"{service.url}/?{query}")
    settle(page)


def enter(page, name, text):
    page.fill(f"[name={name}]", text)
    page.keyboard.press("Enter")
    settle(page)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_it_shows_the_batch_that_its_lines_fetch(page, service, stored, dtype):
    visit(
        page,
        service,
        f"dataset=tiny&recipe=glow&bits=4&batch_size=18&mean=0,1,2&std=1,2,3&dtype={dtype}",
    )
    page.click("#epoch-on")
    settle(page)
    exec(page.inner_text("#python"), ran := {})
    batch = safetensors.torch.load(httpx.get(shlex.split(page.inner_text("#curl"))[1]).content)
    assert torch.equal(ran["images"], batch["images"])
    assert ran["loader"].state_dict()["epoch"] == 1

    index, last = batch["indices"][17], page.locator("#pairs figure").nth(17)
    assert last.inner_text().split() == [str(index.item() % 10), f"#{index}"]
    served = ran["loader"].processor.to_uint8(batch["images"])[17].numpy()
    for canvas, levels in zip(
        last.locator("canvas").all(), (stored["tiny"]["train"][0][index], served), strict=True
    ):
        assert np.array_equal(
            np.reshape(canvas.evaluate(PIXELS), (8, 8, 4))[..., :3], levels.transpose(1, 2, 0)
        )
    low, _, high = page.locator("#histograms .blue span").all_inner_texts()
    blue = batch["images"][:, 2].float()
    assert [float(low), float(high)] == pytest.approx(
        [blue.min().item(), blue.max().item()], rel=1e-3
    )
    assert f"log-det {batch['log_det'][0]:.1f}" in page.inner_text("#summary")
    page.click("[data-copies=curl]")
    assert page.evaluate("navigator.clipboard.readText()").strip() == page.inner_text("#curl")


def test_by_keyboard_and_then_by_link(page, service):
    visit(page, service)
    page.focus("#datasets [value=shapes]")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#about h2")).to_have_text("tiny")
    expect(page.locator("#datasets [value=tiny]")).to_be_focused()
    page.focus("[name=recipe]")
    page.keyboard.type("d3")
    enter(page, "batch_size", "10")
    page.focus("#step-on")
    for _ in range(3):
        page.keyboard.press("Space")
    expect(page.locator("#step")).to_have_text("batch 3 of 3")
    expect(page.locator("[name=high]")).to_have_attribute("placeholder", "255")
    seen = page.inner_text("main")
    page.reload()
    settle(page)
    assert page.inner_text("main") == seen
    page.go_back()
    expect(page.locator("#step")).to_have_text("batch 2 of 3")


def test_a_refused_recipe_shows_the_services_message(page, service, http):
    visit(page, service, "dataset=grey")
    enter(page, "logit", "0.5")
    assert page.inner_text("#problem") == http.get("/datasets/grey/plan?logit=0.5").json()["detail"]
    enter(page, "logit", "")
    expect(page.locator("#problem")).to_be_hidden()


def test_dropped_samples(page, service, tmp_path):
    samples = np.zeros((3, 3, 8, 8), np.float32)
    samples.flat[:5] = 9, -9, 9, np.nan, np.nan
    np.save(tmp_path / "samples.npy", samples)
    visit(page, service, "dataset=tiny&recipe=ddpm")
    page.set_input_files("#samples", tmp_path / "samples.npy")
    expect(page.locator("#samples-result")).to_have_text("samples.npy: 3 values clipped, 2 NaN")
    expect(page.locator("#samples-result img")).to_have_js_property("naturalWidth", 32)
    carried = page.evaluate_handle(
        "() => { const d = new DataTransfer(); d.items.add(new File(['junk'], 'x.npy')); return d }"
    )
    page.dispatch_event("#pairs", "drop", {"dataTransfer": carried})
    expect(page.locator("#samples-result")).to_contain_text("neither a .npy file nor")


def test_a_token_is_asked_for_and_users_text_stays_text(page, tmp_path):
    put(tmp_path, "hostile", {"val": random_split(4, classes=1)}, [HOSTILE])
    with ServiceProcess(tmp_path, token="open-sesame") as service:
        visit(page, service, "dataset=hostile")
        for token, message in (("guess", "That token is wrong."), ("open-sesame", "")):
            expect(page.locator("#token")).to_be_focused()
            page.fill("#token", token)
            page.keyboard.press("Enter")
            settle(page)
            assert not message or page.inner_text("#token-problem") == message
        expect(page.locator("#pairs figcaption span").first).to_have_text(HOSTILE)
        assert HOSTILE in page.inner_text("#about")
        assert "sesame" not in page.url + page.inner_text("main")
        assert page.locator("main img").count() == 0
        visit(page, service, f"dataset=hostile&recipe={HOSTILE}")
        assert "<img src=x" in page.inner_text("#problem")
        assert (page.locator("main img").count(), page.title()) == (0, "batchwell")


def test_a_download_shows_its_progress(page, real_data, tmp_path):
    with (
        Mirror(real_data / "mnist") as mirror,
        ServiceProcess(tmp_path, offline=0, mirrors=mirror.url("held")) as service,
    ):
        visit(page, service, "dataset=mnist")
        assert not mirror.requests
        page.click("text=Download it")
        expect(page.locator("#about")).to_contain_text("4.9 MB so far")
        mirror.release.set()
        expect(page.locator("#pairs figure")).to_have_count(24)


@pytest.mark.parametrize("path", ["/?recipe=crown-ibp", "/docs"])
def test_a_phone_needs_no_sideways_scroll_and_dark_is_dark(page, service, path):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(service.url + path)
    page.click("text=GET /datasets/{name}/batch" if path == "/docs" else "#pairs")
    expect(page.get_by_text("pad_crop", exact=True).locator("visible=true")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for scheme, colour in (("light", "rgb(243, 245, 248)"), ("dark", "rgb(16, 19, 24)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_photographs_of_mixed_sizes_and_the_lines_for_ops(page, tmp_path):
    import_dataset(Store(tmp_path / "home"), "photos", write_kinds(tmp_path / "photos"))
    with ServiceProcess(tmp_path / "home") as service:
        for query, side in (
            ("", 128),
            ("&recipe=imagenet", 224),
            ("&ops=Resize((8, 8)),Pad(1)", 10),
        ):
            visit(page, service, f"dataset=photos{query}")
            expect(page.locator("#problem")).to_be_empty()
            expect(page.locator("#datasets")).to_contain_text("mixed sizes")
            widths = page.locator("#pairs canvas").evaluate_all(
                "all => all.map(each => each.width)"
            )
            assert widths == [128, side] * len(KINDS)
            exec(page.inner_text("#python"), ran := {})
            assert ran["images"].shape == (len(KINDS), 3, side, side)
