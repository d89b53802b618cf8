"""Erasing with noise, and timm's boxes. test_operations.py has what all operations share."""

import hashlib
import random
from itertools import islice

import numpy as np
import pytest
import torch
from scipy import special, stats
from timm.data.random_erasing import RandomErasing as TimmErasing
from torchvision import transforms as v1
from torchvision.transforms import v2

import batchwell
from batchwell._core.values.arguments import FinishArguments
from batchwell._core.values.normals import normals
from batchwell._delivery import gpu_stage
from batchwell._delivery.cpu import finish_pixels
from tests.client.test_finishing_on_the_trainer import SELECTIONS, assert_wires_agree
from tests.support.data import dataset_of, digests, make_batch, make_job, random_split
from tests.support.gpu import on_each_device, triton_engine
from tests.support.references import spec
from tests.support.references.replay import as_pil, draws_of, replay
from tests.support.without_numba import trainer_without_numba

FLOATS = ("float32", "float16", "bfloat16")
# The boxes overlap, so their order shows.
MIXED = (
    'RandomErasing(0.9, value="random"), Cutout(3), TimmErasing(0.9, 0.2, mode="rand", '
    'max_count=3), RandomErasing(value=(1, 2, 3)), TimmErasing(mode="pixel", max_count=2)'
)
NOISE = 'RandomErasing(1, value="random")'
VALUES = [v1.ToTensor(), v1.Normalize(0.5, 0.25)]


def bits(tensor):
    return tensor.cpu().view(torch.uint8).numpy().tobytes()


def erasures(sample):
    return [arguments for name, arguments in sample["calls"] if name.startswith("erase")]


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_table_is_the_normal_quantiles_on_any_machine(dtype):
    """No quantile is so near a tie of float32 that another logarithm would round it otherwise."""
    exact = special.ndtri((np.arange(2**16) + 0.5) / 2**16)
    for error in (-1e-14, 1e-14):
        rounded = torch.tensor(exact * (1 + error)).float().to(getattr(torch, dtype))
        assert normals(dtype).tobytes() == bits(rounded)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "ops"), [((3, 17, 23), MIXED), ((1, 40, 9), MIXED.replace("(1, 2, 3)", "1"))]
)
def test_replaying_the_draws_gives_the_values(engine, dtype, shape, ops):
    images = random_split(30, shape)[0]
    dataset, options = dataset_of(images), {"ops": ops, "mean": 0.5, "std": 0.25, "dtype": dtype}
    batch = make_batch(engine, dataset, **options)
    draws = draws_of(engine, dataset, "plain", **options)
    for ours, sample in zip(batch["images"], draws, strict=True):
        theirs = replay(as_pil(images[sample["index"]]), sample["calls"], v1.Compose(VALUES))
        assert torch.equal(ours, theirs.to(ours.dtype))
    kinds = {each.get("per") for sample in draws for each in erasures(sample)}
    assert kinds == {"pixel", "channel", None}


def test_the_keys_are_the_documented_words(engine):
    dataset, options = dataset_of(random_split(4, (1, 20, 20))[0]), {"seed": 2**40, "epoch": 3}
    ops = f'{NOISE}, TimmErasing(1, mode="rand", min_count=2)'
    for sample in draws_of(engine, dataset, "plain", ops=ops, **options):
        first, second = (
            spec.words(50, 6, sample["index"], spec.operation_seed(2**40, name, 0), 3)
            for name in ("RandomErasing", "TimmErasing")
        )
        keys = [each["key"] for each in erasures(sample)]
        assert keys == [first[23:25], second[24:26], second[48:50]]


def test_the_golden_hash_holds(engine):
    """Never change it: published seeds depend on it."""
    dataset = dataset_of(random_split(40, (3, 17, 23))[0] * 0)
    job = make_job(engine, dataset, ops=MIXED)
    images = make_batch(engine, dataset, ops=MIXED, seed=2**40 + 7, epoch=3)["images"]
    digest = hashlib.sha256(job.image.finish.recipe.ops.encode() + bits(images))
    assert digest.hexdigest()[:32] == "6ad9a191abfc1e01810da0b9f1eec95c"


def test_the_values_are_independent_standard_normals(engine):
    dataset = dataset_of(np.zeros((200, 3, 32, 32), np.uint8))
    images = make_batch(engine, dataset, ops=NOISE, batch_size=200)["images"].numpy()
    assert stats.kstest(images[images != 0], "norm").pvalue > 1e-4
    for axis in range(4):  # the next sample, channel, row and column
        both = (images != 0) & ((beside := np.roll(images, 1, axis)) != 0)
        assert stats.pearsonr(images[both], beside[both]).pvalue > 1e-4


