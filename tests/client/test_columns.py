"""Loaders and datasets of any columns, against a plain model of what each step holds."""

import copy
import io
import pickle
import uuid
from collections import Counter
from itertools import islice, pairwise

import numpy as np
import pytest
import safetensors.torch
import torch
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import _pytree
from torchvision import transforms as T

from batchwell import InvalidInput, StateMismatch, TooLarge
from batchwell_service.store.store import Store
from tests.support.columns import Values, bits, captioned, drawn_variant, put_columns
from tests.support.references import spec

DTYPES = [
    "bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float16",
    "bfloat16", "float32", "float64", "complex64", "float8_e4m3fn", "float8_e4m3fnuz",
    "float8_e5m2", "float8_e5m2fnuz",
]  # fmt: skip
TEXTS = ["", " ", 'a "b"; c,\r\nd', "\0", "猫が\u200b寝る 🐈", "نص", "<b>&amp;", "x" * 70_000]
COUNT = 19


def random_array(rng, dtype, shape, **options):
    """Any bits, NaN's among them."""
    size = getattr(torch, dtype).itemsize
    held = dtype if dtype in np.sctypeDict else f"u{size}"
    data = rng.integers(0, 2 if dtype == "bool" else 256, (COUNT, *shape, size), np.uint8)
    return Values("array", data.view(held)[..., 0], {"dtype": dtype, **options})


def every_kind():
    rng = np.random.default_rng(0)
    shapes = [(), (3,), (2, 1, 3, 1, 2)]
    return {
        "image": Values("image", rng.integers(0, 256, (COUNT, 3, 5, 4), np.uint8)),
        "label": Values("class", np.arange(COUNT) % 3),
        "target": Values("image", rng.integers(0, 256, (COUNT, 3, 5, 4), np.uint8)),
        "colour": Values("class", np.arange(COUNT) % 4 - 1, {"names": "rgb"}),
        "segmentation": Values("mask", rng.choice([0, 1, 255], (COUNT, 5, 4))),
        "instances": Values("mask", rng.choice([0, 256, 65535], (COUNT, 5, 4))),
        "名前": Values("text", [TEXTS[n % len(TEXTS)] for n in range(COUNT)]),
        "empty": Values("text", [""] * COUNT),
        "caption": Values(
            "text", [[f"{n}.{k}" * k for k in range(1 + n % 5)] for n in range(COUNT)]
        ),
        "mean": random_array(rng, "bfloat16", (2, 4, 2), variants=True),
        "std": random_array(rng, "float16", (2, 4, 2), variants=True),
        **{f"a_{each}": random_array(rng, each, shapes[n % 3]) for n, each in enumerate(DTYPES)},
    }


KINDS = every_kind()


@pytest.fixture(scope="module")
def kinds(home):
    put_columns(home, "kinds", {"train": KINDS, "val": KINDS})
    yield "kinds"
    Store(home).remove("kinds")


@pytest.fixture
def name(home):
    yield (name := uuid.uuid4().hex)
    Store(home).remove(name)


@st.composite
def requests(draw):
    columns = draw(
        st.lists(st.sampled_from([*KINDS, "variant"]), min_size=1, max_size=6, unique=True)
    )
    options = {"columns": columns, "seed": draw(st.sampled_from([0, 7, 2**63]))}
    options |= {"epoch": draw(st.integers(0, 3)), "augment": draw(st.booleans())}
    options |= {"split": draw(st.sampled_from(["train", "val"])), "shuffle": draw(st.booleans())}
    members = [{}, {"limit": 7}, {"classes": [0, 2]}, {"indices": [18, 3, 3, 0, 11]}]
    ending = [{}, {"pad_last": True}, {"drop_last": True}, {"endless": True}]
    options |= draw(st.sampled_from(members)) | draw(st.sampled_from(ending))
    options |= {"batch_size": draw(st.integers(1, 2 if options.get("drop_last") else 9))}
    if {"image", "target"} & {*columns}:
        options["recipe"] = "raw"
    return options


