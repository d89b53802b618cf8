"""What scripts do to torchvision's datasets and torch's loaders is honoured, or refused."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import torch
from torch.utils import _pytree
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate
from torchvision import transforms as T
from torchvision.transforms import v2

import batchwell
from batchwell._http.fetcher import BatchFetcher
from tests.support.references.stock import stock_dataset


@pytest.fixture
def pair(client, stored):
    """torchvision's dataset and ours, with equal transforms of their own."""
    transform = T.Compose([T.Pad(1), T.ToTensor(), T.Normalize([0.5] * 3, [0.2] * 3)])
    stock = stock_dataset(*stored["tiny"]["train"], copy.deepcopy(transform))
    return stock, client.dataset("tiny", transform=transform)


@pytest.fixture
def requests(monkeypatch):
    sizes, fetch = [], BatchFetcher.fetch

    def counted(self, replicas, selection):
        sizes.append(len(selection.positions))
        return fetch(self, replicas, selection)

    monkeypatch.setattr(BatchFetcher, "fetch", counted)
    return sizes


def assert_same(ours, theirs):
    torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0)


EDITS = [
    "d.transform = T.Compose([T.Resize(5), T.PILToTensor()])",
    "d.transform = lambda image: T.functional.to_tensor(image.rotate(9))",
    "d.transform.transforms.insert(0, T.CenterCrop(4))",
    "d.transform.transforms.append(torch.neg)",
    "del d.transform.transforms[2]",
    "d.transform.transforms[0].padding = 2",
    "d.transform.transforms[2].mean[1] = 0.1",
    "d.transform.transforms[2].register_forward_hook(lambda _, __, out: -out)",
    "d.target_transform = lambda label: label % 2",
    "d.targets = [label + 1 for label in d.targets]",
    "d.targets = torch.tensor(d.targets).flip(0)",
    "d.targets = np.eye(23)",
    "d.targets = torch.linspace(0, 1, 23)",
    "d.targets[4] = 9",
]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_does_what_it_does_in_torchvision(pair, edit):
    stock, ours = pair
    before = next(iter(ours.dataloader(batch_size=23)))
    for dataset in pair:
        exec(edit, globals(), {"d": dataset})
    assert_same(ours.dataloader(batch_size=23), DataLoader(stock, 23))
    with pytest.raises(AssertionError):
        assert_same(before, next(iter(DataLoader(stock, 23))))


def test_a_transform_replaces_the_recipe_of_one_copy_and_keeps_its_labels(client, stored):
    first = client.dataset("tiny", recipe="glow", classes=[1, 2])
    second = copy.copy(first)
    second.transform = transform = T.Compose([T.ToTensor(), T.Normalize(0.5, 0.25)])
    assert first.transform is not transform and second.transform is transform
    assert (first.recipe.low, second.recipe.low, second.std) == (-0.5, 0, [0.25] * 3)
    transform.transforms.pop()
    assert (second.std, second.processor.recipe.mean) == ([1] * 3, None)
    second.targets[0] = 7
    second.transform = None
    picture, label = second[0]
    assert np.array_equal(picture, stored["tiny"]["train"][0][1].transpose(1, 2, 0))
    assert (label.tolist(), first[0][1].argmax()) == (np.eye(10)[7].tolist(), 1)
    with pytest.raises(batchwell.InvalidInput, match="one callable"):
        first.transform = 3
    assert first.recipe.low == -0.5


def test_a_pickled_dataset_keeps_its_edits_and_follows_new_ones(pair):
    for dataset in pair:
        dataset.targets[0] = 5
    stock, ours = pickle.loads(pickle.dumps(pair))
    for dataset in (stock, ours):
        dataset.transform.transforms[0].padding = 3
    assert_same(ours.dataloader(batch_size=5), DataLoader(stock, 5))


def test_a_list_of_transforms_is_followed_too(client):
    dataset = client.dataset("tiny", transform=[T.ToTensor(), T.PILToTensor()])
    dataset.transform.reverse()
    assert [view.dtype for view in dataset[0][0]] == [torch.uint8, torch.float32]


