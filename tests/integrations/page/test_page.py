"""The web page, in a real browser."""

import io
import json
import re
import shlex
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from playwright.sync_api import expect

import batchwell
from batchwell_service.api import trainers
from batchwell_service.api.trainers import Caller, TrainerTable
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.integrations.page.browser import drop, enter, pixels, settle, visit
from tests.support.columns import Values, add_columns, captioned, put_columns
from tests.support.data import put, random_split
from tests.support.files.photographs import KINDS, write_kinds
from tests.support.network.crowd import npy
from tests.support.network.mirror import Mirror
from tests.support.processes import ServiceProcess

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=\"document.title='owned'\">"


@contextmanager
def stopped(service):
    service.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        service.process.send_signal(signal.SIGCONT)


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
        assert np.array_equal(pixels(canvas), levels.transpose(1, 2, 0))
    low, _, high = page.locator("#histograms .blue span").all_inner_texts()
    blue = batch["images"][:, 2].float()
    assert [float(low), float(high)] == pytest.approx(
        [blue.min().item(), blue.max().item()], rel=1e-3
    )
    assert f"log-det {batch['log_det'][0]:.1f}" in page.inner_text("#summary")
    page.click("[data-copies=curl]")
    assert page.evaluate("copied").strip() == page.inner_text("#curl")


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
    settle(page)
    seen = page.inner_text("#view")
    page.reload()
    settle(page)
    assert page.inner_text("#view") == seen
    page.evaluate("history.back()")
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
    np.save(tmp_path / "samples.npy", np.zeros((8, 3, 8, 8)))
    assert page.input_value("#samples") == ""  # or the browser would see no change
    page.set_input_files("#samples", tmp_path / "samples.npy")
    expect(page.locator("#samples-result")).to_have_text("samples.npy: 0 values clipped, 0 NaN")
    expect(page.locator("#samples-result img")).to_have_js_property("naturalWidth", 82)
    page.evaluate("scrollTo(0, 0)")
    drop(page, {"again.npy": npy(samples)})
    expect(page.locator("#samples-result")).to_contain_text("again.npy: 3 values")
    expect(page.locator("#samples-result img")).to_be_in_viewport(ratio=0.99)


def test_a_wrong_file_is_named_with_what_is_wrong_and_how_to_save_one(page, service):
    picture, archive, pickled = (io.BytesIO() for _ in range(3))
    Image.new("RGB", (4, 4)).save(picture, "PNG")
    np.savez(archive, np.zeros(3))
    torch.save(torch.zeros(3), pickled)
    visit(page, service, "dataset=tiny")
    for files, text in (
        ({"grid.png": picture.getvalue()}, "grid.png: it is a picture"),
        ({"none.npy": b""}, "none.npy: it is empty"),
        ({"a.npz": archive.getvalue()}, "a.npz: it is an .npz"),
        ({"a.pt": pickled.getvalue()}, "a.pt: it is from torch.save"),
        ({"a.npy": b"1", "b.npy": b"2"}, "a.npy, b.npy: these are 2 files"),
        ({"x.npy": b"junk"}, "x.npy: it is neither a .npy nor"),
        ({"last.npy": npy(np.zeros((2, 8, 8, 4)))}, "last.npy: the samples have the shape"),
    ):
        drop(page, files)
        expect(page.locator("#samples-result")).to_contain_text(text)
        assert "np.save" in page.inner_text("#samples-result") or "last.npy" in files
    # A script cannot put a real folder into a drop.
    page.evaluate("DataTransferItem.prototype.webkitGetAsEntry = () => ({ isDirectory: true }); 0")
    drop(page, {"samples": b""})
    expect(page.locator("#samples-result")).to_contain_text("samples: it is a folder")


def test_a_token_is_asked_for_and_users_text_stays_text(page, tmp_path):
    put(tmp_path, "hostile", {"val": random_split(4, classes=1)}, [HOSTILE])
    with ServiceProcess(tmp_path, token="open-sesame") as service:
        visit(page, service, "dataset=hostile")
        for token, message in (("guess", "That token is wrong."), ("open-sesame", "")):
            expect(page.locator("#token")).to_be_focused()
            page.keyboard.type(token)
            page.keyboard.press("Enter")
            settle(page)
            expect(page.locator("#token-problem")).to_have_text(message)
        expect(page.locator("#pairs figcaption span").first).to_have_text(HOSTILE)
        assert HOSTILE in page.inner_text("#about")
        assert "sesame" not in page.url + page.inner_text("main")
        list(
            batchwell.Client(service.url, "open-sesame", job=HOSTILE).loader("hostile", split="val")
        )
        expect(page.locator("#jobs")).to_contain_text(HOSTILE)
        assert page.locator("main img").count() == 0
        visit(page, service, f"dataset=hostile&recipe={HOSTILE}")
        assert "<img src=x" in page.inner_text("#problem")
        assert (page.locator("main img").count(), page.title()) == (0, "batchwell")


