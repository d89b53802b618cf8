"""`score` against torch-fidelity run by hand, and a grid in TensorBoard."""

import io
import json
import threading
import zipfile

import numpy as np
import pytest
import torch
import torch_fidelity
from PIL import Image
from torch_fidelity import feature_extractor_inceptionv3 as inception
from torchvision import transforms
from torchvision.utils import make_grid

import batchwell
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.files.photographs import photograph
from tests.support.network.careless import metrics
from tests.support.processes import ROOT, ServiceProcess, run_warm

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:This DataLoader will create", "ignore:.*fork:DeprecationWarning"
    ),
]


class Projection(torch_fidelity.FeatureExtractorBase):
    """Six numbers, which change if an image is mirrored or one of its levels does."""

    def __init__(self, name, features_list, weights_seed=0, **_):
        super().__init__(name, features_list)
        generator = torch.Generator().manual_seed(weights_seed)
        self.register_buffer("weights", torch.randn(48, 6, generator=generator), persistent=False)

    @staticmethod
    def get_provided_features_list():
        return ("six",)

    @staticmethod
    def get_default_feature_layer_for_metric(metric):
        return "six"

    def forward(self, images):
        return (torch.nn.functional.adaptive_avg_pool2d(images / 255, 4).flatten(1) @ self.weights,)


torch_fidelity.register_feature_extractor("projection", Projection)


@pytest.fixture
def options(tmp_path):
    quick = {"verbose": False, "kid_subsets": 3, "save_cpu_ram": True, "cuda": False}
    return {"feature_extractor": "projection", "cache_root": tmp_path / "cache", **quick}


