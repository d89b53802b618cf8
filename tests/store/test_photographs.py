"""Images of mixed sizes and kept files: import, format 2, and serving, against Pillow."""

import hashlib
import io
import itertools
import json
import os
import re
import shutil
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest
import safetensors.numpy
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import batchwell
from batchwell import DatasetUnavailable, InvalidInput
from batchwell._core import pillow
from batchwell.transforms import AdmCrop
from batchwell_service.decoders import kept
from batchwell_service.engine.backends.cpu import CpuBackend
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.load import files
from batchwell_service.ingest import decoding
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store import advice
from batchwell_service.store.columns import packed
from batchwell_service.store.columns.fixed import FixedColumn
from batchwell_service.store.columns.packed import Decoder
from batchwell_service.store.store import Store
from tests.support.data import adopted, digests, make_batch, make_job, random_split, snapshot
from tests.support.files import layouts
from tests.support.files.photographs import KINDS, as_imported, photograph, write_kinds
from tests.support.processes import ROOT, ServiceProcess, run_cli
from tests.support.references.replay import as_levels, as_pil, draws_of, needs_pillow_13, replay

EVALUATION = "Resize(256), CenterCrop(224)"
SMALL = "Resize(16), CenterCrop(16)"


def imported(home, path, name="mine", **flags):
    import_dataset(Store(home), name, path, replace=True, **flags)
    return Store(home).open(name)


def roles(dataset):
    return dataset.split("train").entries["image"].files.keys()


def all_levels(engine, dataset, split="train"):
    """Return every image as it is, through wire=ragged."""
    batch = make_batch(
        engine, dataset, "raw", "ragged", split=split, shuffle=False, batch_size=1000
    )
    flat = batch["pixels"].split(batch["shapes"].prod(1).tolist())
    return [
        each.view(*shape).numpy()
        for each, shape in zip(flat, batch["shapes"].tolist(), strict=True)
    ]


def assert_same_images(found, pictures):
    assert len(found) == len(pictures)
    for levels, picture in zip(found, pictures, strict=True):
        np.testing.assert_array_equal(levels, as_levels(picture))


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """A folder with a file of every kind, each of its own size."""
    return write_kinds(tmp_path_factory.mktemp("kinds"))


@pytest.fixture(scope="module")
def pictures(kinds):
    return [as_imported(path) for path, _ in ImageFolder(kinds).samples]


@pytest.fixture(scope="module")
def served(tmp_path_factory, kinds):
    imported(home := tmp_path_factory.mktemp("home"), kinds, "kinds")
    with (
        ServiceProcess(home, threads=3) as service,
        batchwell.Client(service.url, retry_for=0) as client,
    ):
        yield SimpleNamespace(home=home, url=service.url, client=client)
        assert "Traceback" not in service.log, service.log


@pytest.mark.parametrize("room", [0, 1 << 24])
def test_kept_files_of_every_kind_give_pillows_levels(tmp_path, kinds, pictures, room, monkeypatch):
    dataset, engine = imported(tmp_path, kinds), Engine(CpuBackend(), ByteCache(room), threads=2)
    assert (roles(dataset), dataset.manifest.image_shape) == (
        {"kept", "index", "entry_points", "entry_ends"},
        None,
    )
    assert dataset.split("train").labels.tolist() == ImageFolder(kinds).targets
    make_batch(engine, dataset, ops=SMALL, batch_size=4)  # so that the cache is partly filled
    assert_same_images(all_levels(engine, dataset), pictures)
    if room:
        monkeypatch.delattr(files.FileReader, "_decode")
        assert_same_images(all_levels(engine, dataset), pictures)


def test_libjpeg_turbo_takes_every_jpeg_that_it_can_match(tmp_path, kinds):
    decoders = imported(tmp_path, kinds).split("train").column("image").index[:, packed.DECODER]
    names = [Path(path).name for path, _ in ImageFolder(kinds).samples]
    assert dict(zip(names, decoders, strict=True)) == {
        name: each[0] for name, each in KINDS.items()
    }


@needs_pillow_13
def test_crops_of_every_kind_are_torchvisions(engine, tmp_path, kinds, pictures):
    dataset = imported(tmp_path, kinds)
    usual = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    centres = make_batch(engine, dataset, "raw", ops=EVALUATION, shuffle=False)["images"]
    assert_same_images(centres, list(map(usual, pictures)))
    ops = "RandomHorizontalFlip(), RandomResizedCrop(40), RandAugment()"
    batch = make_batch(engine, dataset, "raw", ops=ops)
    for image, sample in zip(batch["images"], draws_of(engine, dataset, ops=ops), strict=True):
        assert torch.equal(image, replay(pictures[sample["index"]], sample["calls"]))


