"""A loader's local steps, against torchvision's dataset under the seeds that the docs promise."""

import json
import pickle
import random
import threading
from argparse import Namespace
from collections import OrderedDict, namedtuple
from types import ModuleType

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import default_collate
from torchvision import transforms as T

import batchwell
from batchwell import InvalidInput, StateMismatch, StepFailed
from tests.support.columns import Values, captioned, put_columns
from tests.support.processes import ServiceProcess, run_python
from tests.support.references import spec
from tests.support.references.own_transforms import MultiCrop, WeakAndStrong

# Python 3.12 warns of any fork beside a thread, and so does JAX.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork\\(\\)")

Pair = namedtuple("Pair", "left right")
HELD = np.random.default_rng()


def same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def by_hand(transform, levels, counter, seed, epoch=0, split="train"):
    w0, w1, w2, _ = spec.words(4, 9, counter, seed, epoch, split)
    torch.manual_seed(w0), np.random.seed(w1), random.seed(w2)
    return transform(Image.fromarray(levels.transpose(1, 2, 0)))


def draws(_image):
    return np.array([torch.rand(()).item(), np.random.rand(), random.random()])


def rows(loader):
    return torch.cat([batch.images for batch in loader])


@pytest.mark.parametrize("workers", [0, 1, 2])
@pytest.mark.parametrize("make", [MultiCrop, WeakAndStrong])
def test_dinos_and_fixmatchs_own_transforms(client, stored, caplog, make, workers):
    images, labels = stored["tiny"]["train"]
    loader = client.loader(
        "tiny", transform=make(), batch_size=4 + workers, seed=7, workers=workers
    )
    for epoch in range(2):
        batches = list(loader)
        order = torch.cat([batch.indices for batch in batches]).tolist()
        assert order == list(spec.permutation(23, 0, 7, epoch))
        for batch in batches:
            indices = batch.indices.tolist()
            items = [(by_hand(make(), images[n], n, 7, epoch), int(labels[n])) for n in indices]
            same(list(batch), default_collate(items))
    (message,) = caplog.messages
    assert f"0 of the transform's 1 steps, and the loader the rest, from {make.__name__}" in message


@pytest.mark.parametrize(
    ("options", "counters"),
    [
        ({"indices": [5, 5, 2], "shuffle": False}, [(0, 0), (1, 0), (2, 0)]),
        ({"indices": [5, 5, 2]}, [(place, 0) for place in spec.permutation(3, 0, 3, 0)]),
        ({"weights": "balanced", "epoch_size": 3, "epoch": 4}, [(0, 4), (1, 4), (2, 4)]),
        ({"endless": True, "limit": 2, "shuffle": False}, [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2)]),
        ({"limit": 2, "shuffle": False, "pad_last": True}, [(0, 0), (1, 0), *[(0, 0)] * 3]),
    ],
)
def test_the_seeds_follow_each_samples_counter_and_epoch(client, options, counters):
    batch = next(iter(client.loader("tiny", transform=draws, batch_size=5, seed=3, **options)))
    blank = np.zeros((3, 1, 1), np.uint8)
    same(batch.images, default_collate([by_hand(draws, blank, n, 3, e) for n, e in counters]))
    assert batch.mask.sum() == (2 if "pad_last" in options else len(counters))


@pytest.mark.parametrize("workers", [0, 2])
def test_views_with_and_without_local_steps(client, stored, workers):
    served = T.Compose([T.RandomCrop(8, 2), T.ToTensor()])
    partly = T.Compose([*served.transforms, T.RandomErasing(), torch.neg])
    options = {"seed": 3, "batch_size": 5, "shuffle": False}
    loader = client.loader(
        "tiny", transform=[draws, served, partly, draws], workers=workers, **options
    )
    first, second, third, fourth = map(torch.cat, zip(*(b.images for b in loader), strict=True))
    for ours, seed in ((first, 3), (fourth, spec.operation_seed(3, "view", 3))):
        images = enumerate(stored["tiny"]["train"][0])
        same(ours, default_collate([by_hand(draws, each, n, seed) for n, each in images]))
    same(second, rows(client.loader("tiny", transform=served, view=1, **options)))
    before = T.Compose(partly.transforms[:-1])
    same(third, -rows(client.loader("tiny", transform=before, view=2, **options)))