@pytest.fixture(scope="module")
def random_inception(tmp_path_factory):
    """Files of weights in the real one's format."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: None)
        patch.setattr(inception.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.manual_seed(0)
        state = inception.FeatureExtractorInceptionV3("inception-v3-compat", ["64"]).state_dict()
    paths = [tmp_path_factory.mktemp("weights") / "inception.pth" for _ in range(2)]
    for path in paths:
        state["Conv2d_1a_3x3.conv.weight"] *= 30
        torch.save(state, path)
    return paths


def by_hand(samples, real, count, **options):
    options = {"fid": True, "kid": True, "kid_subset_size": count, **options}
    theirs = torch_fidelity.calculate_metrics(input1=str(samples), input2=str(real), **options)
    return {
        "fid": theirs["frechet_inception_distance"],
        "kid": theirs["kernel_inception_distance_mean"],
        "samples": count,
    }


@pytest.mark.parametrize("name", ["tiny", "grey"])
def test_every_form_of_samples_scores_as_torch_fidelity_does(client, tmp_path, options, name):
    loader = client.loader(name, recipe="ddpm", pad_crop=1)
    samples = torch.rand(20, *loader.image_shape, generator=torch.Generator().manual_seed(0))
    paths = [tmp_path / each for each in ("samples", "samples.npz", "samples.zip")]
    for path in paths:
        loader.export(samples, path)
    loader.export_reference(tmp_path / "real")
    expected, state = by_hand(paths[0], tmp_path / "real", 20, **options), torch.get_rng_state()
    assert loader.score(samples, **{**options, "save_cpu_ram": False}) == expected  # with workers
    for form in (*paths, str(paths[1]), samples.numpy(), iter(samples.split(7))):
        assert loader.score(form, **options) == expected
    assert torch.equal(torch.get_rng_state(), state)


@pytest.fixture
def pngs(client, tmp_path):
    samples = torch.rand(10, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    client.loader("tiny").export(samples, tmp_path / "pngs")
    return sorted((tmp_path / "pngs").iterdir())


def test_every_picture_of_a_folder_or_a_zip_from_macos_is_scored(
    client, tmp_path, folder, options, pngs
):
    loader = client.loader("tiny")
    loader.export_reference(tmp_path / "real")
    expected = by_hand(tmp_path / "pngs", tmp_path / "real", 10, **options)
    apple_double = b"\x00\x05\x16\x07" + bytes(78)
    kinds = [("png", "png"), ("WEBP", "webp"), ("bmp", "bmp"), ("tif", "tiff"), ("out", "ppm")]
    with zipfile.ZipFile(tmp_path / "mac.zip", "w") as archive:
        for number, (png, (suffix, kind)) in enumerate(zip(pngs, kinds * 2, strict=True)):
            with Image.open(png) as image:
                image.save(path := folder / f"{number}.{suffix}", kind, lossless=True)
            (folder / f"._{path.name}").write_bytes(apple_double)
            archive.write(path, name := f"samples/class {number // 5}/{path.name}")
            archive.writestr(f"__MACOSX/{name}", apple_double)
    (folder / "labels.csv").write_text("0,cat\n")
    assert loader.score(folder, **options) == expected
    assert loader.score(tmp_path / "mac.zip", **options) == expected
    assert loader.score(folder, **options, samples_find_ext="png,bmp")["samples"] == 4


def test_pictures_that_would_be_skipped_or_misread_are_refused(client, options, pngs):
    loader, folder, grey = client.loader("tiny"), pngs[0].parent, Image.new("L", (8, 8))
    (folder / "more").mkdir()
    frames = {"save_all": True, "append_images": [Image.new("L", (8, 8), 200)]}
    for name, write, cause in [
        ("a.heic", lambda path: path.write_bytes(bytes(99)), "cannot be read"),
        ("a.png", Image.new("I;16", (8, 8), 30_000).save, "more than 8 bits"),
        ("a.gif", lambda path: grey.save(path, **frames), "several pictures"),
        ("a.jpg", grey.resize((9, 9)).save, "differ in size"),
        ("more/a.png", grey.save, "samples_find_deep=True"),
    ]:
        write(folder / name)
        with pytest.raises(batchwell.InvalidInput, match=cause):
            loader.score(folder, **options)
        (folder / name).unlink()
    grey.save(folder / "more/a.png")
    for deep in (False, True):
        assert loader.score(folder, **options, samples_find_deep=deep)["samples"] == 10 + deep


def test_an_extractor_whose_code_changed_misses_the_cache(client, options, monkeypatch):
    loader, samples, forward = client.loader("tiny"), torch.rand(9, 3, 8, 8), Projection.forward
    loader.score(samples, **options)
    monkeypatch.setattr(Projection, "forward", lambda self, images: forward(self, 255 - images))
    assert loader.score(samples, **options) == loader.score(samples, **options, cache=False)


def test_a_weights_file_is_for_one_extractor(client, tmp_path, options):
    torch.save({"other.weight": torch.zeros(1)}, weights := tmp_path / "weights.pth")
    options |= {"feature_extractor": None, "feature_extractor_weights_path": str(weights)}
    for prc, cause in ((True, "prc uses VGG16"), (False, "does not load into inception")):
        with pytest.raises(batchwell.InvalidInput, match=cause):
            client.loader("tiny").score(torch.rand(9, 3, 8, 8), **options, prc=prc)


def test_the_second_call_reads_no_reference_image_unless_it_differs(service, client, options):
    def read(size=8, extractor=None, **selection):
        before = metrics(service).get("samples_total tiny", 0)
        loader = client.loader("tiny", size=None if size == 8 else size, **selection)
        loader.score(torch.rand(9, 3, size, size), **options, **extractor or {})
        return metrics(service)["samples_total tiny"] - before

    assert read() >= 23
    assert read(recipe="ddpm", seed=3, batch_size=2) == 0
    for other in ({"split": "test"}, {"limit": 11}, {"bits": 4}, {"size": 6}):
        assert (read(**other) > 0, read(**other)) == (True, 0), other
    assert read(extractor={"weights_seed": 1}) > 0


def test_inception_with_a_weights_file_on_photographs(tmp_path, folder, options, random_inception):
    for number in range(6):
        photograph(40 + 3 * number, 50).save(folder / f"{number}.jpg")
    import_dataset(Store(tmp_path / "home"), "photos", folder)
    (tmp_path / "real").mkdir()
    steps = [transforms.Resize(24), transforms.CenterCrop(24)]
    for path in folder.iterdir():
        with Image.open(path) as image:
            transforms.Compose(steps)(image).save(tmp_path / "real" / f"{path.stem}.png")
    options |= {"feature_extractor": None, "feature_layer_fid": "64", "feature_layer_kid": "64"}
    with ServiceProcess(tmp_path / "home") as service:
        transform = transforms.Compose(
            [*steps, transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        )
        loader = batchwell.Client(service.url).loader("photos", transform=transform)
        loader.export(torch.rand(5, 3, 24, 24), samples := tmp_path / "samples")
        scores, weights = [], tmp_path / "weights.pth"
        for each in random_inception:  # the same path, with other weights
            weights.write_bytes(each.read_bytes())
            options["feature_extractor_weights_path"] = str(weights)
            scores.append(loader.score(samples, **options))
            assert scores[-1] == by_hand(samples, tmp_path / "real", 5, **options)
        assert scores[0]["fid"] != scores[1]["fid"]


def test_score_waits_for_other_ranks_and_merges_for_a_dead_one(client, tmp_path, options):
    loader, path, samples = client.loader("tiny"), tmp_path / "out.npz", torch.rand(10, 3, 8, 8)
    collection = loader.collect(path, 10)
    collection.add(range(6), samples[:6])
    with pytest.raises(batchwell.Incomplete, match="6 of 10 samples"):
        loader.score(path, timeout=0.1, **options)
    threading.Timer(0.7, collection.add, [range(6, 10), samples[6:]]).start()
    assert loader.score(path, **options) == loader.score(samples, **options)


def test_the_callers_autocast_stays_out_of_the_features(client, options):
    loader, samples = client.loader("tiny"), torch.rand(9, 3, 8, 8)
    with torch.autocast("cpu"):
        under_autocast = loader.score(samples, **options)
    assert under_autocast == loader.score(samples, **options, cache=False)


def test_other_metrics_pass_through(client, options):
    scores = client.loader("tiny").score(
        torch.rand(20, 3, 8, 8), **options, kid=False, prc=True, isc=True
    )
    assert set(scores) == {"fid", "isc", "isc_std", "precision", "recall", "f_score", "samples"}


@pytest.mark.parametrize(
    ("samples", "given", "cause"),
    [
        (torch.rand(9, 3, 4, 4), {}, "4x4, and the loader serves 8x8"),
        (torch.rand(1, 3, 8, 8), {}, "at least two"),
        (torch.rand(9, 3, 8, 8), {"kid_subset": 5}, "kid_subset"),
        (torch.rand(9, 3, 8, 8), {"samples_resize_and_crop": 5}, "would not reach the reference"),
        (torch.rand(9, 3, 8, 8), {"feature_extractor": "dino"}, "dinov2-vit-s-14"),
        (torch.rand(9, 3, 8, 8), {"input1_cache_name": "mine"}, "in place of their own"),
        (torch.rand(9, 1, 8, 8), {}, "1 channel"),
        (torch.full((9, 3, 8, 8), torch.nan), {}, "NaN or infinite"),
        (torch.rand(9, 3, 8, 8) * 255, {}, "give levels as uint8"),
        ("nowhere.npz", {}, "does not exist"),
    ],
)
def test_what_score_refuses(client, options, samples, given, cause):
    with pytest.raises(batchwell.InvalidInput, match=cause):
        client.loader("tiny").score(samples, **options | given)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_grid_goes_into_tensorboard(client, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    (batch,) = loader = client.loader("grey", recipe="raw")
    with SummaryWriter(tmp_path) as writer:
        writer.add_image("samples", np.asarray(loader.grid(batch.images)), 0, dataformats="HWC")
    (event,) = EventAccumulator(str(tmp_path)).Reload().Images("samples")
    logged = np.asarray(Image.open(io.BytesIO(event.encoded_image_string)))
    assert np.array_equal(logged, make_grid(batch.images).permute(1, 2, 0))


def test_the_diffusion_example_resumes_collects_and_scores(service, tmp_path, random_inception):
    script = [ROOT / "examples/diffusion.py", "--size=8", "--samples=12", "--device=cpu"]
    for out, steps in (("whole", 6), ("parts", 3), ("parts", 6)):
        flags = [f"--out={tmp_path / out}", f"--steps={steps}", "--score=null"]
        printed = run_warm(*script, *flags, url=service.url)
    assert "resumed at step 3" in printed
    whole, parts = (
        next(tmp_path.glob(f"{out}/12-samples-at-step-6-*.npz")) for out in ("whole", "parts")
    )
    assert whole.read_bytes() == parts.read_bytes()
    options = {"feature_layer_fid": "64", "feature_layer_kid": "64", "cache_root": str(tmp_path)}
    options["feature_extractor_weights_path"] = str(random_inception[0])
    flags = [f"--out={tmp_path / 'parts'}", "--steps=8", f"--score={json.dumps(options)}"]
    printed = run_warm(*script, *flags, url=service.url, ranks=2)
    assert json.loads(printed.splitlines()[-1])["fid"] > 0