@needs_pillow_13
@pytest.mark.slow
def test_the_real_photographs_equal_image_folder(tmp_path, real_data):
    dataset = imported(tmp_path, real_data / "photos")
    engine, theirs = (
        Engine(CpuBackend(), ByteCache(0), threads=2),
        ImageFolder(real_data / "photos"),
    )
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    values = transforms.Compose([transforms.ToTensor(), normalize])
    usual = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), values])
    seen = 0
    for step in range(-(-len(theirs) // 64)):
        options = {"batch_size": 64, "step": step}
        centres, crops = (
            make_batch(engine, dataset, "imagenet", augment=each, **options)
            for each in (False, True)
        )
        for row, sample in enumerate(draws_of(engine, dataset, "imagenet", **options)):
            picture, label = theirs[sample["index"]]
            assert torch.equal(centres["images"][row], usual(picture))
            assert torch.equal(crops["images"][row], replay(picture, sample["calls"], values))
            seen += int(centres["labels"][row] == label)
    assert seen == len(theirs) == 736


@needs_pillow_13
@pytest.mark.parametrize(
    ("ops", "step", "files"),
    [
        ("Resize(20)", transforms.Resize(20), 2),
        ('Resize((9, 9), "lanczos")', transforms.Resize((9, 9), Image.LANCZOS), 1),
        ("AdmCrop(8)", AdmCrop(8), 1),
        ("Grayscale()", transforms.Grayscale(), 2),
    ],
)
def test_ops_store_pixels_and_one_array_where_it_can_hold_them(
    engine, tmp_path, kinds, pictures, ops, step, files
):
    dataset, expected = imported(tmp_path, kinds, ops=ops), list(map(step, pictures))
    assert len(roles(dataset)) == files
    assert_same_images(all_levels(engine, dataset), expected)
    if files == 1:
        (folder,) = tmp_path.glob("datasets/mine/version-*")
        assert [path.name for path in folder.glob("*images*")] == ["train-images.npy"]
        assert_same_images(np.load(folder / "train-images.npy"), expected)


def test_the_fingerprint_and_statistics_are_of_shapes_and_levels(tmp_path, kinds, pictures):
    manifest, levels = imported(tmp_path, kinds).manifest, list(map(as_levels, pictures))
    assert imported(tmp_path, kinds, ops="Pad(0)").manifest.fingerprint == manifest.fingerprint
    labels, sides = (
        np.array(ImageFolder(kinds).targets),
        np.array([each.shape[1:] for each in levels]),
    )
    parts = b"".join(each.tobytes() for each in levels), labels.tobytes(), sides.tobytes()
    line = f"train {len(levels)}x3 {' '.join(hashlib.sha256(each).hexdigest() for each in parts)}\n"
    assert manifest.fingerprint == hashlib.sha256(line.encode()).hexdigest()
    x, stats = (
        [each.reshape(3, -1) / 255 for each in levels],
        manifest.entries("image")["train"].stats,
    )
    assert stats.mean == pytest.approx(np.hstack(x).mean(1), rel=1e-10)
    assert stats.std == pytest.approx(np.hstack(x).std(1), rel=1e-10)
    assert stats.image_std == pytest.approx(
        np.mean([each.std(1, ddof=1) for each in x], 0), rel=1e-9
    )


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("writer", [layouts.image_folders, layouts.parquet, layouts.edm])
def test_keeping_files_changes_neither_the_fingerprint_nor_a_batch(
    engine, tmp_path, folder, writer, channels
):
    writer(folder, {"train": random_split(12, (channels, 6, 9), classes=3)})
    pixels, kept_files = (
        imported(tmp_path / "a", folder),
        imported(tmp_path / "b", folder, keep_files=True),
    )
    assert (roles(pixels), roles(kept_files)) == ({"values"}, {"kept", "index"})
    assert pixels.manifest.fingerprint == kept_files.manifest.fingerprint
    for options in ({"recipe": "realnvp"}, {"recipe": "glow", "size": 4}, {"ops": "RandomCrop(5)"}):
        ours, theirs = (make_batch(engine, each, **options) for each in (kept_files, pixels))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert imported(tmp_path / "c", folder, ops="Pad(1)").manifest.image_shape == (channels, 8, 11)


def test_ops_and_kept_files_leave_celeba_its_size(tmp_path, folder, small_catalogue):
    photograph(218, 178).save(folder / "000001.jpg")
    for flags in ({"keep_files": True}, {"ops": "CenterCrop((218, 178))"}):
        assert imported(tmp_path, folder, "celeba", **flags).manifest.image_shape == (3, 218, 178)


def test_arrays_take_ops_and_have_no_files_to_keep(tmp_path, folder):
    images, _ = split = random_split(5)
    layouts.npz(folder, {"train": split})
    cropped = imported(tmp_path, folder, ops="CenterCrop(4)").split("train").column("image").values
    assert np.array_equal(cropped, images[..., 2:6, 2:6])
    with pytest.raises(InvalidInput, match="--keep-files: numpy arrays holds arrays"):
        imported(tmp_path, folder, keep_files=True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"ops": "RandomCrop(4)"}, "RandomCrop is random"),
        ({"ops": "Resize(4)", "size": 4}, "--ops and --size exclude"),
        ({"ops": "Resize(4)", "keep_files": True}, "--ops and --keep-files exclude"),
        ({"keep_files": True, "crop": (0, 0, 1, 1)}, "--keep-files and --crop exclude"),
        ({"ops": "Resize(4"}, "cannot be read"),
        ({"ops": "Grayscale(), Pad(1, (1, 2, 3))"}, r"\.\w+: --ops: Pad: fill has 3"),
    ],
)
def test_wrong_flags_store_nothing(tmp_path, kinds, flags, cause):
    with pytest.raises(InvalidInput, match=cause):
        imported(tmp_path, kinds, **flags)
    assert not snapshot(tmp_path)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize(
    "options", [{}, {"restart_marker_blocks": 3}, {"comment": b"\xff\xc0" * 9}]
)
def test_a_jpeg_that_is_stopped_early_has_the_same_rows(subsampling, options):
    noise = as_pil(random_split(1, (3, 70, 37))[0][0])
    data = layouts.encode(noise, "JPEG", subsampling=subsampling, **options)
    whole = np.asarray(Image.open(io.BytesIO(data)))
    for bottom in range(1, 71):
        rows = kept.decode_jpeg_down_to(bottom, np.frombuffer(bytearray(data), np.uint8), 3)
        assert bottom <= len(rows) < bottom + 18
        assert np.array_equal(rows[:bottom], whole[:bottom])