def test_views_of_one_transform_are_logged_once_and_must_differ(client, caplog):
    ((images, _),) = client.loader("tiny", transform=draws, views=2, weights="balanced")
    assert (len(caplog.messages), (images[0] == images[1]).any()) == (1, False)
    with pytest.raises(InvalidInput, match="views would be equal"):
        client.loader("tiny", transform=np.array, views=2, endless=True, step=9)
    with pytest.raises(InvalidInput, match="augment=false cannot"):
        client.loader("tiny", transform=draws, augment=False)


class HoldsGenerators:
    def __init__(self):
        self.own = {"python": random.Random(), "numpy": [np.random.RandomState()]}
        self.torch = torch.Generator()

    def __call__(self, _image):
        drawn = self.own["python"].random(), self.own["numpy"][0].rand(), HELD.random()
        return np.array([*drawn, torch.rand((), generator=self.torch).item()])


def test_generators_that_a_step_holds_or_names_are_seeded_too(client):
    before = HELD.bit_generator.state
    first, *others = (
        rows(
            client.loader("tiny", transform=HoldsGenerators(), batch_size=3 + n, seed=1, workers=n)
        )
        for n in range(3)
    )
    same(others, [first, first])
    assert (len(first.unique()), HELD.bit_generator.state) == (first.numel(), before)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_trainers_generators_and_threads_are_left_alone(client, workers):
    def trained(steps):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        return [(*draws(None), np.random.randn(), random.gauss(0, 1)) for _ in steps]

    def step(image):
        return draws(image), torch.get_num_threads(), threading.get_ident()

    loader = client.loader("tiny", transform=step, batch_size=2, workers=workers)
    torch.set_num_threads(2)
    try:
        assert trained(loader) == trained(range(12))
        (_, threads, thread), _ = next(iter(loader))
        assert (threads.tolist(), torch.get_num_threads(), torch.initial_seed()) == ([1, 1], 2, 1)
        assert thread.tolist() == [threading.get_ident()] * 2
    finally:
        torch.set_num_threads(1)


def nested(image):
    levels = np.array(image)
    tensor = torch.from_numpy(levels).permute(2, 0, 1)
    return OrderedDict(
        pair=Pair(tensor.bfloat16(), levels[::-1].astype(np.uint16)),
        numbers=[int(levels.max()), levels.mean().item(), bool(levels[0, 0, 0] % 2), levels.min()],
        none=torch.zeros(0, 4),
        alone=tensor.sum(),
        name=f"sum {levels.sum()}",
    )


@pytest.mark.parametrize("workers", [0, 1])
def test_results_are_collated_as_torch_does_it(client, stored, workers):
    (batch,) = client.loader("tiny", transform=nested, shuffle=False, workers=workers)
    expected = default_collate([by_hand(nested, each, 0, 0) for each in stored["tiny"]["train"][0]])
    for ours in (batch.to("cpu").images, batch.images):
        assert (type(ours), type(ours["pair"])) == (OrderedDict, Pair)
        assert ours["name"] == expected["name"]
        same({**ours, "name": 0}, {**expected, "name": 0})
    assert batch.log_det.isnan().all()


def test_a_device_gets_every_tensor(client):
    (batch,) = client.loader("tiny", transform=nested, device="meta")
    leaves = torch.utils._pytree.tree_leaves(batch)
    assert {each.device.type for each in leaves if not isinstance(each, str)} == {"meta"}
    assert batch.images["pair"].left.shape == (23, 3, 8, 8)