def model_step(options, start, rank, world_size):
    """Return whether each row is real, its stored index, and its value in each column."""
    members = options.get("indices") or [
        n for n in range(COUNT)[: options.get("limit")] if n % 3 in options.get("classes", range(3))
    ]
    count, size = len(members), options["batch_size"]
    places = range(start + rank, start + size * world_size, world_size)
    places = [place for place in places if place < count or options.get("endless")]
    fillers = size - len(places) if options.get("pad_last") else int(not places)
    rows = []
    for number, place in enumerate(places + [0] * fillers):
        later, place = divmod(place, count)
        key = options["seed"], options["epoch"] + later, options["split"]
        position = spec.permutation(count, 0, *key)[place] if options["shuffle"] else place
        index = members[position]
        counter, values, drawn = position if "indices" in options else index, {}, []
        for column in (each for each in options["columns"] if each != "variant"):
            variants = KINDS[column].variants_of(index)
            variant = drawn_variant(len(variants), "caption", counter, *key) * options["augment"]
            values[column] = variants[variant]
            drawn += [variant] * (column in ("caption", "mean", "std"))
        rows.append((number < len(places), index, values | {"variant": (drawn or [0])[0]}))
    return rows, count


def assert_column(column, served, expected, travelling=False):
    kind = KINDS[column] if column in KINDS else Values("class", None)
    if kind.kind == "text":
        assert served == expected
        return
    dtype = kind.options.get("dtype") or {"image": "uint8"}.get(kind.kind, "int64")
    if travelling and kind.kind == "mask":
        dtype = "uint8" if column == "segmentation" else "uint16"
    expected = np.stack(expected)
    assert (served.dtype, served.shape) == (getattr(torch, dtype), expected.shape)
    assert bits(served) == bits(expected if kind.kind == "array" else expected.astype(dtype))


def assert_batch(batch, options, rows):
    assert list(zip(batch.mask.tolist(), batch.indices.tolist(), strict=True)) == [
        r[:2] for r in rows
    ]
    for column, served in zip(options["columns"], batch, strict=True):
        assert_column(column, served, [row[2][column] for row in rows])
        assert batch[column] is served


@pytest.fixture(scope="module")
def shared_client(service):
    import batchwell

    return batchwell.Client(service.url, retry_for=0)


@settings(max_examples=120)
@given(options=requests(), worlds=st.tuples(*[st.integers(1, 2)] * 2), data=st.data())
def test_any_columns_selection_world_and_resume_point(shared_client, kinds, options, worlds, data):
    start, state = 0, None
    for world_size, steps in zip(worlds, (data.draw(st.integers(0, 3)), 6), strict=True):
        rank, size = data.draw(st.integers(0, world_size - 1)), options["batch_size"] * world_size
        loader = shared_client.loader(kinds, **options, rank=rank, world_size=world_size)
        if state:
            loader.load_state_dict(state)
        count = model_step(options, 0, 0, 1)[1]
        whole, tail = divmod(count - start, size)
        due = steps if options.get("endless") else whole + bool(tail and "drop_last" not in options)
        steps = min(steps, due if state else max(due - 1, 0))  # the first job stops in mid-epoch
        batches = iter(loader)
        for _ in range(steps):
            assert_batch(next(batches), options, model_step(options, start, rank, world_size)[0])
            start += size
        state = loader.state_dict()
        batches.close()