def test_a_dataset_has_torchvisions_attributes(client, stored):
    dataset = client.dataset("tiny", indices=[12, 3, 3], holdout=0, target_transform=str)
    assert isinstance(dataset, torch.utils.data.Dataset) and isinstance(dataset, batchwell.Dataset)
    assert (dataset.targets, dataset.indices, dataset[0][1]) == ([2, 3, 3], [12, 3, 3], "2")
    held = client.loader("tiny", split="holdout", holdout=5, batch_size=5)
    assert held.dataset.indices == next(iter(held)).indices.tolist()
    shapes = client.dataset("shapes")
    assert [shapes.class_to_idx[name] for name in shapes.class_names] == list(range(10))
    assert shapes.classes == shapes.class_names


def test_every_attribute_of_torchs_own_is_honoured_or_refused(client, pair):
    stock, ours = pair
    loader = client.loader("tiny", batch_size=5, drop_last=True)
    of_dataset = {*vars(stock), "samples", "imgs", "labels", "root", "train", "transforms"}
    of_dataset.add("fingerprint")
    of_loader = {name for name in vars(DataLoader(stock)) if not name.startswith("_")}
    for thing, names in (
        (ours, of_dataset - {"transform", "target_transform"}),
        (loader.dataset, of_dataset),
        (loader, of_loader | of_dataset | {"multiprocessing_context", "classes"}),
        (ours + ours, of_dataset),
    ):
        for name in names:
            with pytest.raises(batchwell.InvalidInput, match=name):
                setattr(thing, name, [0])
        thing.mean, thing.std, thing.mine = 1, 2, 3
        assert (thing.mean, thing.std, thing.mine) == (1, 2, 3)
    loader.batch_size = 5
    assert (loader.batch_size, loader.drop_last, client.loader("tiny").drop_last) == (
        5,
        True,
        False,
    )
    for listed in (loader.dataset.targets, ours.indices):
        with pytest.raises(batchwell.InvalidInput, match="edit a copy"):
            listed[0] = 1
        copy.deepcopy(listed)[0] = 1
    ours.targets.pop()
    with pytest.raises(batchwell.InvalidInput, match="each of the 23 samples"):
        ours[0]


def test_a_loader_refuses_to_go_on_with_an_edited_transform(client):
    transform = v2.Compose([v2.AutoAugment(), v2.RandomCrop(8, 1), v2.ToImage()])
    loader = client.loader("tiny", transform=transform)
    transform.eval()
    assert len(list(loader)) == 1
    loader.dataset.transform.transforms.insert(0, v2.Pad(1))
    with pytest.raises(batchwell.InvalidInput, match="has been edited"):
        list(loader)


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ({"train": False}, "split='test'"),
        ({"num_workers": 4}, "Leave it out"),
        ({"sampler": []}, "weights="),
        ({"pin_memory": True}, "device='cuda'"),
        ({"root": "."}, "holds the files"),
        ({"download": True}, "holds the files"),
        ({"size": (4, 6)}, r"ops='Resize\(\(4, 6\)\)'"),
    ],
)
def test_torchs_options_are_answered_with_what_to_write(client, option, advice):
    for make in (client.loader, client.dataset):
        with pytest.raises(batchwell.InvalidInput, match=advice):
            make("tiny", **option)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"recipe": "realnvp", "log_det": True},
        {"recipe": "glow", "views": 2},
        {"framework": "numpy"},
    ],
)
@pytest.mark.parametrize(
    "batching", [{"batch_size": 5, "shuffle": True}, {"batch_size": 3, "sampler": [1, 2, 1, 4]}, {}]
)
def test_dataloader_gives_what_the_default_collation_does(client, options, batching):
    dataset = client.dataset("tiny", **options)
    torch.manual_seed(0)
    ours = list(loader := dataset.dataloader(**batching))
    torch.manual_seed(0)
    assert_same(ours, dataset.dataloader(**batching, collate_fn=lambda x: default_collate(x)))
    torch.manual_seed(0)
    kept = slice(1, 2) if "recipe" in options else slice(None)  # torch's draws in its own way
    assert_same([x[kept] for x in ours], [x[kept] for x in DataLoader(dataset, **batching)])
    assert isinstance(loader, DataLoader) and (type(ours[0]), loader.dataset) == (list, dataset)


