import threading
import time
from http.client import HTTPConnection
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torchvision.utils import make_grid

import batchwell
from batchwell._http.prefetch import prefetch
from batchwell_service.engine.presets import PRESETS
from tests.support.processes import wait_until


@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16"])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_loader_yields_what_the_urls_give(client, http, preset, dtype):
    options = {"recipe": preset, "batch_size": 10, "seed": 7, **({"dtype": dtype} if dtype else {})}
    loader = client.loader("tiny", **options)
    for epoch in range(2):
        batches = list(loader)
        assert len(batches) == len(loader) == 3
        for step, batch in enumerate(batches):
            query = {**options, "epoch": epoch, "step": step}
            expected = safetensors.torch.load(
                http.get("/datasets/tiny/batch", params=query).content
            )
            del expected["checksum"]
            torch.testing.assert_close(batch.as_dict(), expected, rtol=0, atol=0)


def test_a_batch_unpacks_as_a_pair_without_being_one(client):
    batch = next(iter(client.loader("tiny")))
    images, labels = batch
    assert images is batch[0] is batch.images
    assert labels is batch[-1] is batch.labels
    assert not isinstance(batch, tuple)
    assert all(tensor.is_contiguous() for tensor in batch.as_dict().values())
    assert batch.to("meta", non_blocking=True).log_det.is_meta
    assert next(iter(client.loader("tiny", device="meta"))).images.is_meta


@pytest.mark.parametrize("recipe", ["realnvp", "crown-ibp"])
def test_tensors_stay_valid_while_they_are_kept(client, recipe):
    loader = client.loader("shapes", recipe=recipe, limit=2000, batch_size=50)
    kept = [(images[3:5], images[3:5].clone()) for images, _ in loader]
    for images, _ in loader:
        images.zero_()
    assert all(torch.equal(view, copy) for view, copy in kept)


def test_numpy_batches(client, stored):
    (batch,) = client.loader("tiny", split="test", recipe="raw", framework="numpy", prefetch=0)
    assert isinstance(batch.images, np.ndarray)
    assert all(array.flags.writeable for array in batch.as_dict().values())
    assert np.array_equal(batch.images, stored["tiny"]["test"][0])


def test_prefetch_is_bounded():
    made = []
    items = prefetch((made.append(n) or n for n in range(100)), abs, 3, lambda: None, 2)
    assert next(items) == 0
    wait_until(lambda: len(made) >= 4)
    time.sleep(0.1)
    assert len(made) == 4
    items.close()


def test_prefetch_keeps_the_order_of_items_and_errors_that_finish_out_of_order():
    overtaken = threading.Event()

    def finish(n):
        if n == 1:
            overtaken.set()
            raise KeyError(n)
        return overtaken.wait(10)

    items = prefetch((n for n in range(9)), finish, 3, lambda: None, 2)
    assert next(items) is True
    with pytest.raises(KeyError):
        next(items)


def test_passes_that_end_share_a_connection_and_one_that_is_left_closes_its_own(
    service, monkeypatch
):
    opened, connect = [], HTTPConnection.connect
    monkeypatch.setattr(
        HTTPConnection, "connect", lambda each: opened.append(each) or connect(each)
    )
    with batchwell.Client(service.url) as client:
        loader = client.loader("tiny", batch_size=2)
        for _ in range(3):
            for _ in islice(batches := iter(loader), 11):
                pass
            wait_until(lambda: client._replicas._spare)
            assert len(list(batches)) == 1
        assert len(opened) == 1
        next(iter(loader))
        assert (len(list(loader)), len(opened)) == (12, 2)
    assert not any(each.sock for each in opened)


@pytest.mark.parametrize("side", [228, 229])
def test_a_batch_too_large_for_the_cache_has_the_services_values(client, side):
    options = {"ops": f"Resize({side})", "recipe": "standard", "limit": 30, "seed": 1}
    ((ours, _),) = client.loader("shapes", batch_size=30, wire="pixels", **options)
    small = client.loader("shapes", batch_size=3, wire="values", **options)
    assert ours.nbytes > 16 << 20
    assert torch.equal(ours, torch.cat([images for images, _ in small]))