@settings(max_examples=60)
@given(options=requests())
def test_the_stock_reader_opens_every_frame_of_a_stream(http, kinds, options):
    pytest.importorskip("safetensors", "0.7")  # the first to know uint16 and complex64
    options.pop("indices", None)
    query = {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in options.items()}
    response = http.get(f"/datasets/{kinds}/stream", params={**query, "count": 5})
    body, start = io.BytesIO(response.raise_for_status().content), 0
    while length := int.from_bytes(body.read(8), "little"):
        tensors = safetensors.torch.load(document := body.read(length))
        assert bits(tensors["checksum"]) == document[-8:] == xxhash.xxh3_64_digest(document[:-8])
        rows, _ = model_step(options, start, 0, 1)
        for column in options["columns"]:
            served = tensors[{"image": "images", "label": "labels"}.get(column, column)]
            if f"{column}.ends" in tensors:
                ends = pairwise([0, *tensors[f"{column}.ends"].tolist()])
                served = [bits(served)[a:b].decode() for a, b in ends]
            assert_column(column, served, [row[2][column] for row in rows], travelling=True)
        start += options["batch_size"]
    assert start


def test_the_description_has_each_column(client, kinds):
    columns = client.describe(kinds)["columns"]
    facts = {
        n: [c[key] for key in ("kind", "shape", "dtype", "variants")] for n, c in columns.items()
    }
    assert facts["image"] == ["image", [3, 5, 4], "uint8", 1]
    assert facts["instances"] == ["mask", [5, 4], "uint16", 1]
    assert facts["caption"] == ["text", [], "str", 5]
    assert facts["mean"] == ["array", [4, 2], "bfloat16", 2]
    assert (facts["colour"][0], columns["colour"]["names"]) == ("class", list("rgb"))


def test_variants_are_uniform_and_columns_written_apart_draw_apart(client, home, name):
    from tests.support.columns import add_columns

    both = Values("array", np.tile([0, 1], (4000, 1)), {"variants": True})
    put_columns(home, name, {"train": {"a": both, "b": both}})
    add_columns(home, name, {"train": {"c": both}})
    ((a, b, c, variant),) = client.loader(name, columns=["a", "b", "c", "variant"], batch_size=4000)
    assert a.tolist() == b.tolist() == variant.tolist()
    counts = Counter(zip(a.tolist(), c.tolist(), strict=True))
    assert len(counts) == 4 and all(abs(each - 1000) < 120 for each in counts.values())