def test_noise_has_the_boxes_of_a_constant_and_leaves_the_log_det(engine):
    dataset = dataset_of(random_split(50)[0])
    noise, constant = (
        make_batch(engine, dataset, ops=f"RandomErasing(value={value})", logit=0.05)
        for value in ('"random"', 99)
    )
    assert torch.equal(noise["images"] != constant["images"], constant["images"] == 99)
    assert torch.equal(noise["log_det"], constant["log_det"])


class Canvas:
    """Stands for a tensor, and notes the boxes that timm writes."""

    dtype = torch.float32

    def __init__(self, shape):
        self.shape, self.boxes = shape, []

    def size(self):
        return self.shape

    def __setitem__(self, where, _):
        _, rows, columns = where
        sides = rows.stop - rows.start, columns.stop - columns.start
        self.boxes += [(rows.start, columns.start, *sides)] * all(sides)


@pytest.mark.parametrize(
    "arguments",
    [
        {"probability": 0.25, "mode": "pixel"},
        {"probability": 0.9, "mode": "rand", "max_count": 4},
        {"probability": 1, "min_count": 3, "min_aspect": 2, "max_aspect": 5},
        {"probability": 1, "min_count": 0, "max_count": 2, "min_aspect": 0.1},
        {"probability": 1, "min_area": 0.7, "max_area": 1.5},  # often no attempt fits
    ],
    ids=str,
)
def test_the_boxes_follow_timms_distribution(engine, arguments):
    count, shape, step = 4000, (1, 19, 30), TimmErasing(**arguments, device="cpu")
    ops = f"TimmErasing({', '.join(f'{name}={each!r}' for name, each in arguments.items())})"
    dataset = dataset_of(np.zeros((count, *shape), np.uint8))
    draws = draws_of(engine, dataset, "plain", ops=ops, batch_size=count)
    ours = [[[each[key] for key in "ijhw"] for each in erasures(sample)] for sample in draws]
    random.seed(0)
    theirs = [step(Canvas(shape)).boxes for _ in range(count)]

    counts = [np.bincount(list(map(len, side)), minlength=5) for side in (ours, theirs)]
    seen = sum(counts) > 0
    assert stats.chi2_contingency([each[seen] for each in counts]).pvalue > 1e-4
    for number in np.flatnonzero(np.minimum(*counts)[1:] > 100) + 1:
        features = []
        for side in (ours, theirs):
            top, left, height, width = np.array([each for each in side if len(each) == number]).T
            gaps = [top[0] - top[-1], height[0] - height[-1]]  # between a sample's boxes
            ends = [top + height, left + width, height * width, height / width]
            features.append([*top, *left, *height, *width, *np.concatenate(ends), *gaps])
        for pair in zip(*features, strict=True):
            assert stats.ks_2samp(*pair, method="asymp").pvalue > 1e-5


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("selection", SELECTIONS)
def test_both_wires_give_the_same_bits(client, dtype, selection):
    for more in ({"flip": True}, {"gaussian": 0.1, "axes": "NHWC"}):
        options = {"ops": MIXED, "dtype": dtype, "seed": 2**63 + 1, "augment": True}
        assert_wires_agree(client, "tiny", **options, **selection, **more)


@pytest.mark.parametrize("wire", ["values", "pixels"])
def test_each_seed_view_and_epoch_has_its_own_noise(client, wire):
    def first_values(**options):
        ops = 'RandomErasing(1, (0.75, 0.75), (1, 1), "random")'  # 7 of 8 px a side
        loader = client.loader("tiny", ops=ops, wire=wire, limit=1, shuffle=False, **options)
        return torch.stack(list(next(iter(loader)).images))[..., 4, 4].reshape(-1, 3).tolist()

    torch.manual_seed(11)
    assert first_values() == first_values(seed=11)
    seen = first_values(seed=12) + first_values(views=2, seed=13)
    seen += first_values(seed=11, endless=True, batch_size=3)
    assert len({value for pixel in seen for value in pixel}) == 18


def test_without_numba_the_values_travel(client):
    expected = digests(client.loader("tiny", ops=MIXED, wire="pixels"))
    with trainer_without_numba():
        assert digests(client.loader("tiny", ops=MIXED)) == expected
        with pytest.raises(batchwell.InvalidInput, match=r"\[fast\]"):
            client.loader("tiny", ops=MIXED, wire="pixels")