@needs_pillow_13
@pytest.mark.parametrize("flags", [{}, {"ops": "Pad(0)"}])
@pytest.mark.parametrize(
    "ops",
    [
        "RandomResizedCrop(9)",
        "RandomVerticalFlip(), RandomCrop(7)",
        "RandomCrop(30), RandomCrop(5)",
    ],
)
def test_loading_only_the_rows_of_a_crop_does_not_show(tmp_path, kinds, pictures, flags, ops):
    dataset = imported(tmp_path, kinds, **flags)
    engines = [Engine(CpuBackend(), ByteCache(room)) for room in (0, 1 << 24)]
    for engine, epoch in itertools.product(engines, range(4)):
        batch = make_batch(engine, dataset, "raw", ops=ops, epoch=epoch)
        draws = draws_of(engine, dataset, ops=ops, epoch=epoch)
        for image, sample in zip(batch["images"], draws, strict=True):
            assert torch.equal(image, replay(pictures[sample["index"]], sample["calls"]))


def test_an_image_too_thin_for_the_ops_can_be_skipped(tmp_path, folder):
    for height in (2, 900):
        photograph(height, 4000).save(folder / f"{height}.png")
    with pytest.raises(InvalidInput, match=r"2\.png: --ops: Resize makes.*--skip-bad"):
        imported(tmp_path, folder, ops="Resize(256)")
    assert imported(tmp_path, folder, ops="Resize(256)", skip_bad=True).manifest.image_shape == (
        3,
        256,
        1137,
    )


def test_a_bad_file_is_found_at_import(tmp_path, kinds):
    source = shutil.copytree(kinds, tmp_path / "source")
    (source / "b/zz.jpg").write_bytes((source / "a/420.jpg").read_bytes()[:900])
    with pytest.raises(InvalidInput, match=r"zz\.jpg cannot be read"):
        imported(tmp_path / "home", source)
    manifest = imported(tmp_path / "home", source, skip_bad=True).manifest
    assert (manifest.splits["train"].count, manifest.provenance["files_skipped"]) == (len(KINDS), 1)