def test_two_threads_give_the_batches_of_none(client):
    options = {"recipe": "realnvp", "batch_size": 32, "limit": 2000, "seed": 1}
    threaded, alone = (client.loader("shapes", prefetch=n, **options) for n in (4, 0))
    assert threaded._views.threads == 2
    assert all(torch.equal(a.images, b.images) for a, b in zip(threaded, alone, strict=True))


def test_descriptions(client):
    loader = client.loader("shapes", recipe="standard", size=16, batch_size=64)
    assert (loader.image_shape, loader.batch_size, len(loader)) == ((3, 16, 16), 64, 157)
    assert loader.class_names[:2] == ["disc", "ring"]
    assert loader.std == client.stats("shapes")["std"]
    assert (client.loader("grey").mean, client.loader("grey").std) == ([0], [1])
    assert "tiny" in [each["name"] for each in client.datasets()]


def test_grid(client, stored, tmp_path):
    loader = client.loader("tiny", split="test", recipe="glow")
    ((images, _),) = loader
    grid = loader.grid(images.requires_grad_(), nrow=4)
    grid.save(tmp_path / "grid.png")
    expected = make_grid(torch.from_numpy(stored["tiny"]["test"][0]), 4).permute(1, 2, 0)
    with Image.open(tmp_path / "grid.png") as picture:
        assert np.array_equal(picture, expected)
    assert grid._repr_png_() == (tmp_path / "grid.png").read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"batchsize": 3}, "did you mean batch_size"),
        ({"batch_size": -1}, "batch_size=-1"),
        ({"recipe": "nvp"}, "not a preset"),
        ({"bits": 9}, "bits='9'"),
        ({"framework": "jax"}, "framework='jax'"),
        ({"framework": "numpy", "dtype": "bfloat16"}, "needs framework='torch'"),
        ({"device": "cuda:99"}, "GPU"),
        ({"prefetch": -1}, "prefetch=-1"),
    ],
)
def test_a_wrong_option_fails_at_once(client, options, cause):
    with pytest.raises(batchwell.InvalidInput, match=cause):
        client.loader("tiny", **options)


def test_errors_keep_their_kind(client):
    with pytest.raises(batchwell.NotFound, match="shapes"):
        client.loader("nothing")
    with pytest.raises(batchwell.DatasetUnavailable, match="batchwell import"):
        client.loader("cifar10")
    with pytest.raises(batchwell.InvalidInput, match="http://HOST:PORT"):
        batchwell.Client("data-host:8000")


def test_the_url_comes_from_the_environment_and_no_proxy_takes_loopback(service, monkeypatch):
    monkeypatch.setenv("BATCHWELL_URL", service.url)
    monkeypatch.setenv("http_proxy", "socks9://127.0.0.1")
    with batchwell.Client(retry_for=0) as client:
        assert len(client.loader("tiny")) == 1


def test_stats_count_the_wait_and_the_work(client, monkeypatch):
    clock = iter([0, 3, 4, 5, 20])  # asked, given, asked, given, asked
    monkeypatch.setattr("batchwell.loader.time", SimpleNamespace(perf_counter=lambda: next(clock)))
    loader = client.loader("tiny", batch_size=12)
    list(loader)
    assert (loader.stats.batches, loader.stats.samples, loader.stats.wait_share) == (2, 23, 0.2)


def test_auto_takes_a_batch_that_fits_only_as_pixels(client):
    assert len(client.loader("shapes", size=256, batch_size=512)) == 20
    with pytest.raises(batchwell.TooLarge):
        client.loader("shapes", size=256, batch_size=512, wire="values")


def test_a_saved_processor_loads_anywhere(client, tmp_path):
    processor, levels = client.processor("tiny"), torch.ones((3, 2, 2), dtype=torch.uint8)
    expected, _ = processor(levels)
    torch.save(processor, tmp_path / "saved")
    assert torch.equal(
        torch.load(tmp_path / "saved", "meta", weights_only=False)(levels)[0], expected
    )


@pytest.mark.parametrize("depth", [0, 4])
def test_our_requests_are_not_logged_and_the_users_own_are(client, http, caplog, depth):
    caplog.set_level("INFO")
    for _ in client.loader("tiny", batch_size=12, prefetch=depth):
        http.get("/health")
    assert [(each.name, "/health" in each.message) for each in caplog.records] == [
        ("httpx", True)
    ] * 2