def test_a_given_variant_is_served_or_refused(client, kinds):
    options = {"columns": ["mean", "名前", "variant"], "shuffle": False}
    ((mean, text, variant),) = client.loader(kinds, variant=1, **options)
    assert (bits(mean), text) == (bits(KINDS["mean"].rows[:, 1]), KINDS["名前"].rows)
    assert variant.tolist() == [1] * COUNT
    assert client.dataset(kinds, columns=["caption"], variant=3, indices=[3, 4])[1] == ("4.3" * 3,)
    for columns, cause in (
        (["mean"], "use 0..1"),
        (["caption"], "sample 0"),
        (["empty"], "none of"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            client.loader(kinds, columns=columns, variant=2)


def test_a_dataset_gives_tuples_that_a_dataloader_collates(client, kinds):
    columns = ["caption", "image", "colour", "mean", "segmentation", "label"]
    dataset = client.dataset(kinds, columns=columns, split="val", target_transform=str)
    caption, image, colour, mean, mask, label = dataset[6]
    assert (caption, colour, label) == ("", 1, "0")
    assert torch.equal(image, torch.tensor(KINDS["image"].rows[6]) / 255)
    assert (bits(mean), mask.tolist()) == (
        bits(KINDS["mean"].rows[6, 0]),
        KINDS["segmentation"].rows[6].tolist(),
    )
    for order in (columns, ["image", "名前"]):
        dataset = client.dataset(kinds, columns=order, split="val")
        stock, ours = torch.utils.data.DataLoader(dataset, 4), dataset.dataloader(batch_size=4)
        for theirs, mine in zip(stock, ours, strict=True):
            assert [bits(each) for each in theirs] == [bits(each) for each in mine]


def test_a_training_dataset_draws_variants_from_torchs_generator(client, kinds):
    dataset = client.dataset(kinds, columns=["caption"])
    torch.manual_seed(1)
    first = [dataset[4][0] for _ in range(40)]
    torch.manual_seed(1)
    assert [dataset[4][0] for _ in range(40)] == first
    assert set(first) == set(KINDS["caption"].rows[4])


def test_a_batch_moves_maps_and_pickles_with_all_its_columns(client, kinds):
    import jax

    columns = ["a_float32", "名前", "label"]
    batch = next(iter(client.loader(kinds, columns=columns, batch_size=3, device="meta")))
    assert [getattr(each, "is_meta", None) for each in batch] == [True, None, True]
    batch = next(iter(client.loader(kinds, columns=columns, batch_size=3, framework="numpy")))
    assert sorted(batch.as_dict()) == ["a_float32", "indices", "labels", "mask", "名前"]
    assert (len(batch), batch.images, batch[1], batch[1:][0]) == (
        3,
        None,
        batch.名前,
        batch["名前"],
    )
    copies = [pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch), batch.to("cpu")]
    copies += [each.tree_map(lambda leaf: leaf, batch) for each in (_pytree, jax.tree_util)]
    for each in copies:
        assert [bits(value) for value in each] == [bits(value) for value in batch]
    assert _pytree.tree_map_only(np.ndarray, len, batch)[::2] == (3, 3)
    batch.a_float32 = 5
    assert batch[0] == 5
    with pytest.raises(KeyError):
        batch["image"]


@pytest.mark.parametrize("axes", ["NCHW", "NHWC"])
def test_images_that_are_served_together_get_one_draw(client, home, name, axes):
    columns = captioned()
    put_columns(home, name, {"train": columns | {"twin": columns["image"]}})
    options = {
        "ops": "RandomResizedCrop(4), RandomErasing()",
        "flip": True,
        "axes": axes,
        "seed": 1,
    }
    (batch,) = client.loader(name, columns=["twin", "image", "caption"], views=2, **options)
    (alone,) = client.loader(name, views=2, **options)
    for view in range(2):
        assert bits(batch.twin[view]) == bits(batch.images[view]) == bits(alone.images[view])
    assert batch.caption == [f"caption {n}" for n in alone.indices]
    assert bits(next(iter(client.loader(name, columns=["twin"], **options)))[0]) == bits(
        alone[0][0]
    )


def test_masks_of_mixed_sizes_come_with_their_images(client, home, name):
    rng, sides = np.random.default_rng(0), [(3, 4), (4, 3), (1, 70_000)]
    images = [rng.integers(0, 256, (1, *each), np.uint8) for each in sides]
    masks = [rng.integers(0, 2, each) * 300 * (each[1] < 9) for each in sides]
    columns = {"image": Values("image", images), "label": Values("class", [0, 0, 0])}
    put_columns(home, name, {"train": columns | {"segmentation": Values("mask", masks)}})
    dataset = client.dataset(name, columns=["image", "segmentation"], transform=T.PILToTensor())
    for (image, mask), *expected in zip(dataset, images, masks, strict=True):
        assert [image.tolist(), mask.tolist(), mask.dtype] == [
            *(e.tolist() for e in expected),
            torch.int64,
        ]
    with pytest.raises(InvalidInput, match="masks would have several"):
        client.loader(name, columns=["segmentation"], limit=2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": ["image", "mask"]}, "stored as segmentation"),
        ({"columns": ["images"]}, "did you mean image"),
        ({"columns": ["captoin"]}, "did you mean caption"),
        ({"columns": "caption"}, "give a list"),
        ({"columns": {"caption"}}, "give a list"),
        ({"columns": []}, "give a list"),
        ({"columns": ["mean", "mean"]}, "twice"),
        ({"columns": ["mean"], "framework": "numpy"}, "needs framework='torch'"),
        ({"columns": ["std"], "recipe": "ddpm"}, "none of std can use"),
        ({"columns": ["std"], "dtype": "float16"}, "none of std can use"),
        ({"columns": ["std"], "one_hot": True}, "none of std can use"),
        ({"columns": ["std"], "transform": T.ToTensor()}, "for images"),
        ({"columns": ["std"], "views": 2}, "act on images"),
        ({"columns": ["segmentation"], "ops": "ColorJitter(1)"}, "can use"),
        ({"columns": ["image", "target"], "wire": "pixels"}, "wire=values"),
        ({"hashes": {"label": "0" * 16}}, "fingerprint too"),
    ],
)
def test_what_cannot_be_served_is_refused_with_its_way_out(client, kinds, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        client.loader(kinds, **options)


def test_local_steps_cannot_part_an_image_from_its_mask(client, kinds):
    with pytest.raises(TypeError, match="2 were given"):
        client.dataset(kinds, columns=["image", "segmentation"], transform=lambda image: image)[0]
    (_, mask), *_ = client.loader(kinds, columns=["image", "segmentation"], ops="ColorJitter(1)")
    assert mask.shape == (COUNT, 5, 4)


def test_variants_from_views_refuse_random_geometry_and_pairs_need_one_size(client, home, name):
    latents = Values("array", np.zeros((12, 2)), {"variants": True, "from_views": True})
    small = Values("image", np.zeros((12, 3, 6, 5), np.uint8))
    put_columns(home, name, {"train": captioned() | {"z": latents, "small": small}})
    for options in ({"flip": True}, {"ops": "RandomCrop(4)"}):
        with pytest.raises(InvalidInput, match="made from views"):
            client.loader(name, columns=["image", "z"], **options)
    assert (
        len(client.loader(name, columns=["image", "z"], ops="CenterCrop(4), ColorJitter(1)")) == 1
    )
    with pytest.raises(InvalidInput, match="sample 0's image is 6x6, and its small 6x5"):
        client.loader(name, columns=["image", "small"])


def test_splits_may_differ_and_a_dataset_need_have_no_image(client, home, name):
    z = Values("array", np.arange(6.0))
    put_columns(home, name, {"train": {"z": z, "y": z}, "val": {"z": z}})
    assert [each.tolist() for (each,) in client.loader(name, columns=["z"], split="val")] == [
        [*range(6)]
    ]
    assert client.labels(name)["labels"].tolist() == [-1] * 6
    for options, cause in (
        ({}, "with columns="),
        ({"columns": ["y"], "split": "val"}, "It is in train"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            client.loader(name, **options)
    with pytest.raises(InvalidInput, match="loader or dataset of images"):
        client.loader(name, columns=["z"]).grid(torch.zeros(1, 3, 4, 4))


def test_a_running_or_resumed_job_never_gets_other_captions(client, home, name):
    options = {"columns": ["image", "caption"], "batch_size": 4, "seed": 0}
    fingerprints = {put_columns(home, name, {"train": captioned(word=w)}).fingerprint for w in "ab"}
    running = client.loader(name, **options)
    next(islice(running, 1, None))
    state = running.state_dict()
    fingerprints.add(put_columns(home, name, {"train": captioned(word="c")}).fingerprint)
    (fingerprint,) = fingerprints

    def words(loader):
        return "".join(caption[0] for _, captions in loader for caption in captions)

    assert set(words(running)) == {"b"}
    assert words(client.loader(name, **options, fingerprint=fingerprint)) == "a" * 12
    with pytest.raises(StateMismatch, match="other caption"):
        client.loader(name, **options).load_state_dict(state)
    resumed = client.loader(name, **options, fingerprint=fingerprint, hashes=state["hashes"])
    resumed.load_state_dict(state)
    assert words(resumed) == "b" * 4


def test_values_past_a_limit_are_refused_before_anything_is_written(tmp_path):
    huge = np.broadcast_to(np.uint8(0), (2, (64 << 20) + 1))
    for values in (Values("array", huge), Values("text", ["", "é" * (2**19 + 1)])):
        with pytest.raises(TooLarge, match=r"limit of (64|1) MiB"):
            put_columns(tmp_path, "data", {"train": {"a": values}})
    put_columns(tmp_path, "data", {"train": {"a": Values("text", ["é" * 2**19])}})
