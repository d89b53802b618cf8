"""Images and masks under one draw, against torchvision v2."""

import itertools
import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import v2

from batchwell.errors import InvalidInput, StepFailed
from batchwell_service.engine.ops.registry import OPERATIONS, describe
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.columns import Values, put_columns
from tests.support.files.layouts import write
from tests.support.importing import run_import
from tests.support.references.masks import like_the_reference, on_a_mask

PAIR = ["image", "segmentation"]


def blocks(seed, height, width):
    coarse = np.random.default_rng(seed).integers(1, 200, (-(-height // 9), -(-width // 9)))
    return coarse.repeat(9, 0).repeat(9, 1)[:height, :width]


MASKS = [blocks(n, 50 + 7 * n, 100 - 5 * n) for n in range(10)]


@pytest.fixture(scope="module", autouse=True)
def stored_pairs(home):
    """Each level of an image is the id of its pixel."""
    for name, masks in {"mixed-masks": MASKS, "even-masks": [m[:48, :48] for m in MASKS]}.items():
        levels = [np.stack([mask] * 3).astype(np.uint8) for mask in masks]
        columns = {"image": Values("image", levels), "label": Values("class", np.arange(10))}
        columns |= {"segmentation": Values("mask", masks), "target": Values("image", levels)}
        columns |= {"wide": Values("mask", [300 * mask for mask in masks])}
        columns |= {"edges": Values("image", [each[:1] for each in levels])}
        put_columns(home, name, {"train": columns})


@pytest.fixture(scope="module")
def coco(home, real_data):
    import_dataset(Store(home), "coco-masks", real_data / "coco", replace=True)
    return real_data / "coco"


def draws(http, name, batch_size=33, **options):
    query = {"columns": ",".join(PAIR), "batch_size": batch_size, "wire": "ragged", **options}
    answer = http.get(f"/datasets/{name}/draws", params={"recipe": "raw", **query})
    assert answer.status_code == 200, answer.text
    return answer.json()


MOVING = {
    "Resize": ["300", "(123, 777)", '(200, 333), "nearest-exact"', '40, "nearest-exact"', "50"],
    "RandomResize": ["100, 900"],
    "ScaleJitter": ["(400, 300)"],
    "CenterCrop": ["(301, 701)"],
    "Pad": ["(1, 2, 3, 4), 77", '30, 0, "reflect"'],
    "RandomCrop": ["600, 5, True, mask_fill=255"],
    "RandomResizedCrop": ["256", "30"],
    "RandomResizedCropAndInterpolation": ['224, interpolation="random"'],
    "ResizeKeepRatio": ["256, 1"],
    "CenterCropOrPad": ["500"],
    "TrimBorder": ["9"],
    "AdmCrop": ["96"],
    "RandomHorizontalFlip": [""],
    "RandomVerticalFlip": [""],
    "RandomRotation": [
        "180",
        '45, "bilinear", center=(30, 40), fill=(1, 2, 3), mask_fill=255',
        "90, expand=True",
        "(90, 90)",
    ],
    "RandomAffine": ["20, (0.2, 0.3), (0.5, 1.5), (-9, 5, 0, 20), fill=255", "0, scale=(2, 2)"],
    "AutoAugment": ["", '"svhn", mask_fill=255'],
    "RandAugment": ["4, mask_fill=255"],
    "TrivialAugmentWide": [""],
    "RandomApply": ["[ColorJitter(0.5), RandomRotation(20, mask_fill=255)]"],
    "RandomChoice": ["[RandomInvert(1), RandomVerticalFlip(1), RandomGrayscale(1)]"],
    "TimmRandAugment": ["9, 3, mask_fill=255"],
}


def test_every_operation_that_moves_pixels_is_tried():
    assert {name for name in OPERATIONS if describe(name).kind in ("geometry", "choice")} == set(
        MOVING
    )


@pytest.mark.parametrize("name", MOVING)
def test_coco_under_each_operation(http, coco, name):
    for ops in (f"{name}({arguments})" for arguments in MOVING[name]):
        query = {"ops": ops, "recipe": "raw", "wire": "ragged", "batch_size": 33}
        paired, alone = (
            safetensors.numpy.load(
                http.get("/datasets/coco-masks/batch", params=query | {"columns": columns}).content
            )
            for columns in ("image,segmentation,path", "image")
        )
        assert np.array_equal(paired["pixels"], alone["pixels"])
        sides = paired["segmentation.shapes"]
        assert np.array_equal(sides, paired["shapes"][:, 1:])
        masks = np.split(paired["segmentation"], sides.prod(1).cumsum()[:-1])
        paths = np.split(paired["path"], paired["path.ends"][:-1])
        overrides = {"fill": 255} if "mask_fill" in ops else {}
        overrides |= {"interpolation": "nearest-exact"} if "exact" in ops else {}
        for mask, path, drawn in zip(masks, paths, draws(http, "coco-masks", ops=ops), strict=True):
            stem = path.tobytes().decode().rpartition("/")[2].removesuffix(".jpg")
            with Image.open(next(coco.glob(f"masks/**/{stem}.png"))) as file:
                stored = np.array(file)
            calls = drawn["mask_calls" if name == "TimmRandAugment" else "calls"]
            assert np.array_equal(mask, on_a_mask(stored, calls, **overrides).flatten()), (
                ops,
                drawn,
            )


@pytest.mark.parametrize("name", sorted(OPERATIONS))
def test_each_operations_example_runs_beside_masks_with_wide_ids(client, http, name):
    ops = f"Resize((40, 44)), {describe(name).example}" + (
        "" if describe(name).kind == "erasing" else ", CenterCrop(12)"
    )
    options = {"ops": ops, "seed": 0, "batch_size": 10}
    (batch,) = client.loader("mixed-masks", columns=["image", "wide"], **options)
    drawn = draws(http, "mixed-masks", recipe="plain", wire="values", **options)
    for index, mask, sample in zip(batch.indices, batch.wide, drawn, strict=True):
        assert torch.equal(mask, on_a_mask(300 * MASKS[index], sample["mask_calls"]))


def agreement(images, masks):
    return (images[:, 0] == masks).float().mean()


@pytest.mark.parametrize("primitive", ["Rotate", "ShearX", "ShearY", "TranslateX", "TranslateYRel"])
def test_timms_warps_move_a_mask_as_they_move_its_image(client, primitive):
    ops = f'TimmRandAugment(9, 1, 1, primitives=["{primitive}"], interpolation="nearest", fill=0, '
    ops += "translate_const=15)"
    (batch,) = client.loader("even-masks", columns=PAIR, recipe="raw", ops=ops)
    assert agreement(*batch) > 0.99 and (batch.segmentation == 0).any()


@pytest.mark.parametrize("ops", [None, "RandomCrop(40)"])
@pytest.mark.parametrize("shift", [{"pad_crop": 5}, {"translate": 0.2}])
def test_flips_and_shifts_reach_the_masks(client, ops, shift):
    options = {"ops": ops, "flip": True, "seed": 3, "batch_size": 7, "endless": True, **shift}
    paired = client.loader("even-masks", columns=PAIR, recipe="raw", **options)
    alone = client.loader("even-masks", columns=PAIR[1:], **options)
    for batch, (masks,) in itertools.islice(zip(paired, alone, strict=True), 4):
        assert agreement(*batch) == 1 and (masks == 0).any() and torch.equal(masks, batch[1])


def test_size_views_and_a_fill_that_is_wider_than_the_mask(client):
    (batch,) = client.loader("even-masks", columns=PAIR, size=20, shuffle=False)
    assert torch.equal(batch[1][3], on_a_mask(MASKS[3][:48, :48], [("resize", {"size": [20, 20]})]))
    options = {"ops": "RandomCrop(90, pad_if_needed=True, mask_fill=1000)", "recipe": "raw"}
    ((images, masks),) = client.loader("mixed-masks", columns=PAIR, views=2, **options)
    assert not torch.equal(*masks) and masks[1].max() == 1000
    assert [agreement(x, y % 1000) for x, y in zip(images, masks, strict=True)] == [1, 1]


def test_pairs_get_one_draw_and_a_grey_image_beside_colour_is_rgb(client):
    for name, ops in (
        ("mixed-masks", "RandomResizedCrop(20), ColorJitter(0.5)"),
        ("even-masks", None),
    ):
        (batch,) = client.loader(
            name, columns=["edges", "image", "target"], ops=ops, flip=True, normalize="dataset"
        )
        assert torch.equal(batch[0], batch[1]) and torch.equal(batch[1], batch[2])


def test_a_transform_with_dicts_runs_whole_on_the_service(client):
    transform = v2.Compose(
        [
            v2.RandomCrop(90, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": (0, 0, 9)}),
            v2.ToImage(),
            v2.ToDtype(
                {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
            ),
        ]
    )
    loader = client.loader("mixed-masks", columns=PAIR, transform=transform)
    ((images, masks),) = loader
    assert loader.recipe.ops.endswith("mask_fill=255)") and loader.image_shape == (3, 90, 90)
    assert agreement(images, masks % 255) == 1 and masks.max() == 255
    assert "mask" not in client.loader("mixed-masks", transform=transform).recipe.ops


@pytest.mark.parametrize("backend", ["pil", "tensor", "tv_tensor"])
def test_the_segmentation_reference_runs_and_resumes(client, backend):
    def make(**options):
        transform = like_the_reference(40, 48, backend)
        return client.loader(
            "mixed-masks", columns=PAIR, transform=transform, endless=True, seed=1, **options
        )

    whole = list(itertools.islice(loader := make(batch_size=4, workers=0), 2))
    state = loader.state_dict()
    whole += itertools.islice(loader, 3)
    assert loader.recipe.ops == "RandomResize(20, 80), RandomHorizontalFlip()"
    images, masks = (torch.cat(each) for each in zip(*whole, strict=True))
    assert (images.shape, masks.shape, masks.dtype) == ((20, 3, 48, 48), (20, 48, 48), torch.int64)
    levels = ((images * 0.25 + 0.5) * 255).round()
    assert agreement(levels, masks % 255) > 0.5 and (levels[:, 0][masks == 255] == 0).all()
    (resumed := make(batch_size=12, workers=2)).load_state_dict(state)
    assert all(map(torch.equal, next(iter(resumed)), (images[8:], masks[8:])))


def test_local_steps_move_every_column_in_a_dataset_and_in_a_loader(client):
    columns = ["segmentation", "image", "target"]
    steps = [
        v2.RandomPerspective(0.3, 1, v2.InterpolationMode.NEAREST),
        T.PILToTensor(),
        v2.RandomCrop(40),
    ]
    options = {"columns": columns, "transform": v2.Compose(steps)}
    for source in (
        client.loader("mixed-masks", **options),
        client.dataset("mixed-masks", **options).dataloader(batch_size=10),
    ):
        ((masks, images, targets),) = source
        assert torch.equal(images, targets) and agreement(images, masks) > 0.95


@pytest.mark.parametrize("step", [T.RandomPerspective(), lambda image, mask: image])
def test_a_local_step_that_would_leave_the_mask_behind_fails(client, step):
    with pytest.raises(StepFailed):
        list(client.loader("even-masks", columns=PAIR, transform=T.Compose([step, T.ToTensor()])))


def test_refusals(client):
    for options, words in (
        ({"ops": "Pad(3, (1, 2, 3))"}, "mask_fill=255"),
        ({"ops": "Pad(3, mask_fill=-1)"}, "mask_fill"),
        ({"columns": PAIR[1:], "low": -1}, "low"),
        ({"columns": PAIR[1:], "ops": "RandomInvert()"}, "ops"),
    ):
        with pytest.raises(InvalidInput, match=words):
            client.loader("even-masks", **{"columns": PAIR, **options})


def test_a_grid_colours_masks_and_lays_them_over_images(client):
    loader = client.loader("even-masks", columns=PAIR, normalize="dataset")
    images, masks = next(iter(loader))
    masks[0, 0, :4] = torch.tensor([0, 1, 15, 255])
    palette = [(0, 0, 0), (128, 0, 0), (192, 128, 128), (224, 224, 192)]  # Pascal VOC's
    assert np.array_equal(np.asarray(loader.grid(masks, padding=0))[0, :4], palette)
    plain, over = (
        np.asarray(loader.grid(images, padding=0, masks=each))[0, :2] for each in (None, masks)
    )
    assert np.array_equal(over, [plain[0], plain[1] // 2 + (64, 0, 0)])


def photograph(seed, mode="RGB"):
    levels = np.random.default_rng(seed).integers(0, 20, (6, 8, 3), np.uint8)
    return Image.fromarray(levels).convert(mode)


@pytest.mark.parametrize(
    ("first", "second", "column", "flags"),
    [
        ("JPEGImages", "SegmentationClass", "segmentation", ""),
        ("images/training", "annotations/training", "segmentation", ""),
        ("source", "target", "target", ""),
        ("source", "target", "target", "--column target=target:image"),
    ],
)
def test_published_layouts_serve_as_columns(client, home, tmp_path, first, second, column, flags):
    name, is_pair = "published-layout", column == "target"
    partners = [photograph(9 + n, "RGB" if is_pair else "L") for n in range(3)]
    for n, partner in enumerate(partners):
        for folder, picture in ((first, photograph(n)), (second, partner)):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            picture.save(tmp_path / folder / f"{n}.png")
    if first == "JPEGImages":
        write(tmp_path / "ImageSets/Segmentation/train.txt", "0\n1\n2\n")
    if is_pair:
        rows = (
            {"source": f"source/{n}.png", "target": f"target/{n}.png", "prompt": f"p{n}"}
            for n in range(3)
        )
        write(tmp_path / "prompt.json", "\n".join(map(json.dumps, rows)))
    run_import(home, tmp_path, flags, name)
    columns = ["image", column, *["prompt"] * is_pair]
    options = {"recipe": "raw", "ops": "RandomHorizontalFlip(1)", "shuffle": False, "axes": "NHWC"}
    ((images, others, *prompts),) = client.loader(name, columns=columns, **options)
    assert np.array_equal(images, np.stack(list(map(photograph, range(3))))[:, :, ::-1])
    assert np.array_equal(others, np.stack(partners)[:, :, ::-1])
    assert prompts == [["p0", "p1", "p2"]] * is_pair


@pytest.mark.parametrize("remap", [lambda mask: torch.arange(256)[mask], torch.Tensor.numpy])
def test_a_mask_that_a_step_has_unwrapped_stays_a_mask(client, remap):
    steps = [lambda image, mask: (image, remap(mask)), v2.RandomHorizontalFlip(1), v2.ToImage()]
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)])
    image, mask = client.dataset("even-masks", columns=PAIR, transform=transform)[3]
    assert torch.equal(mask, (255 * image[0]).round().long())