@pytest.mark.slow
def test_large_images_after_many_small_ones_come_in_order_and_in_bounded_runs(folder):
    sides = [2] * 300 + [1200] * 14 + [3] * 30
    for number, side in enumerate(sides):
        Image.new("RGB", (side, side)).save(folder / f"{number}.png")
    encoded = [
        decoding.Encoded("train", "", n, str(folder / f"{n}.png")) for n in range(len(sides))
    ]
    decoder = decoding.FileDecoder(decoding.Shaping(), decoding.PixelFlags(), False, 2)
    runs = list(decoder.runs(lambda: iter(encoded)))
    assert [(file.label, each.image.levels.shape[1]) for run in runs for file, each in run] == list(
        enumerate(sides)
    )
    assert max(sum(each.nbytes for _, each in run) for run in runs) < 32 << 20


def test_a_list_is_checked_against_every_shape_of_the_selection(engine, tmp_path, folder):
    for name, side in (("a/0", 8), ("a/1", 8), ("b/2", 5)):
        (folder / name).parent.mkdir(exist_ok=True)
        photograph(side, side).save(folder / f"{name}.png")
    dataset = imported(tmp_path, folder)
    with pytest.raises(InvalidInput, match="does not fit in an image of 3x5x5"):
        make_job(engine, dataset, ops="RandomCrop(6)")
    with pytest.raises(InvalidInput, match=r"3x5x5, 3x8x8: give.*Resize\(256\), CenterCrop\(224\)"):
        make_job(engine, dataset)
    for options in ({"limit": 2}, {"classes": [0], "ops": "RandomCrop(8)"}, {"size": 8}):
        assert make_batch(engine, dataset, **options)["images"].shape[1:] == (3, 8, 8)


def damage_bytes(path):
    data = bytearray(path.read_bytes())
    data[-40] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("flags", "damage", "cause"),
    [
        ({}, damage_bytes, r"train-images\.npy .*'b/turned\.jpg', is spoilt: its bytes"),
        ({}, lambda path: os.truncate(path, path.stat().st_size - 1), r"images\.npy is cut short"),
        ({"ops": "Pad(0)"}, lambda path: os.truncate(path, 200), r"train-images\.npy is cut"),
    ],
)
def test_a_file_damaged_after_import_is_named(tmp_path, kinds, flags, damage, cause):
    dataset, engine = (
        imported(tmp_path, kinds, **flags),
        Engine(CpuBackend(), ByteCache(0), threads=2),
    )
    damage(next(tmp_path.glob("datasets/mine/*/train-images.npy")))
    with pytest.raises(DatasetUnavailable, match=cause):
        make_batch(engine, dataset, ops=SMALL)


def test_a_damaged_index_is_refused_or_caught_before_a_kernel_runs(engine, tmp_path, kinds):
    for flags in ({}, {"ops": "Pad(0)"}):
        path = imported(tmp_path, kinds, **flags).folder / "train-images.index.npy"
        whole = np.load(path)
        path.chmod(0o600)
        for column in range(packed.DECODER):
            np.save(
                path,
                whole + np.eye(*whole.shape, dtype=np.int64)[:, [0]] * (np.arange(7) == column),
            )
            with pytest.raises(DatasetUnavailable):
                make_batch(
                    Engine(CpuBackend(), ByteCache(0)), Store(tmp_path).open("mine"), ops=SMALL
                )


def test_a_pillow_that_decodes_otherwise_is_caught(tmp_path, kinds, monkeypatch):
    dataset = imported(tmp_path, kinds)
    monkeypatch.setitem(
        kept.WITH_PILLOW, Decoder.PILLOW, lambda *given: kept.decode_with_pillow(*given) ^ 1
    )
    with pytest.raises(DatasetUnavailable, match="no longer decodes to the levels"):
        make_batch(Engine(CpuBackend(), ByteCache(0)), dataset, ops=SMALL)