@on_each_device
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_gpu_gives_every_byte_of_the_cpu(engine, device, dtype):
    dataset = dataset_of(random_split(3, (3, 30, 41))[0])
    options = {"ops": f"RandomErasing(1, (0.4, 0.5), value='random'), {MIXED}", "dtype": dtype}
    expected = bits(make_batch(engine, dataset, **options)["images"])
    assert bits(make_batch(triton_engine(device, 0), dataset, **options)["images"]) == expected

    arguments = FinishArguments.for_pixels(make_job(engine, dataset, **options).plan())
    pixels = make_batch(engine, dataset, wire="pixels", **options)
    batch = {name: tensor.to(device) for name, tensor in pixels.items()}
    gpu_stage.GpuStage(arguments, torch.device(device)).finish_pixels(batch, None)
    assert bits(batch["images"]) == expected


@on_each_device
def test_a_box_that_leaves_its_image_is_cut_on_both_devices(engine, device):
    plan = make_job(engine, dataset_of(random_split(1)[0]), ops=NOISE).plan()
    boxes = np.array([[each] for each in [(6, 5, 99, 99), (-3, -3, 2, 2), (9, 0, 4, 4)]])
    arrays = {"pixels": np.zeros((3, 3, 8, 8), np.uint8)}
    arrays["erased"] = np.pad(boxes, [(0, 0), (0, 0), (0, 2)])
    tensors = {name: torch.tensor(each, device=device) for name, each in arrays.items()}
    finish_pixels(arguments := FinishArguments.for_pixels(plan), arrays)
    gpu_stage.GpuStage(arguments, torch.device(device)).finish_pixels(tensors, None)
    assert np.count_nonzero(arrays["images"], (1, 2, 3)).tolist() == [18, 12, 0]
    assert bits(tensors["images"]) == arrays["images"].tobytes()


@on_each_device
def test_a_gpu_erases_only_if_it_agrees_with_the_cpu(device, monkeypatch, caplog):
    monkeypatch.setattr(gpu_stage.probes, "probe_recipes", lambda: [batchwell.Recipe()])
    probed = torch.device(device), False, "float16", True
    assert gpu_stage.passes_probes.__wrapped__(*probed), caplog.text
    monkeypatch.setattr(gpu_stage, "normals", lambda dtype: normals(dtype) ^ 1)
    assert not gpu_stage.passes_probes.__wrapped__(*probed)


@pytest.mark.gpu
def test_a_loader_on_a_gpu_gives_the_cpus_noise(client):
    ours, theirs = (client.loader("tiny", ops=MIXED, device=each) for each in ("cuda", "cpu"))
    assert [bits(each.images) for each in ours] == [bits(each.images) for each in theirs]


def changed(step, **attributes):
    vars(step).update(attributes)
    return step


@pytest.mark.parametrize(
    ("step", "ops"),
    [
        (v1.RandomErasing(0.2, value="random"), 'RandomErasing(p=0.2, value="random")'),
        (v2.RandomErasing(value="random"), 'RandomErasing(value="random")'),
        (TimmErasing(), "TimmErasing()"),
        (
            TimmErasing(0.25, mode="PIXEL", max_count=1, num_splits=2, device="cpu"),
            'TimmErasing(probability=0.25, mode="pixel")',
        ),
        (
            TimmErasing(1, 0.1, 0.2, 0.1, 7, "rand", 2, 5),
            "TimmErasing(probability=1, min_area=0.1, max_area=0.2, min_aspect=0.1, max_aspect=7, "
            'mode="rand", min_count=2, max_count=5)',
        ),
        (changed(TimmErasing(mode=""), mode="pixel"), "TimmErasing()"),  # timm never reads it again
        (changed(TimmErasing(mode="rand"), per_pixel=True), 'TimmErasing(mode="pixel")'),
    ],
)
def test_both_libraries_steps_run_on_the_service(client, step, ops):
    loader = client.loader("tiny", transform=v1.Compose([*VALUES, step]))
    assert loader.recipe.ops == ops
    assert digests(islice(loader, 1)) == digests(client.loader("tiny", ops=ops, mean=0.5, std=0.25))


class OwnErasing(TimmErasing):
    pass


@pytest.mark.parametrize(
    "steps",
    [
        [*VALUES, OwnErasing(device="cpu")],
        [*VALUES, changed(TimmErasing(device="cpu"), _erase=print)],
        [*VALUES, TimmErasing(max_count=17, device="cpu")],
        [v1.PILToTensor(), v1.RandomErasing(value="random")],
        [TimmErasing(device="cpu")],
    ],
)
def test_a_step_that_the_service_would_not_reproduce_stays_here(client, steps):
    assert client.dataset("tiny", transform=v1.Compose(steps)).recipe.ops is None
