import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import batchwell


def test_items_are_torchvisions(client, stored):
    dataset = client.dataset("tiny")
    images, labels = stored["tiny"]["train"]
    for index in (0, np.int64(3), torch.tensor(7), -1):
        image, label = dataset[index]
        assert torch.equal(image, torch.from_numpy(images[index]) / 255)
        assert (type(label), label) == (int, labels[index])
    assert [label for _, label in dataset] == labels.tolist()
    assert (len(dataset), dataset.image_shape, dataset.std) == (23, (3, 8, 8), [1, 1, 1])
    with pytest.raises(IndexError):
        dataset[23]
    with pytest.raises(batchwell.InvalidInput, match="shuffle"):
        client.dataset("tiny", shuffle=True)


def test_a_loaders_dataset_is_whole_and_in_order(client, stored):
    loader = client.loader("tiny", limit=20, rank=1, world_size=2, batch_size=2, step=1)
    assert [label for _, label in loader.dataset] == stored["tiny"]["train"][1][:20].tolist()


def test_a_batch_may_pass_the_limit_of_one_request(client):
    dataset = Subset(client.dataset("shapes", recipe="realnvp", log_det=True), range(5, 1305))
    ((images, labels, log_det),) = DataLoader(dataset, 2000)
    assert (images.shape, log_det.shape) == ((1300, 3, 32, 32), (1300,))
    assert torch.equal(labels, torch.arange(5, 1305) % 10)


@pytest.mark.parametrize("field", [{"flip": True}, {"pad_crop": 2}, {"translate": 0.3}])
def test_each_augmentation_alone_changes_with_the_epoch(client, field):
    torch.manual_seed(0)
    loader = DataLoader(client.dataset("tiny", **field), 23)
    assert not torch.equal(*(next(iter(loader))[0] for _ in range(2)))


def test_augmentation_follows_torchs_generator(client):
    dataset = client.dataset("tiny", recipe="realnvp")

    def draw(seed):
        torch.manual_seed(seed)
        return torch.stack([image for image, _ in dataset.__getitems__([4, 4])])

    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(1), draw(2))
    assert not torch.equal(*draw(1))
    state = torch.get_rng_state()
    client.dataset("tiny", recipe="crown-ibp", split="test")[0]
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will")
@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.slow
def test_workers(client, stored, start):
    dataset = client.dataset("tiny", dequantize="uniform")
    dataset[0]  # the parent now has a connection
    workers = {"num_workers": 2, "multiprocessing_context": start, "persistent_workers": True}
    loader = DataLoader(dataset, 4, **workers)
    first, second = (torch.cat([images for images, _ in loader]) for _ in range(2))
    assert np.array_equal((first * 256).byte(), stored["tiny"]["train"][0])
    assert not torch.equal(first, second)


def test_one_datasets_recipe_serves_another(client, stored):
    recipe = client.loader("shapes", recipe="standard").recipe
    recipe = batchwell.Recipe.model_validate_json(recipe.model_dump_json())
    loader = client.loader("tiny", split="test", recipe=recipe)
    assert loader.mean == client.stats("shapes")["mean"]
    processor = client.processor("shapes", recipe="standard")
    expected, _ = processor.preprocess(torch.from_numpy(stored["tiny"]["test"][0]))
    assert torch.equal(next(iter(loader)).images, expected)


def test_a_kept_item_holds_only_its_own_bytes(client):
    image, _ = client.dataset("shapes", recipe="raw", framework="numpy")[0]
    while isinstance(image.base, np.ndarray):
        image = image.base
    assert image.nbytes < 4096