def test_a_new_token_is_pasted_after_the_old_one_is_revoked(page, tmp_path):
    (tokens := tmp_path / "tokens").write_text("ann first-secret\n")
    with ServiceProcess(tmp_path / "home", tokens=tokens, token="shared") as service:
        visit(page, service)
        for token in ("first-secret", "second-secret"):
            expect(page.locator("#token")).to_be_focused()
            page.keyboard.type(token)
            page.keyboard.press("Enter")
            expect(page.locator("#health")).to_contain_text(" on ")
            expect(page.locator("#pairs")).to_be_visible()
            if token == "first-secret":
                tokens.write_text("ann second-secret\n")
                expect(page.locator("#token-problem")).to_contain_text("no longer takes")


def test_columns_are_listed_and_their_text_stays_text(page, tmp_path):
    texts = [
        HOSTILE,
        "\u202eback \u05d0\u05d1",
        "two\n\nlines" + "\n" * 99,
        "",
        "é" * 50_000,
        "\ufeff'",
    ]
    put_columns(tmp_path, "told", {"train": captioned(6, word="superseded")})
    latent = Values("array", np.zeros((6, 2, 3), np.float64))
    newer = {"caption": Values("text", [[text, f"other {n}"] for n, text in enumerate(texts)])}
    add_columns(tmp_path, "told", {"train": {**newer, "latent": latent}})
    put_columns(tmp_path, "blind", {"train": {"latent": latent, **newer}})
    page.set_viewport_size({"width": 360, "height": 740})
    with ServiceProcess(tmp_path) as service:
        visit(page, service, "dataset=told&shuffle=false&variant=0")
        expect(page.locator("#problem")).to_be_hidden()
        listed = page.locator("#about .column").all_inner_texts()
        assert {"latent array float64 2\u00d73", "caption text, 2 variants"} < set(listed)
        shown = page.locator("#pairs dd.text").all_text_contents()
        assert shown == [*texts[:4], "é" * 1000 + "…", texts[5]]
        assert (page.locator("main img").count(), page.title()) == (0, "batchwell")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        boxes = [each.bounding_box() for each in page.locator("#pairs figure").all()]
        assert max(box["height"] for box in boxes) < 250
        assert len({round(box["width"]) for box in boxes}) == 1

        enter(page, "variant", "1")
        others = [f"other {n}" for n in range(6)]
        assert page.locator("#pairs dd.text").all_text_contents() == others
        exec(page.inner_text("#python"), ran := {})
        assert ran["batch"]["caption"] == others

        pinned = ran["loader"].fingerprint, ran["loader"].hashes["caption"]
        query = "dataset=told&columns=caption,image&fingerprint={}&hashes=caption:{}"
        visit(page, service, query.format(*pinned))
        exec(page.inner_text("#python"), ran := {})
        assert page.locator("#pairs dd.text").all_text_contents() == [
            text if len(text) < 1000 else text[:1000] + "…" for text in ran["batch"]["caption"]
        ]

        visit(page, service, "dataset=told&columns=image")
        page.locator("#pairs button").first.click()
        expect(page.locator("#draws figure")).to_have_count(8)
        visit(page, service, "dataset=blind&shuffle=false&variant=1")
        assert page.locator("#pairs dd.text").all_text_contents() == others
        expect(page.locator("#about .column")).to_have_count(2)


def test_a_download_shows_its_progress(page, real_data, tmp_path):
    with (
        Mirror(real_data / "mnist") as mirror,
        ServiceProcess(tmp_path, offline=0, mirrors=mirror.url("held")) as service,
    ):
        visit(page, service, "dataset=mnist")
        assert not mirror.requests
        page.click("text=Download it")
        expect(page.locator("#about")).to_contain_text("4.9 MB so far")
        page.click("#datasets [value=shapes]", delay=1800)  # held while the list is looked at again
        expect(page.locator("#about h2")).to_have_text("shapes")
        page.click("#datasets [value=mnist]")
        mirror.release.set()
        expect(page.locator("#about .chip:not(.column)").first).to_have_text("0")
        expect(page.locator("#pairs figure")).to_have_count(24)