@pytest.mark.gpu
@pytest.mark.parametrize("workers", [0, 2])
def test_a_gpu_gets_the_same_bytes(client, workers):
    options = {"transform": MultiCrop(), "seed": 0, "batch_size": 5, "workers": workers}
    on_gpu = list(map(list, client.loader("tiny", device="cuda", **options)))
    same(on_gpu, [list(batch.to("cuda")) for batch in client.loader("tiny", **options)])


def test_numpy_axes_and_a_loaders_dataset(client, stored):
    transform = T.Compose([T.ToTensor(), torch.neg])
    expected = -torch.from_numpy(stored["tiny"]["train"][0]).movedim(1, -1).div(255)
    loader = client.loader(
        "tiny", transform=transform, shuffle=False, axes="NHWC", framework="numpy"
    )
    (batch,) = loader
    same(batch.images, expected.numpy())
    assert {type(each) for each in batch.as_dict().values()} == {np.ndarray}
    same(loader.dataset[4][0], expected[4])
    assert (loader.image_shape, loader.mean, loader.columns) == (None, None, ("image", "label"))
    with pytest.raises(InvalidInput, match="cannot undo"):
        loader.grid(batch.images)


def test_a_numpy_trainer_needs_no_torch(service):
    script = """
import sys, numpy as np, batchwell
options = {"transform": lambda image: {"x": np.array(image)}, "framework": "numpy"}
((images, _),) = batchwell.Client().loader("tiny", **options)
print(images["x"].shape, "torch" in sys.modules)
"""
    assert run_python("-c", script, url=service.url) == "(23, 8, 8, 3) False\n"


def test_other_columns(tmp_path):
    columns = captioned()
    columns["depth"] = Values("image", 255 - columns["image"].rows)
    put_columns(tmp_path, "mine", {"train": columns})
    with ServiceProcess(tmp_path) as service, batchwell.Client(service.url) as client:
        options = {"transform": np.array, "shuffle": False, "one_hot": True}
        (batch,) = client.loader("mine", columns=["caption", "depth", "label"], **options)
        caption, depth, label = batch
        assert list(batch.as_dict()) == ["labels", "indices", "mask", "caption", "depth"]
        assert caption == columns["caption"].rows
        same(depth.numpy(), columns["depth"].rows.transpose(0, 2, 3, 1))
        same(label, torch.eye(3, dtype=torch.int64)[columns["label"].rows])
        values_only = T.Compose([T.ToTensor(), T.ConvertImageDtype(torch.float64)])
        (pair,) = client.loader(
            "mine", columns=["image", "depth"], transform=values_only, shuffle=False
        )
        same(
            list(pair),
            [torch.from_numpy(columns[name].rows).div(255).double() for name in ("image", "depth")],
        )
        with pytest.raises(StepFailed, match="on sample 0"):  # np.array takes no second image
            list(client.loader("mine", columns=["image", "depth", "label"], **options))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (lambda: {}[4], "failed on sample 7: KeyError: 4"),
        (lambda: torch.ones(3), r"\(2,\) tensor for sample 5, and .*\(3,\) .* sample 7"),
        (lambda: torch.ones(2).half(), "float32 .* sample 5, and float16 .* sample 7"),
        (lambda: [1, 2], "Tensor for sample 5, and 2 items for sample 7"),
        (lambda: None, "NoneType object for sample 7"),
    ],
)
def test_a_fault_names_its_sample_and_loses_none(client, stored, workers, odd, cause):
    culprit = [stored["tiny"]["train"][0][7].transpose(1, 2, 0).tobytes()]

    def step(image):
        return odd() if image.tobytes() in culprit else torch.ones(2)

    loader = client.loader("tiny", transform=step, batch_size=5, shuffle=False, workers=workers)
    seen = []
    with pytest.raises(StepFailed, match=cause):
        seen.extend(batch.indices for batch in loader)
    culprit.clear()
    assert torch.cat([*seen, *(batch.indices for batch in loader)]).tolist() == list(range(23))


