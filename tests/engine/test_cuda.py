"""What is particular to CUDA. test_backends.py has what it shares with the CPU."""

import io
import sys
import threading

import httpx
import numpy as np
import pytest
import torch

import batchwell
from batchwell._core.values.arguments import FinishArguments
from batchwell._core.values.probes import agree
from batchwell._delivery import gpu_stage
from batchwell_service.engine import devices
from batchwell_service.engine.cache import ByteCache
from tests.support.columns import Values, bits, captioned, put_columns
from tests.support.data import dataset_of, make_batch, make_job, random_split
from tests.support.gpu import on_each_device, philox_in_numpy, triton_engine
from tests.support.processes import ROOT, ServiceProcess, run_cli, run_python, wait_until

DATASETS = [dataset_of(random_split(5, seed=seed)[0]) for seed in range(3)]  # 960 bytes each
LOOKED_UP = [
    {"recipe": "crown-ibp"},
    {"logit": 0.95, "dtype": "bfloat16"},
    {"recipe": "raw"},
    {
        "ops": "RandomCrop((5, 7)), RandomErasing(value=[1, -2, 0.3]), Cutout(2)",
        "dtype": "bfloat16",
    },
]
NOISY = [
    {"recipe": "realnvp", "endless": True, "batch_size": 13, "view": 2, "seed": 2**63 + 1},
    {"gaussian": 0.1, "indices": [1, 1, 4], "ops": "Cutout(3)", "dtype": "float16"},
]


def assert_same(batch, expected):
    torch.testing.assert_close(batch, expected, rtol=0, atol=0, check_device=False)


@pytest.mark.triton
def test_seven_variants_serve_every_recipe_and_compile_for_sm_80_and_sm_90(tmp_path):
    variables = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    lines = run_python("-m", "tests.engine.compile_kernel", cwd=ROOT, **variables).splitlines()
    assert (len(lines), len(set(lines))) == (14, 14)


@on_each_device
@pytest.mark.parametrize("options", LOOKED_UP)
def test_without_noise_every_byte_is_the_cpus(engine, device, options):
    gpu = triton_engine(device, 1 << 20)
    job = make_job(gpu, DATASETS[0], batch_size=2, **options)
    ours, theirs = ([each.tobytes() for each in one.render(job, range(3))] for one in (gpu, engine))
    assert ours == theirs


@on_each_device
def test_offsets_are_64_bit(engine, device):
    from batchwell._core.values.cuda.launch import Launch

    job, row = make_job(engine, DATASETS[0], "raw"), 2**32 // 192 + 5
    images = torch.empty((row + 1, 192), dtype=torch.uint8, device=device)  # never touched
    images[row] = torch.arange(192)
    rows = torch.tensor([row], device=device)
    out, _ = Launch(job.image.finish, torch.device(device)).run(
        job.image.finish, images, rows, rows
    )
    assert out.flatten().tolist() == list(range(192))


@on_each_device
@pytest.mark.parametrize(("in_use_seconds", "kept"), [(0, [0, 2]), (3600, [1, 0])])
def test_the_least_recently_used_split_leaves_unless_it_is_in_use(
    engine, device, in_use_seconds, kept
):
    gpu = triton_engine(device, 2000, in_use_seconds)
    for number in (0, 1, 0, 2):
        assert_same(make_batch(gpu, DATASETS[number]), make_batch(engine, DATASETS[number]))
    held = list(gpu.backend.resident._entries)
    assert held == [DATASETS[number].split("train").column("image").key for number in kept]


@on_each_device
def test_out_of_memory_evicts_and_then_gives_503(engine, device, monkeypatch):
    from batchwell._core.values.cuda.launch import Launch

    gpu, run, failures = triton_engine(device, 1 << 20), Launch.run, [1]

    def starved(*arguments):
        if failures and failures.pop():
            raise torch.OutOfMemoryError
        return run(*arguments)

    monkeypatch.setattr(Launch, "run", starved)
    assert_same(make_batch(gpu, DATASETS[0]), make_batch(engine, DATASETS[0]))
    assert gpu.backend.resident.used_bytes == 0
    failures += [1, 1]
    with pytest.raises(batchwell.Busy, match="out of memory"):
        make_batch(gpu, DATASETS[0])
    assert_same(make_batch(gpu, DATASETS[0]), make_batch(engine, DATASETS[0]))