@pytest.mark.parametrize("path", ["/?recipe=crown-ibp", "/docs"])
def test_a_phone_needs_no_sideways_scroll_and_dark_is_dark(browser, page, service, path):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(service.url + path)
    page.click("text=GET /datasets/{name}/batch" if path == "/docs" else "#pairs")
    expect(page.get_by_text("pad_crop", exact=True).locator("visible=true")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for scheme, colour in (("light", "rgb(243, 245, 248)"), ("dark", "rgb(16, 19, 24)")):
        if browser.browser_type.name == "firefox":  # which cannot be told to prefer one
            page.evaluate("scheme => document.documentElement.style.colorScheme = scheme", scheme)
        else:
            page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_photographs_of_mixed_sizes_and_the_lines_for_ops(page, tmp_path):
    import_dataset(Store(tmp_path / "home"), "photos", write_kinds(tmp_path / "photos"))
    column = Store(tmp_path / "home").open("photos").split("train").column("image")
    with ServiceProcess(tmp_path / "home") as service:
        for query, side in (
            ("", 128),
            ("&recipe=imagenet", 224),
            ("&ops=Resize((8, 8)),Pad(1)", 10),
        ):
            visit(page, service, f"dataset=photos{query}")
            expect(page.locator("#problem")).to_be_empty()
            expect(page.locator("#datasets")).to_contain_text("mixed sizes")
            sizes = page.locator("#pairs canvas").evaluate_all(
                "all => all.map(each => [each.height, each.width])"
            )
            assert sizes[1::2] == [[side, side]] * len(KINDS)
            exec(page.inner_text("#python"), ran := {})
            ran["loader"].set_epoch(0)
            stored = column.shapes(next(iter(ran["loader"])).indices.numpy())[:, 1:]
            assert np.allclose(sizes[::2], 192 * stored / stored.max(1, keepdims=True), atol=1.5)
            assert ran["images"].shape == (len(KINDS), 3, side, side)


def test_ops_are_picked_and_a_samples_draws_are_shown(page, service, http, client):
    visit(page, service, "dataset=tiny&seed=3&batch_size=5")
    page.select_option("#operation", "RandomRotation")
    expect(page.locator("#signature")).to_contain_text("RandomRotation(degrees, interpolation=")
    page.click("#add-operation")
    example = http.get("/ops").json()["RandomRotation"]["example"]
    expect(page.locator("#ops textarea")).to_have_value(example)
    page.fill("#ops textarea", ops := "RandomCrop(6), RandomHorizontalFlip()")
    page.keyboard.press("Enter")
    settle(page)
    page.locator("#pairs button").nth(2).focus()
    page.keyboard.press("Enter")
    expect(page.locator("#draws figure")).to_have_count(8)

    query = {"ops": ops, "seed": 3, "batch_size": 5}
    drawn = http.get("/datasets/tiny/draws", params=query).json()[2]
    own, crop = page.locator("#draws figure").nth(1), drawn["calls"][0][1]
    assert own.locator("li b").all_inner_texts() == [name for name, _ in drawn["calls"]]
    assert f"top={crop['top']}, left={crop['left']}" in own.inner_text()
    for place, epoch in ((1, 0), (2, 1), (7, 6)):
        (batch,) = client.loader("tiny", recipe="raw", ops=ops, seed=3, epoch=epoch, shuffle=False)
        shown = pixels(page.locator("#draws canvas").nth(place))
        assert np.array_equal(shown, batch.images[drawn["index"]].permute(1, 2, 0))
    page.keyboard.press("Escape")
    expect(page.locator("#sample")).to_be_hidden()


def test_what_was_typed_without_enter(page, service):
    visit(page, service, "dataset=tiny")
    page.locator("[name=seed]").press_sequentially("7")
    page.click("[data-copies=python]")
    expect(page.locator("[data-copies=python]")).to_have_text("Copied")
    assert "seed=7" in page.evaluate("copied")
    page.locator("[name=gaussian]").press_sequentially(".1")
    page.locator("#pairs button").first.click(delay=600)
    expect(page.locator("#draws figure")).to_have_count(8)
    page.keyboard.press("Escape")
    expect(page.locator("#python")).to_contain_text("gaussian=0.1")
    for leave, line, bits in (
        (lambda: page.click("#reset", delay=400), '"tiny", seed=0', ""),
        (lambda: page.click("#datasets [value=grey]", delay=400), '"grey", bits=3, seed=0', "3"),
    ):
        page.locator("[name=bits]").press_sequentially("3")
        leave()
        expect(page.locator("#python")).to_contain_text(f"loader({line}, batch_size=24)")
        expect(page.locator("[name=bits]")).to_have_value(bits)
    enter(page, "bits", "")
    enter(page, "seed", "1")
    page.locator("[name=bits]").press_sequentially("3")
    page.evaluate("history.back()")
    expect(page.locator("[name=seed]")).to_have_value("")
    expect(page.locator("[name=bits]")).to_have_value("")
    page.click("#epoch-on")
    expect(page.locator("#python")).to_contain_text(
        'loader("grey", seed=0, epoch=1, batch_size=24)'
    )


def test_a_service_that_dies_hangs_gains_a_dataset_and_changes_its_token(page, tmp_path):
    with ServiceProcess(tmp_path) as service:
        visit(page, service)
        service.kill()
        page.click("#step-on")
        expect(page.locator("#problem")).to_contain_text("The service is down")
        expect(page.locator("#pairs")).to_be_hidden()
        service.start().wait()
        expect(page.locator("#python")).to_contain_text("step=1")
        expect(page.locator("#problem")).to_be_hidden()

        put(tmp_path, "late", {"train": random_split(4)})
        expect(page.locator("#datasets [value=late]")).to_be_visible()
        with stopped(service):
            page.click("#datasets [value=late]")
            expect(page.locator("#loading")).to_be_visible()
            expect(page.locator("#view")).to_be_hidden()
            drop(page, {"first.npy": npy(np.zeros((2, 3, 8, 8)))})
            expect(page.locator("#samples-result")).to_have_text("first.npy: undoing the recipe…")
            expect(page.locator("#problem")).to_contain_text("not answering")
        expect(page.locator("#pairs figure")).to_have_count(4)

    with ServiceProcess(tmp_path, token="changed", max_body_bytes=5000, at=service.port):
        drop(page, {"second.npy": npy(np.zeros((2, 3, 8, 8)))})
        page.fill("#token", "changed")
        page.keyboard.press("Enter")
        expect(page.locator("#samples-result")).to_have_text("second.npy: 0 values clipped, 0 NaN")
        expect(page.locator("#problem")).to_be_hidden()
        page.reload()
        settle(page)
        drop(page, {"large.npy": npy(np.zeros((9, 3, 8, 8)))})
        expect(page.locator("#samples-result")).to_contain_text("the service takes 5,000")


def test_try_again_after_a_slow_download_failed(page, real_data, tmp_path):
    with (
        Mirror(real_data / "mnist") as mirror,
        ServiceProcess(
            tmp_path, offline=0, mirrors=mirror.url("stalls"), prepare_wait=0
        ) as service,
    ):
        visit(page, service, "dataset=mnist")
        page.click("text=Download it")
        expect(page.locator("#about")).to_contain_text("MB so far")
        mirror.release.set()
        expect(page.locator("#about")).to_contain_text("the connection broke")
        mirror.release.clear()
        page.click("text=Try again")
        expect(page.locator("#about")).to_contain_text("MB so far")


def test_large_images_and_long_class_names(page, tmp_path):
    names = [
        f"{letter} is the start of a long name that goes on and on"
        for letter in "abcdefghijklmnopqrstuvwxyz"
    ]
    put(tmp_path, "large", {"train": random_split(26, (3, 1024, 1024), classes=26)}, names)
    with ServiceProcess(tmp_path) as service:
        visit(page, service, "dataset=large")
        expect(page.locator("#problem")).to_be_hidden()
        expect(page.locator("#pairs figure")).to_have_count(2)
        chips = page.locator("#about .chip:not(.column)").all_inner_texts()
        assert chips == [f"{number} {name}" for number, name in enumerate(names)]
        is_cut = "all => all.some(each => each.scrollWidth > each.clientWidth)"
        assert not page.locator("#pairs figcaption span").evaluate_all(is_cut)
        enter(page, "batch_size", "24")
        expect(page.locator("#problem")).to_contain_text("up to 16 images of this size")
        enter(page, "size", "8")
        expect(page.locator("#pairs figure")).to_have_count(24)


def test_one_plain_reason_is_in_view_on_a_phone(page, service):
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, service)
    for name, text, reason in (
        ("bits", "9", "bits='9': it must be at most 8"),
        ("std", "0", "std='0': it must be greater than 0"),
        ("classes", "0-3", "classes='0-3': shapes has the class ids 0..9; list them with commas"),
    ):
        enter(page, name, text)
        shown = page.inner_text("#problem")
        assert shown == reason or (name == "classes" and shown.startswith(reason))
        expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
        expect(page.locator(f"[name={name}]")).to_have_attribute("aria-invalid", "true")
        enter(page, name, "")