@pytest.mark.parametrize(
    ("transform", "options", "cause"),
    [
        (lambda image: image, {}, "gave Image object for sample 0.*ToTensor"),
        (nested, {"framework": "numpy"}, "bfloat16 .* a batch of numpy cannot"),
        (MultiCrop(), {"axes": "NHWC"}, "leave axes out"),
        (lambda image: 1 / 0, {}, r"(?s)ZeroDivisionError.*In the worker.*1 / 0"),
    ],
)
def test_results_that_make_no_batch(client, transform, options, cause):
    with pytest.raises(StepFailed, match=cause):
        list(client.loader("tiny", transform=transform, shuffle=False, workers=1, **options))


@pytest.mark.parametrize("workers", [-1, True, 1.5, "2"])
def test_a_number_of_workers(client, workers):
    with pytest.raises(InvalidInput, match="give a number of processes"):
        client.loader("tiny", workers=workers)


def scaled(factor):
    return T.Compose([T.ToTensor(), T.Lambda(lambda x: x * factor)])


@pytest.mark.parametrize(
    ("make", "other"),
    [
        (MultiCrop, WeakAndStrong()),
        (MultiCrop, MultiCrop(small_crops=2)),
        (MultiCrop, MultiCrop(small=5)),
        (lambda: scaled(2), scaled(3)),
        (lambda: scaled(2), T.ToTensor()),
        (T.ToTensor, scaled(2)),
        (lambda: scaled(torch.ones(1)), scaled(torch.zeros(1))),
        (lambda: lambda x: np.array(x) + 1, lambda x: np.array(x) - 1),
        (lambda: [draws, scaled(2)], [draws, scaled(3)]),
    ],
)
def test_a_state_refuses_other_local_steps(client, make, other):
    state = json.loads(json.dumps(client.loader("tiny", transform=make()).state_dict()))
    client.loader("tiny", transform=make()).load_state_dict(state)
    loader = client.loader("tiny", transform=other)
    with pytest.raises(StateMismatch, match="saved with the local step"):
        loader.load_state_dict(state)
    state["local_steps"] = loader.state_dict().get("local_steps", [])
    loader.load_state_dict(state)


def test_a_state_goes_by_neither_a_runs_settings_nor_later_edits(client):
    first, second = MultiCrop(), MultiCrop()
    first.args, second.args = Namespace(resume=None), Namespace(resume="last.pt")
    loader = client.loader("tiny", transform=first)
    first.small_crops = 1
    assert [len(images) for images, _ in loader] == [3]
    client.loader("tiny", transform=second).load_state_dict(loader.state_dict())


def test_looks_and_copies(client):
    options = {"transform": draws, "seed": 2, "batch_size": 5, "workers": 2}
    loader, expected = client.loader("tiny", **options), rows(client.loader("tiny", **options))
    same(next(iter(loader)).images, expected[:5])
    same(rows(pickle.loads(pickle.dumps(loader))), expected)
    same(rows(loader), expected)
    test = client.loader("tiny", split="test", **options)
    _, second, third = (next(iter(test)).images for _ in range(3))
    assert not torch.equal(second, third)


UTILS = ModuleType("utils")
UTILS.rng = np.random.default_rng(0)


class OwnRandom(random.Random):
    pass


class HidesGenerators:
    __slots__ = "bound", "derived", "late"

    def __init__(self):
        self.bound, self.derived, self.late = random.Random(0).random, OwnRandom(0), None

    def __call__(self, image):
        self.late = self.late or np.random.default_rng(0)
        return np.array(
            [UTILS.rng.random(), self.bound(), self.derived.random(), self.late.random()]
        )


def test_generators_in_modules_slots_and_methods_and_late_ones_are_seeded(client):
    first, again, later = (
        rows(client.loader("tiny", transform=HidesGenerators(), seed=1, **options))
        for options in ({"workers": 0}, {"workers": 2, "batch_size": 5}, {"workers": 1, "epoch": 1})
    )
    assert torch.equal(first, again)
    assert len(torch.cat([first, later]).unique()) == 2 * first.numel()