@on_each_device
def test_batches_do_not_wait_for_a_splits_upload(engine, device, monkeypatch):
    gpu, may_upload, held = triton_engine(device, 1 << 20, waits=False), threading.Event(), []

    def slow(stored, upload=gpu.backend._upload):
        assert may_upload.wait(60)
        held.append(upload(stored))
        return held[0]

    monkeypatch.setattr(gpu.backend, "_upload", slow)
    for _ in range(2):
        assert_same(make_batch(gpu, DATASETS[0]), make_batch(engine, DATASETS[0]))
    may_upload.set()
    wait_until(lambda: held)[0].zero_()
    wait_until(lambda: not make_batch(gpu, DATASETS[0])["images"].any())
    assert len(held) == 1


@on_each_device
def test_a_passing_cuda_error_is_a_503_and_a_lasting_one_ends_the_process(device, monkeypatch):
    def broken(*_, **__):
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")

    backend = triton_engine(device, 0).backend
    backend.in_service = True
    monkeypatch.setattr("os._exit", sys.exit)
    with pytest.raises(batchwell.Busy, match="ECC"):
        backend.with_memory(broken)
    monkeypatch.setattr(torch, "ones", broken)
    with pytest.raises(SystemExit, match="1"):
        backend.with_memory(broken)


@pytest.mark.triton
def test_the_kernels_division_is_exact():
    from batchwell._core.values.cuda.kernel import inverse_of

    for divisor in range(1, 2**15 + 1):
        inverse, bits = inverse_of(divisor)
        last = 2**31 // divisor * divisor - 1  # where the error is largest
        assert inverse < 2**32 and last * inverse >> 31 + bits == last // divisor


@on_each_device
@pytest.mark.parametrize("fault", [None, "disagrees with the CPU on images", "no C compiler"])
def test_a_gpu_is_used_only_if_it_passes_its_probes(device, fault, monkeypatch, caplog):
    backend = triton_engine(device, 1 << 20).backend
    if device == "cpu":
        monkeypatch.setattr("triton.language.philox", philox_in_numpy)

    def faulty_finish(arguments, batches, finish=backend.finish):
        if fault == "no C compiler":
            raise RuntimeError(fault)
        finish(arguments, batches)
        if fault and arguments.recipe.noisy:
            batches[0].images.flat[7] += 1e-3

    monkeypatch.setattr(backend, "finish", faulty_finish)
    monkeypatch.setattr(devices, "_open_cuda", lambda *_: backend)
    assert (devices.choose_backend("auto", ByteCache(0), None) is backend) == (fault is None)
    if fault:
        assert fault in caplog.text
        with pytest.raises(batchwell.InvalidInput, match=fault):
            devices.choose_backend("cuda", ByteCache(0), None)


def test_a_missing_gpu_stops_cuda_and_not_auto(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_cli(tmp_path, "serve", "--port=0", "--device=cuda:1")
    assert (result.returncode, "sees 0 GPU(s)" in result.stderr) == (1, True)
    with ServiceProcess(tmp_path, device="auto") as service:
        assert httpx.get(f"{service.url}/health").json()["backend"] == "cpu"
        assert "sees 0 GPU(s)" in service.log


@on_each_device
@pytest.mark.parametrize("options", [*LOOKED_UP, *NOISY])
def test_a_trainers_gpu_makes_the_values_from_the_pixels(engine, device, options):
    plan = make_job(engine, DATASETS[0], **options).plan()
    stage = gpu_stage.GpuStage(FinishArguments.for_pixels(plan), torch.device(device))
    pixels = make_batch(engine, DATASETS[0], wire="pixels", **options)
    batch = {name: tensor.to(device) for name, tensor in pixels.items()}
    stage.finish_pixels(batch, pixels["counters"].numpy() if "counters" in pixels else None)
    expected = make_batch(engine, DATASETS[0], **options)
    assert batch.keys() == expected.keys()
    for name, tensor in expected.items():
        assert agree(batch[name].cpu(), tensor, plan.recipe.noisy), name


@on_each_device
@pytest.mark.parametrize("options", [{"low": -1}, {"dequantize": "uniform", "logit": 0.05}])
def test_a_trainers_gpu_finishes_each_buckets_shape(engine, device, options):
    plan = make_job(engine, DATASETS[0], buckets=[(4, 4), (2, 8)], **options).plan()
    stage = gpu_stage.GpuStage(FinishArguments.for_pixels(plan), torch.device(device))
    for sides in [(4, 4), (2, 8), (6, 3), (4, 4)]:
        pixels = make_batch(engine, DATASETS[0], wire="pixels", buckets=[sides], **options)
        batch = {name: tensor.to(device) for name, tensor in pixels.items()}
        stage.finish_pixels(batch, pixels["counters"].numpy() if "counters" in pixels else None)
        for name, tensor in make_batch(engine, DATASETS[0], buckets=[sides], **options).items():
            assert agree(batch[name].cpu(), tensor, plan.recipe.noisy), (name, sides)
        assert batch["images"].shape[2:] == sides


@on_each_device
@pytest.mark.parametrize(
    ("noisy", "dtype"), [(False, "uint8"), (False, "float32"), (True, "bfloat16")]
)
def test_a_trainers_gpu_finishes_only_if_it_agrees_with_the_cpu(
    device, noisy, dtype, monkeypatch, caplog
):
    from batchwell._core.values.cuda.launch import Launch

    passes, run = gpu_stage.passes_probes.__wrapped__, Launch.run
    assert passes(torch.device(device), noisy, dtype), caplog.text
    monkeypatch.setattr(Launch, "run", lambda *given: [each.flip(0) for each in run(*given)])
    assert not passes(torch.device(device), noisy, dtype)
    assert "disagrees with the CPU" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["crown-ibp", "realnvp"])