def test_the_reference_has_the_token_bodies_and_headers(page, service):
    page.goto(f"{service.url}/docs")
    page.click("text=POST /postprocess")
    for text in ("Authorization: Bearer", "mean=0.5,0.4,0.3", "tensor images", "Batchwell-Nan"):
        assert text in page.inner_text("main")


def test_the_reference_has_types_and_the_fields_of_answers(page, service):
    page.goto(f"{service.url}/docs")

    def cells(route, name):
        card = page.locator("details", has=page.get_by_text(route, exact=True))
        expect(card).to_have_count(1)
        rows = card.locator(f"tr:has(td:first-child:text-is('{name}'))")
        return rows.first.locator("td").all_text_contents()

    batch = "GET /datasets/{name}/batch"
    assert cells(batch, "weights")[1] == "balanced"
    assert cells(batch, "classes")[1] == "list of (integer, ≥ 0, < 2^32 | string)"
    assert cells(batch, "buckets")[1] == "list of integer x integer"
    assert cells(batch, "positions")
    assert not cells("GET /datasets/{name}/stream", "positions")
    assert "log_det" in cells(batch, "200")[1]
    assert cells("GET /jobs", "idle_seconds")[1:] == ["integer | null", "Since its last batch."]
    assert cells("GET /datasets/{name}/plan", "longest")[1] == "integer"
    types = page.locator("td:nth-child(2)").all_text_contents()
    assert not [each for each in types if re.search(r"^$|list of $|undefined", each)]


