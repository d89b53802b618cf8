"""Lists of operations over HTTP and in loaders: errors, limits, presets, wires and resume."""

import json
from itertools import islice

import httpx
import pytest
import safetensors.torch
import torch
from torchvision import transforms

import batchwell
from tests.support.data import digests
from tests.support.network.proxy import Relay, cut
from tests.support.processes import ServiceProcess
from tests.support.references.replay import as_pil, replay

HEAVY = "RandomCrop(8, 2), TrivialAugmentWide(), RandomErasing(0.7, value=(1, 2, 3)), Cutout(3)"


def ask(http, route="plan", dataset="tiny", **query):
    return http.get(f"/datasets/{dataset}/{route}", params=query)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("RandomCorp(8)", "RandomCorp is not an operation: did you mean RandomCrop?"),
        ("randomhorizontalflip()", "did you mean RandomHorizontalFlip?"),
        ("RandomCrop(8, pading=2)", "RandomCrop has no argument pading: did you mean padding?"),
        ("RandomCrop()", "RandomCrop lacks size"),
        ("RandomCrop(8, size=8)", "RandomCrop is given size twice"),
        ("CenterCrop(8, 8)", "CenterCrop has 2 arguments: it takes size"),
        ("RandomCrop(9)", "RandomCrop: size=(9, 9) does not fit in an image of 3x8x8: give"),
        ("RandomCrop(True)", "RandomCrop: size=True: give a number"),
        ("RandomCrop(8, (1, 2, 3))", "padding=(1, 2, 3): give 1 or 2 or 4 numbers"),
        ("RandomInvert(2)", "RandomInvert: p=2: it must be at most 1"),
        ("RandomRotation(1e999)", "RandomRotation: degrees="),
        ("RandomRotation((9, 1))", "give the smaller first"),
        ('Resize(4, "hamming")', "Resize: interpolation='hamming': it must be 'nearest'"),
        (
            "Resize(4, InterpolationMode.BOX)",
            "interpolation=InterpolationMode.BOX is not a literal",
        ),
        ("RandomResizedCrop(4, ratio=(3 / 4, 1))", "RandomResizedCrop: ratio=(3 / 4, 1) is not a"),
        ("Resize(print('run'))", "is not a literal"),
        ("T.Resize(4)", "T.Resize(4) is not a call of an operation"),
        ("RandomInvert", "is not a call of an operation"),
        ("Resize(4", "cannot be read"),
        ("Resize(4)], [Resize(4)", "is not a list of operations"),
        ("RandomPerspective()", "is not an operation: use AdmCrop, "),
        ("RandomErasing(value=())", "RandomErasing: value=(): give a number"),
        ("ToTensor()", "leave it out"),
        ("GaussianBlur(4)", "GaussianBlur: kernel_size=4: give odd numbers"),
        ("GaussianBlur(17)", "give less than twice the side"),
        ("Grayscale(), Pad(1, (1, 2, 3))", "Pad: fill has 3 values, and meets an image of 1x8x8"),
        ("RandomApply(RandomInvert())", "RandomApply: transforms is not a list"),
        ("RandomChoice([RandomInvert()], [1, 2])", "give a weight for each operation"),
        ("RandomApply([Resize(4)])", "may end in 3x4x4, 3x8x8"),
        ("RandomApply([Grayscale()])", "add Grayscale(3)"),
        ("RandomRotation(5, expand=True)", "a batch has one shape"),
        ("RandomChoice([Resize(4), Pad(0)]), RandomCrop(6)", "does not fit in an image of 3x4x4"),
        ("Cutout(2), RandomInvert()", "Cutout writes served values"),
        ("RandomApply([RandomErasing()])", "move it to the end"),
        ('RandomErasing(value="noise")', "RandomErasing: value='noise': give a number"),
        ({"ops": 'RandomErasing(value="random")', "dtype": "uint8"}, "give a float dtype"),
        ("TimmErasing(min_count=3, max_count=2)", "max_count=2: give at least min_count"),
        ("TimmErasing(num_splits=2)", "TimmErasing: num_splits=2"),
        ({"ops": "RandomErasing(value=0.5)", "dtype": "uint8"}, "needs a level from 0 to 255"),
        ({"ops": "RandomErasing(value=1e6)", "dtype": "float16"}, "not finite in dtype=float16"),
        ({"ops": "Pad(1)", "size": 4}, "size=4 and ops"),
        ({"recipe": "imagenet", "size": 4, "ops": "Pad(1)"}, "size=4 and ops"),
        ({"ops": "Grayscale()", "normalize": "dataset"}, "one after ops: give mean and std"),
        ({"ops": "Grayscale()", "recipe": "imagenet"}, "1 channel(s) after ops"),
    ],
)
def test_a_wrong_list_names_its_cause(http, query, message):
    response = ask(http, **(query if isinstance(query, dict) else {"ops": query}))
    assert response.status_code == 422
    assert message in response.json()["detail"]