def test_a_jpeg_decoder_with_other_bits_is_refused(engine, tmp_path, kinds, monkeypatch, request):
    dataset, decode = imported(tmp_path, kinds), kept.simplejpeg.decode_jpeg
    pixels = imported(tmp_path, kinds, "pixels", ops="Pad(0)")
    monkeypatch.setattr(
        kept.simplejpeg,
        "decode_jpeg",
        lambda data, colours, **_: decode(data, colours, fastdct=True),
    )
    kept.decoder_fault.cache_clear()
    request.addfinalizer(kept.decoder_fault.cache_clear)
    with pytest.raises(DatasetUnavailable, match=r"simplejpeg .* does not decode JPEG to the bits"):
        make_job(engine, dataset, ops=SMALL)
    with pytest.raises(InvalidInput, match="cannot be kept"):
        imported(tmp_path, kinds)
    assert len(make_batch(engine, pixels, ops=SMALL)["images"]) == len(KINDS)


@pytest.mark.parametrize("flags", [{}, {"ops": "Resize((150, 150))"}])
def test_the_disk_is_asked_for_this_step_and_the_next_two(
    engine, tmp_path, kinds, monkeypatch, flags
):
    dataset, advised = imported(tmp_path, kinds, **flags), []

    def note(descriptor, starts, lengths, given):
        advise(descriptor, starts, lengths, given)
        if os.path.realpath(f"/proc/self/fd/{descriptor}").endswith("train-images.npy"):
            advised.extend(zip(starts, lengths, strict=True))

    advise = advice._advise
    monkeypatch.setattr(advice, "_advise", note)
    order = make_batch(engine, dataset, ops=SMALL)["indices"].tolist()
    advised.clear()
    make_batch(engine, dataset, ops=SMALL, batch_size=2, step=1)
    stored, split = (
        next(tmp_path.glob("datasets/mine/*/train-images.npy")).read_bytes(),
        dataset.split("train"),
    )
    if isinstance(column := split.column("image"), FixedColumn):
        expected = [column.values[index].tobytes() for index in order[2:8]]
    else:
        paths = ImageFolder(kinds).samples
        expected = [(kinds / paths[index][0]).read_bytes() for index in order[2:8]]
    assert [stored[start : start + length] for start, length in advised] == expected


def test_one_batch_is_decoded_on_all_threads(tmp_path, folder, monkeypatch):
    for number in range(6):
        photograph(1000 + number, 1000).save(folder / f"{number}.jpg")
    dataset, together = imported(tmp_path, folder), threading.Barrier(3, timeout=30)

    def decode(*given):
        together.wait()
        return kept.decode_jpeg_down_to(*given)

    monkeypatch.setattr(files, "decode_jpeg_down_to", decode)
    engine = Engine(CpuBackend(), ByteCache(0), threads=3)
    assert len(make_batch(engine, dataset, ops=SMALL)["images"]) == 6


def test_a_store_of_format_2_opens_whole(engine, tmp_path):
    """Never rewrite this fixture: users hold stores like it."""
    store = adopted(ROOT / "tests/fixtures/store-format-2", tmp_path)
    pinned = json.loads((store.home / "expected.json").read_text())
    for name in ("files", "pixels"):
        dataset = store.open(name)
        assert (dataset.manifest.fingerprint, dataset.manifest.class_names) == (
            pinned["fingerprint"],
            ["a", "b"],
        )
        for split, expected in pinned["splits"].items():
            levels = all_levels(Engine(CpuBackend(), ByteCache(0)), dataset, split)
            found = [
                [list(each.shape), hashlib.sha256(each.tobytes()).hexdigest()] for each in levels
            ]
            assert {"labels": dataset.split(split).labels.tolist(), "images": found} == expected


def test_descriptions_statistics_and_previews(served, tmp_path):
    (info,) = (each for each in served.client.datasets() if each["name"] == "kinds")
    assert (info["state"], info["image_shape"], info["channels"]) == ("ready", None, 3)
    processor = served.client.processor("kinds", normalize="dataset")
    assert list(processor.recipe.mean) == served.client.stats("kinds")["mean"]
    assert processor.recipe.ops is None
    with pytest.raises(InvalidInput, match="CenterCrop"):
        served.client.loader("kinds")
    assert httpx.get(f"{served.url}/datasets/kinds/preview?recipe=imagenet").status_code == 200
    assert "3x(mixed)" in run_cli(served.home, "list").stdout
    assert not run_cli(
        served.home, "preview", "kinds", "--count=1", "-o", tmp_path / "grid.png"
    ).stderr
    with Image.open(tmp_path / "grid.png") as grid:
        assert grid.size == (128, 128)