def rows(page):
    return page.locator("#ops textarea").evaluate_all("all => all.map(each => each.value)")


def add(page, operation):
    page.select_option("#operation", operation)
    page.click("#add-operation")
    settle(page)


def test_add_during_a_load_builds_on_the_operations_in_force(page, service):
    visit(page, service, "dataset=tiny&recipe=imagenet&augment=false&batch_size=2")
    page.select_option("#operation", "Pad")
    with stopped(service):
        page.locator("[name=bits]").press_sequentially("5")
        page.click("#add-operation")
    expect(page.locator("#ops li")).to_have_count(3)
    settle(page)
    assert rows(page) == ["Resize(256)", "CenterCrop(224)", 'Pad(42, padding_mode="reflect")']
    assert "bits=5" in page.inner_text("#python")
    add(page, "RandomCrop")
    expect(page.locator("#problem")).to_contain_text("RandomCrop was not added. augment=false")
    assert len(rows(page)) == 3


def test_a_presets_operations_are_edited_moved_and_removed(page, service):
    visit(page, service, "dataset=tiny&recipe=imagenet&size=16&batch_size=2")
    assert [each.partition("(")[0] for each in rows(page)] == [
        "RandomResizedCrop",
        flip := "RandomHorizontalFlip",
    ]
    page.locator("#ops textarea").first.fill("CenterCrop((4, 6))")
    page.get_by_label("Move down").first.click(delay=200)
    settle(page)
    assert rows(page) == [f"{flip}()", "CenterCrop((4, 6))"]
    assert pixels(page.locator("#pairs canvas").nth(1)).shape == (4, 6, 3)
    page.fill("#new-operation", "[Pad(1), RandomInvert(1),]")
    page.keyboard.press("Enter")
    page.get_by_label("Move up").last.click()
    page.get_by_label("Remove").first.click()
    assert rows(page) == ["CenterCrop((4, 6))", "RandomInvert(1)", "Pad(1)"]
    for _ in range(3):
        page.get_by_label("Remove").first.click()
    settle(page)
    assert (rows(page), pixels(page.locator("#pairs canvas").nth(1)).shape) == ([], (8, 8, 3))