def doubling(count):
    pads = (
        f"RandomApply([Pad(({2**n}, 0))]), RandomApply([Pad((0, {2**n}))])" for n in range(count)
    )
    return ", ".join(pads) + ", CenterCrop(8)"


def nested(depth):
    return "RandomApply([" * depth + "RandomInvert()" + "])" * depth


@pytest.mark.parametrize(
    ("within", "past", "limit"),
    [
        ("Pad(0)".ljust(4095) + ",", "Pad(0)".ljust(4096) + ",", "4,096"),
        ("Pad(0)," * 64, "Pad(0)," * 63 + nested(1), "64"),
        (nested(4), nested(5), "4 deep"),
        (nested(4), nested(200), "4 deep"),
        (doubling(7), doubling(8), "16,384 shapes"),
        ("Resize(2048)", "Resize(2049)", "2048 px"),
        ("Resize(10000), CenterCrop(8)", "Resize(10001), CenterCrop(8)", "100,000,000 pixels"),
    ],
    ids=lambda text: text[:16],
)
def test_limits(http, within, past, limit):
    assert ask(http, ops=within, batch_size=1).status_code == 200
    refused = ask(http, "batch", ops=past, batch_size=1)
    assert (refused.status_code, limit in refused.text) == (413, True)


@pytest.mark.slow
def test_scratch_images_count_in_the_memory_budget(home):
    with (
        ServiceProcess(home, max_in_flight_bytes=64 << 20) as service,
        httpx.Client(base_url=service.url, timeout=60) as http,
    ):
        for route in ("plan", "batch", "stream", "preview"):
            refused = ask(http, route, ops="Pad(1500), CenterCrop(8)")
            assert (refused.status_code, "bytes of memory" in refused.text) == (413, True)
            assert ask(http, route, ops="Pad(500), CenterCrop(8)", batch_size=4).status_code == 200


@pytest.mark.parametrize(
    ("canonical", "others"),
    [
        (
            "RandomCrop(8, padding=2)",
            ["RandomCrop((8, 8), [2, 2, 2, 2],)", "RandomCrop(padding=(2,), size=8.0, fill=None)"],
        ),
        ('Resize((4, 4), interpolation="bicubic")', ["Resize([4,4], 3, antialias=None)"]),
        ("Resize(4)", ["Resize([4], 'bilinear')  # a comment"]),
        (
            "ColorJitter(brightness=(0.5, 1.5), hue=0.25)",
            ["ColorJitter(0.5, None, (1, 1), (-.25, .25))"],
        ),
        (
            "RandomChoice([Pad(0), RandomInvert()])",
            ["RandomChoice((Pad(0),\nRandomInvert(.5)), [2, 2])"],
        ),
    ],
)
def test_plan_gives_one_spelling(http, canonical, others):
    assert {ask(http, ops=each).json()["recipe"]["ops"] for each in (canonical, *others)} == {
        canonical
    }


@pytest.mark.parametrize(
    ("query", "ops"),
    [
        ({"recipe": "imagenet"}, "RandomResizedCrop(224), RandomHorizontalFlip()"),
        ({"recipe": "imagenet", "split": "test"}, "Resize(256), CenterCrop(224)"),
        (
            {"recipe": "dit", "split": "test", "augment": True},
            "AdmCrop(256), RandomHorizontalFlip()",
        ),
        ({"recipe": "dit", "augment": False}, "AdmCrop(256)"),
        ({"recipe": "dit", "flip": False}, "AdmCrop(256)"),
        ({"recipe": "dit", "ops": "Pad(1)"}, "Pad(1)"),
        ({"recipe": "dit", "ops": "none", "size": 4}, None),
        ({"recipe": "dit", "size": 512}, "AdmCrop(512), RandomHorizontalFlip()"),
        ({"recipe": "dit", "size": 4, "split": "test"}, "AdmCrop(4)"),
        ({"recipe": "dit", "size": "none", "flip": False}, "AdmCrop(256)"),
        ({"recipe": "imagenet", "size": 176}, "RandomResizedCrop(176), RandomHorizontalFlip()"),
        ({"recipe": "imagenet", "size": 384, "split": "test"}, "Resize(438), CenterCrop(384)"),
    ],
)
def test_a_preset_chooses_its_ops(http, query, ops):
    assert ask(http, **query).json()["recipe"]["ops"] == ops