def test_a_loader_resumes_exactly_on_either_wire(served):
    loader = served.client.loader("kinds", recipe="imagenet", batch_size=3)
    first, state = digests([next(batches := iter(loader))]), loader.state_dict()
    batches.close()
    resumed = served.client.loader("kinds", recipe="imagenet", batch_size=3, wire="values")
    resumed.load_state_dict(state)
    assert first + digests(resumed) == digests(
        served.client.loader("kinds", recipe="imagenet", batch_size=3)
    )


@needs_pillow_13
@pytest.mark.parametrize(
    ("steps", "ops"),
    [
        ([ImageOps.mirror, transforms.Resize((9, 9))], None),
        ([transforms.Resize(20), ImageOps.mirror, transforms.ToTensor()], "Resize(20)"),
        ([transforms.Grayscale(), transforms.ToTensor()], "Grayscale()"),
        ([transforms.PILToTensor()], None),
    ],
)
def test_a_dataset_takes_images_as_they_are(served, pictures, steps, ops):
    dataset = served.client.dataset("kinds", transform=(transform := transforms.Compose(steps)))
    assert dataset.recipe.ops == ops
    for (ours, _), picture in zip(
        next(iter(DataLoader(dataset, 99, collate_fn=list))), pictures, strict=True
    ):
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(transform(picture)))


def as_given(image):
    """Return all that a step can tell of its image, in a form that collates."""
    return f"{type(image).__name__} {image.info} {image.mode} {image.size} {image.tobytes().hex()}"


@pytest.mark.filterwarnings("ignore:.*fork\\(\\)")
@pytest.mark.parametrize("endless", [False, True])
@pytest.mark.parametrize(
    ("steps", "asked", "wire"),
    [([], "auto", "files"), ([], "values", "ragged"), ([transforms.Pad(2)], "auto", "ragged")],
)
def test_local_steps_take_images_as_they_are(served, pictures, steps, asked, wire, endless):
    transform = transforms.Compose([*steps, as_given])
    options = {"wire": asked, "endless": endless, "batch_size": 25 if endless else 4, "workers": 1}
    loader = served.client.loader("kinds", transform=transform, **options)
    expected = [transform(Image.fromarray(np.asarray(each))) for each in pictures]
    for batch, _ in zip(loader, range(3), strict=False):
        assert batch.images == [expected[index] for index in batch.indices]
    assert (loader._views.each[0].fetcher.wire, loader.dataset[3][0]) == (wire, expected[3])


def test_an_endless_ragged_stream_has_each_epochs_own_draws(served):
    transform = transforms.Compose([transforms.RandomRotation(40, expand=True), as_given])
    options = {"transform": transform, "indices": [3, 3, 8], "seed": 1, "workers": 0}
    epochs = served.client.loader("kinds", **options)
    expected = [each for _ in range(5) for images, _ in epochs for each in images]
    endless = iter(served.client.loader("kinds", endless=True, batch_size=7, **options))
    assert next(endless).images + next(endless).images == expected[:14]


def test_a_loader_refuses_at_once_known_steps_that_give_no_one_shape(served, pictures):
    with pytest.raises(InvalidInput, match="transform: ops: a batch has one shape"):
        served.client.loader("kinds", transform=transforms.PILToTensor())
    options = {"batch_size": 1, "shuffle": False, "workers": 0}
    alone = served.client.loader("kinds", transform=transforms.PILToTensor(), **options)
    for (images, _), picture in zip(alone, pictures, strict=True):
        assert np.array_equal(images[0], as_levels(picture))


@pytest.mark.parametrize("name", ["420.jpg", "palette.png"])
def test_a_trainers_pillow_that_decodes_otherwise_is_refused(served, monkeypatch, name):
    def brighter(*given, decode=pillow.decode):
        (image := decode(*given)).paste("white", (0, 0, 9, 9))
        return image

    monkeypatch.setattr(pillow, "decode", brighter)
    monkeypatch.setattr("batchwell._delivery.files._checked_kinds", set())
    index = list(KINDS).index(name)
    loader = served.client.loader("kinds", transform=as_given, indices=[index], workers=0)
    with pytest.raises(batchwell.StepFailed, match=f"sample {index}.*other levels.*wire='values'"):
        list(loader)