def test_a_sum_of_datasets_stays_batched(client, pair, requests):
    stock, ours = pair
    joined = ours + Subset(ours, [3, 2]) + stock + ours
    order = {"batch_size": 71, "sampler": np.random.default_rng(0).permutation(71).tolist()}
    theirs = ConcatDataset([stock, Subset(stock, [3, 2]), stock, stock])
    assert_same(joined.dataloader(**order), DataLoader(theirs, **order))
    assert sorted(requests) == [2, 23, 23]


def test_subsets_can_be_joined_in_batches(pair, requests):
    halves = [[Subset(each, range(start, 22, 2)) for start in (0, 1)] for each in pair]
    assert_same(
        DataLoader(batchwell.ConcatDataset(halves[1]), 22), DataLoader(ConcatDataset(halves[0]), 22)
    )
    assert requests == [11, 11]


class Relabelled(torch.utils.data.Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __getitem__(self, index):
        return self.inner[index][0], 99


@pytest.mark.filterwarnings("ignore:this dataset is being read")
def test_a_wrapper_that_forwards_attributes_is_not_skipped(pair):
    for wrap in (Relabelled, lambda d: Subset(Relabelled(d), [2, 1]), lambda d: Relabelled(d + d)):
        assert_same(*(DataLoader(wrap(each), 23) for each in reversed(pair)))


def test_a_recipe_can_be_saved_and_put_back(client):
    dataset = client.dataset("tiny", mean=[0.5] * 3, std=[0.25] * 3, one_hot=True)
    before, saved = dataset[3], dataset.transform
    with pytest.raises(batchwell.InvalidInput, match="give transform="):
        dataset.transform = T.Compose([saved, torch.neg])
    dataset.transform = T.PILToTensor()
    assert dataset[3][0].dtype == torch.uint8
    dataset.transform = saved
    assert_same(dataset[3], before)
    with pytest.raises(AttributeError, match="indices="):
        dataset.data = dataset.data[:5]


@pytest.mark.parametrize("name", ["shuffle", "epoch", "seed", "num_replicas", "weights"])
def test_a_samplers_attributes_are_refused(client, name):
    loader = client.loader("tiny")
    with pytest.raises(batchwell.InvalidInput, match=f"assigning .{name}"):
        setattr(loader.sampler, name, 1)


def test_one_request_for_each_image_is_noticed_once(client):
    dataset = client.dataset("tiny")
    [dataset[index] for index in range(23)]  # a look at some images is no fault
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(DataLoader(ConcatDataset([dataset, dataset]), 8))
    assert ["__getitems__" in str(each.message) for each in caught] == [True]


def test_a_batch_is_a_pytree_and_goes_through_mixup(client):
    batch = next(iter(client.loader("tiny")))
    assert batch["images"] is batch.images and batch["mask"] is batch.mask
    head = _pytree.tree_map(lambda field: field[:2], batch)
    assert (type(head), [len(each) for each in head.as_dict().values()]) == (type(batch), [2] * 5)
    images, labels = v2.MixUp(num_classes=10)(*batch)
    assert (images.shape, labels.shape) == (batch.images.shape, (23, 10))


def test_values_only_normalizes_inside_a_model_and_passes_gradients(client):
    processor = client.processor("tiny", mean=[0.1, 0.2, 0.3], std=[0.5, 0.25, 2])
    model = torch.nn.Sequential(processor.values_only(), torch.nn.Flatten())
    x, normalize = (
        torch.rand(2, 3, 8, 8, requires_grad=True),
        T.Normalize([0.1, 0.2, 0.3], [0.5, 0.25, 2]),
    )
    ours, theirs = pickle.loads(pickle.dumps(model))(x), normalize(x).flatten(1)
    assert torch.equal(ours, theirs) and not model.state_dict()
    assert torch.equal(*(torch.autograd.grad(each.sum(), x)[0] for each in (ours, theirs)))