def test_imagenet_is_torchvisions_usual_transform(client, stored):
    values = [
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    usual = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), *values])
    ((images, _),) = client.loader("tiny", split="test", recipe="imagenet")
    assert torch.equal(
        images, torch.stack([usual(as_pil(each)) for each in stored["tiny"]["test"][0]])
    )


def test_draws_replay_a_batch_with_erasing_after_normalization(http, stored):
    query = {"ops": HEAVY, "flip": True, "pad_crop": 1, "mean": 0.4, "std": 0.3, "seed": 5}
    batch = safetensors.torch.load(ask(http, "batch", **query).content)
    values = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.4, 0.3)])
    for image, sample in zip(batch["images"], ask(http, "draws", **query).json(), strict=True):
        picture = as_pil(stored["tiny"]["train"][0][sample["index"]])
        assert torch.equal(image, replay(picture, sample["calls"], values))
    plain = safetensors.torch.load(ask(http, "batch", mean=0.4, std=0.3).content)
    assert torch.equal(batch["log_det"], plain["log_det"])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
def test_both_wires_give_the_same_bits(client, dtype):
    values, pixels = (
        [
            batch.as_dict()
            for batch in client.loader("tiny", ops=HEAVY, dtype=dtype, batch_size=5, wire=wire)
        ]
        for wire in ("values", "pixels")
    )
    torch.testing.assert_close(pixels, values, rtol=0, atol=0)


def test_resume_and_sharding_are_exact(client):
    whole = client.loader("tiny", ops=HEAVY, batch_size=4)
    states, images = [], {}
    for batch in whole:
        states.append(json.loads(json.dumps(whole.state_dict())))
        images |= dict(zip(batch.indices.tolist(), batch.images, strict=True))
    for state in states[:-1]:
        rest = {}
        for rank in range(3):
            loader = client.loader(
                "tiny", ops=HEAVY.replace(" ", ""), batch_size=2, rank=rank, world_size=3
            )
            loader.load_state_dict(state)
            for batch in loader:
                rest |= dict(zip(batch.indices[batch.mask].tolist(), batch.images, strict=False))
        torch.testing.assert_close(
            rest, dict(islice(images.items(), state["offset"], None)), rtol=0, atol=0
        )
    with pytest.raises(batchwell.StateMismatch, match="ops="):
        client.loader("tiny", ops="RandomCrop(8, 2)").load_state_dict(states[0])


@pytest.mark.slow
def test_failover_to_another_process_is_exact(service, client, home):
    options = {"ops": HEAVY.replace("(8,", "(32,"), "limit": 600, "batch_size": 20}
    with ServiceProcess(home) as doomed, Relay(doomed) as one, Relay(service) as other:
        loader = batchwell.Client([one.url, other.url]).loader("shapes", **options)
        one.faults.append((300_000, lambda relay: relay.service.kill()))
        other.faults.append((500_000, cut))
        assert digests(loader) == digests(client.loader("shapes", **options))
        assert not one.faults + other.faults


def test_ops_run_as_written_on_a_test_split_and_each_pass_is_new(client):
    loader = client.loader("tiny", split="test", ops="RandomCrop(8, 2)")
    assert digests(loader) != digests(loader)
    fixed = client.loader("tiny", split="test", ops="Pad(1)")
    assert digests(fixed) == digests(fixed)


def test_samples_come_back_through_a_recipe_with_ops(client):
    loader = client.loader("tiny", ops="Grayscale(), RandomCrop(6)", mean=0.5, std=0.5)
    ((images, _),) = loader
    assert loader.grid(images).clipped == 0
    assert (loader.image_shape, loader.mean) == ((1, 6, 6), [0.5])