def test_add_writes_a_list_that_is_accepted(page, service):
    visit(page, service, "dataset=grey&batch_size=2&ops=RandomErasing(),")
    for operation in ("RandomCrop", "TrimBorder", "Cutout"):
        add(page, operation)
        expect(page.locator("#problem")).to_be_hidden()
    expected = ["RandomCrop(7, padding=4)", "TrimBorder(1)", "RandomErasing()", "Cutout(16)"]
    assert rows(page) == expected


def test_choosing_a_dataset_keeps_the_recipe(page, service):
    visit(page, service, "dataset=tiny&ops=Pad(1)&bits=5&split=test&classes=1")
    before = page.url
    page.click("#datasets [value=tiny]")
    assert page.url == before
    page.click("#datasets [value=grey]")
    settle(page)
    ran = {}
    exec(page.inner_text("#python"), ran)
    assert (rows(page), ran["images"].shape) == (["Pad(1)"], (24, 1, 9, 11))
    assert ran["loader"].recipe.bits == 5


def test_reset_clears_a_refused_preset_and_no_refusal_covers_a_field(page, service):
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, service, "dataset=grey&recipe=imagenet")
    expect(page.locator("#problem")).to_contain_text("mean and std have 3 values")
    page.click("#reset")
    settle(page)
    expect(page.locator("#problem")).to_be_hidden()
    field = page.locator("[name=limit]")
    field.evaluate("field => field.scrollIntoView({ block: 'end' })")
    enter(page, "limit", "-1")
    for each in (field, page.locator("#problem")):
        expect(each).to_be_in_viewport(ratio=0.99)
    box = field.bounding_box()
    assert page.locator("#problem").bounding_box()["y"] >= box["y"] + box["height"]


def test_values_may_be_typed_as_python_writes_them(page, service):
    visit(page, service, "dataset=grey&recipe=realnvp")
    for name, text in (("mean", "(0.1307,)"), ("std", "[ 0.3081 ]"), ("logit", "None")):
        enter(page, name, text)
    exec(page.inner_text("#python"), ran := {})
    recipe = ran["loader"].recipe
    assert (recipe.mean, recipe.std, recipe.logit) == ((0.1307,), (0.3081,), None)


def test_many_samples_with_the_channels_last_in_another_range(page, service, tmp_path):
    samples = np.zeros((10_000, 4, 4, 3), np.float32)
    samples[-1, 0, 0] = -1, 1, np.nan
    np.save(tmp_path / "many.npy", samples)
    visit(page, service, "dataset=tiny")
    page.set_input_files("#samples", tmp_path / "many.npy")
    result = page.locator("#samples-result")
    expect(result).to_contain_text("1 values clipped, 1 NaN in 10,000 samples, of which these are")
    expect(result.locator("img")).to_have_js_property("naturalHeight", 8 * (4 + 2) + 2)
    expect(result).to_contain_text("from -1 to 1, and this recipe's from 0 to 1. They fit the")
    page.select_option("[name=recipe]", re.search(r"preset (\w+)", result.inner_text())[1])
    settle(page)
    expect(result).to_contain_text("0 values clipped")
    assert "They fit" not in result.inner_text()
    drop(page, {"cut.safetensors": b"12345678{"})
    expect(result).to_contain_text("neither a .npy file nor")
    assert "curl" not in result.inner_text()


def test_a_slow_job_has_a_rate_and_an_ended_one_has_stopped(page, service, monkeypatch):
    table, clock = TrainerTable(), SimpleNamespace()
    monkeypatch.setattr(trainers, "time", clock)
    for second in range(200):
        clock.monotonic = lambda second=second: second
        if second % 20 == 0:
            table.note_samples(Caller(None, "slow", None), "tiny", 8)
        if second < 100:
            table.note_request(ended := Caller(None, "ended", 0.9), "tiny")
            table.note_samples(ended, "tiny", 8)
    script = """{
        const real = fetch;
        window.fetch = (url, ...rest) => url === "jobs?" ? Response.json(JOBS) : real(url, ...rest);
    }"""
    jobs = json.dumps([each.model_dump() for each in table.recent()])
    page.add_init_script(script.replace("JOBS", jobs))
    visit(page, service, "dataset=tiny")
    assert page.locator("#jobs td").all_text_contents() == [
        *("slow", "", "tiny", "0.4", "", "19 s ago"),
        *("ended", "", "tiny", "stopped", "", "100 s ago"),
    ]