def test_files_over_http(served, kinds, pictures, http):
    url = f"{served.url}/datasets/kinds/batch?wire=files&positions=2,0&recipe="
    batch, paths = safetensors.numpy.load(http.get(f"{url}raw").content), sorted(kinds.glob("*/*"))
    sent = map(bytes, np.split(batch["image.files"], batch["image.ends"]))
    assert list(sent) == [paths[2].read_bytes(), paths[0].read_bytes(), b""]
    assert batch["image.crcs"].tolist() == [zlib.crc32(pictures[n].tobytes()) for n in (2, 0)]
    for recipe in ("plain", "raw&flip=true", "raw&ops=Pad(1)", "raw&axes=NHWC"):
        assert "as they are" in http.get(url + recipe).text
    assert "stored as pixels" in http.get("/datasets/tiny/batch?wire=files&recipe=raw").text


def test_ragged_batches_over_http(served, pictures):
    with httpx.Client(base_url=f"{served.url}/datasets/kinds") as http:
        batch = safetensors.numpy.load(
            http.get("/batch?recipe=raw&wire=ragged&positions=2").content
        )
        assert np.array_equal(batch["pixels"].reshape(batch["shapes"][0]), as_levels(pictures[2]))
        for query in ("stream?recipe=plain", "batch?recipe=plain", "batch?recipe=raw&flip=true"):
            assert http.get(f"/{query}&wire=ragged").status_code == 422


@pytest.mark.slow
def test_a_50_megapixel_file_among_small_ones_stays_inside_the_budget(tmp_path, folder):
    for number in range(40):
        photograph(60 + number, 80).save(folder / f"{number}.jpg")
    photograph(50, 100).resize((10_000, 5_000)).save(folder / "huge.jpg")
    imported(tmp_path / "home", folder)
    budget = 400 << 20
    with ServiceProcess(
        tmp_path / "home", max_in_flight_bytes=budget, cache_bytes=0, threads=4
    ) as service:
        client, process = batchwell.Client(service.url), psutil.Process(service.process.pid)
        idle = process.memory_info().rss
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # resets the peak
        loaders = [
            client.loader("mine", recipe="imagenet", batch_size=8, seed=seed) for seed in range(4)
        ]
        with ThreadPoolExecutor(4) as trainers:
            assert list(map(len, trainers.map(digests, loaders))) == [6] * 4
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        assert 150e6 < 1024 * peak - idle < budget
        with pytest.raises(batchwell.TooLarge, match="bytes of memory"):
            client.loader("mine", ops="Pad(1000), CenterCrop(8)")


def test_a_damaged_file_is_a_424(tmp_path, kinds):
    imported(tmp_path, kinds)
    damage_bytes(next(tmp_path.glob("datasets/mine/*/train-images.npy")))
    with ServiceProcess(tmp_path) as service:
        loader = batchwell.Client(service.url).loader(
            "mine", ops=SMALL, batch_size=2, shuffle=False
        )
        batches = []
        with pytest.raises(DatasetUnavailable, match=r"turned\.jpg"):
            batches.extend(loader)
        assert (len(batches), "Traceback" in service.log) == (len(loader) - 1, False)


def test_entry_points_serve_a_crop_and_a_change_to_them_is_never_served(tmp_path, monkeypatch):
    (folder := tmp_path / "photos").mkdir()
    for n in range(3):
        levels = np.random.default_rng(n).integers(0, 256, (90 + n, 120, 3), np.uint8)
        Image.fromarray(levels).save(folder / f"{n}.jpg")
    dataset, engine = imported(tmp_path, folder), Engine(CpuBackend(), ByteCache(0))
    monkeypatch.delattr(files, "decode_jpeg_down_to")
    batch = make_batch(engine, dataset, "raw", ops="RandomCrop(40)", shuffle=False)
    drawn = draws_of(engine, dataset, ops="RandomCrop(40)", shuffle=False)
    for n, (image, sample) in enumerate(zip(batch["images"], drawn, strict=True)):
        with Image.open(folder / f"{n}.jpg") as picture:
            assert np.array_equal(image, replay(picture, sample["calls"]))
    read = os.preadv

    def rotten(descriptor, buffers, start):
        count = read(descriptor, buffers, start)
        if os.path.realpath(f"/proc/self/fd/{descriptor}").endswith("entry_points.npy"):
            buffers[0][0] ^= 1
        return count

    monkeypatch.setattr(os, "preadv", rotten)
    with pytest.raises(DatasetUnavailable, match="entry points of sample"):
        make_batch(engine, dataset, ops="RandomCrop(40)")