def test_batches_reach_a_busy_gpu_intact(client, recipe):
    options = {"recipe": recipe, "limit": 4000, "batch_size": 64}
    ballast, copies = torch.ones(4096, 4096, device="cuda"), []
    for batch in client.loader("shapes", device="cuda", **options):
        ballast @ ballast  # so that the batch is dropped long before it is read
        assert all(tensor.is_cuda and tensor.is_contiguous() for tensor in batch.as_dict().values())
        copies.append({name: tensor.clone() for name, tensor in batch.as_dict().items()})
    assert_same(copies, [batch.as_dict() for batch in client.loader("shapes", **options)])


@pytest.mark.gpu
def test_a_graph_is_captured_while_the_loader_reads_ahead(client, monkeypatch):
    from batchwell._delivery.cuda import CudaFinisher

    capturing, finished, finish = threading.Event(), [], CudaFinisher.finish

    def during_the_capture(self, arrays):
        assert not finished or capturing.wait(60)
        finished.append(finish(self, arrays))
        return finished[-1]

    monkeypatch.setattr(CudaFinisher, "finish", during_the_capture)
    batches = iter(client.loader("shapes", batch_size=2000, device="cuda"))
    images, graph = next(batches).images, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = images * 2
        capturing.set()
        wait_until(lambda: len(finished) == 5, seconds=20)
    graph.replay()
    expected = [batch.images for batch in client.loader("shapes", batch_size=2000)]
    assert_same([doubled / 2, *(batch.images for batch in batches)], expected)


@pytest.mark.gpu
def test_noise_is_made_on_the_gpu_only_with_the_pixels_wire(client):
    options = {"recipe": "realnvp", "limit": 256, "batch_size": 256}
    (ours,) = client.loader("shapes", device="cuda", wire="pixels", **options)
    (expected,) = client.loader("shapes", **options)
    assert agree(ours.images.cpu(), expected.images, noisy=True)
    assert not torch.equal(ours.images.cpu(), expected.images)


@pytest.mark.gpu
def test_a_service_on_the_gpu_serves_and_inverts(home, http, stored):
    with ServiceProcess(home, device="cuda") as service:
        path = "/datasets/tiny/batch?recipe=standard&split=test"
        batch = httpx.get(service.url + path)
        assert (batch.headers["Batchwell-Backend"], batch.content) == (
            "cuda:0",
            http.get(path).content,
        )
        query = "dataset=tiny&recipe=standard&format=npz"
        back = httpx.post(f"{service.url}/postprocess?{query}", content=batch.content, timeout=60)
    pixels = np.load(io.BytesIO(back.content))["arr_0"].transpose(0, 3, 1, 2)
    assert np.array_equal(pixels, stored["tiny"]["test"][0])


@pytest.mark.gpu
def test_every_kind_of_column_reaches_the_gpu(client, home):
    z = Values("array", np.arange(24, dtype="u2").reshape(12, 2), {"dtype": "bfloat16"})
    masks = Values("mask", np.arange(12 * 36).reshape(12, 6, 6))
    put_columns(home, "on-a-gpu", {"train": captioned() | {"z": z, "segmentation": masks}})
    for columns in (["image", "label", "caption", "z", "segmentation"], ["z"]):
        (ours,), (expected,) = (
            client.loader("on-a-gpu", columns=columns, device=each) for each in ("cuda", "cpu")
        )
        assert ours.z.is_cuda
        assert list(map(bits, ours.to("cpu"))) == list(map(bits, expected))
