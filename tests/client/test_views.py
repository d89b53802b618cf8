"""All the views of a batch come in one request, or in as few as fit."""

import json
import pickle
import threading
from itertools import islice

import numpy as np
import pytest
import safetensors.numpy
import torch
from torchvision import transforms as T

import batchwell
from batchwell._core.parameters import spell
from batchwell._http.connection import Connection
from batchwell_service.store.store import Store
from tests.support.columns import Values, bits, captioned, put_columns
from tests.support.data import digests
from tests.support.network.proxy import Relay, cut
from tests.support.processes import ServiceProcess


def crop(side, *steps, tensor=None):
    return T.Compose([T.RandomResizedCrop(side), *steps, tensor or T.ToTensor()])


def like_dino(side, hue=0.1):
    jitter = T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, hue)], 0.8)
    steps = jitter, T.RandomGrayscale(0.2), T.GaussianBlur(3), T.RandomSolarize(128, 0.2)
    values = T.Compose([T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
    return crop(side, T.RandomHorizontalFlip(), *steps, tensor=values)


NOISY = T.Compose([T.ToTensor(), torch.bernoulli])
LISTS = {
    "on both wires": [crop(5), crop(3, tensor=T.PILToTensor()), crop(4, T.Grayscale()), crop(5)],
    "with local steps": [crop(5, tensor=NOISY), crop(4, tensor=NOISY), crop(5, tensor=NOISY)],
    "local and not": [crop(5), crop(4), crop(5, tensor=NOISY), crop(5, tensor=NOISY)],
    "ten": [like_dino(8), like_dino(7), *(like_dino(4) for _ in range(8))],
    "32 of two kinds": [like_dino(4), like_dino(5)] * 16,
    "32 that differ": [like_dino(4, hue / 100) for hue in range(32)],
}


@pytest.fixture
def asked(monkeypatch):
    """The queries of the requests for batches."""
    queries, ask = [], Connection.ask

    def noted(self, path, query, *rest):
        queries.extend([query] * path.endswith(("/stream", "/batch")))
        return ask(self, path, query, *rest)

    monkeypatch.setattr(Connection, "ask", noted)
    return queries


@pytest.mark.parametrize("listed", LISTS)
def test_each_view_is_that_of_a_loader_of_its_own(client, http, asked, listed):
    options = {"batch_size": 9, "seed": 4, "one_hot": True, "workers": 0}
    before, batches = set(threading.enumerate()), []
    for batch in client.loader("tiny", transform=LISTS[listed], **options):
        assert len(set(threading.enumerate()) - before) <= 1
        batches.append(batch)
    assert len(asked) == {"32 that differ": 8, "local and not": 2}.get(listed, 1)
    for query in asked:
        spelled = {name: spell(value) for name, value in query.items()}
        answer = http.get("/datasets/tiny/stream", params={**spelled, "count": 1})
        assert sum(len(name) + len(value) + 4 for name, value in answer.headers.raw) < 4000
        assert "views=" in answer.headers["Link"]
    for view, transform in list(enumerate(LISTS[listed]))[:: -1 - len(LISTS[listed]) // 8]:
        alone = client.loader("tiny", transform=transform, view=view, **options)
        for ours, theirs in zip(batches, alone, strict=True):
            ours = ours.images[view], ours.log_det[view], ours.labels
            assert list(map(bits, ours)) == list(map(bits, (theirs[0], theirs.log_det, theirs[1])))


def test_a_dataset_asks_once_for_all_views(client, asked):
    def images(**options):
        torch.manual_seed(0)
        dataset = pickle.loads(pickle.dumps(client.dataset("tiny", **options)))
        return [image for image, _ in dataset.__getitems__([3, 20, 1])]

    together = images(transform=LISTS["on both wires"])
    assert len(asked) == 1
    for view, transform in enumerate(LISTS["on both wires"]):
        alone = images(transform=transform, view=view)
        assert [bits(each[view]) for each in together] == list(map(bits, alone))


def test_views_that_are_too_large_for_one_frame_come_in_several(service, client, home, asked):
    options = {"views": 5, "gaussian": 0.1, "wire": "values", "batch_size": 5, "endless": True}

    def served(client):
        torch.manual_seed(0)
        loader = client.loader("tiny", **options, seed=0)
        items = loader.dataset.__getitems__(range(5))
        return digests(islice(loader, 12)), [list(map(bits, views)) for views, _ in items]

    wanted = served(client)
    with ServiceProcess(home, max_response_bytes=10_000) as small:
        assert served(batchwell.Client(small.url, retry_for=0)) == wanted
        assert {query.get("view", 0) for query in asked} == {0, 2, 3}
        with Relay(service) as relay:  # and from the middle of a pass, on another replica
            loader = batchwell.Client([relay.url, small.url]).loader("tiny", **options, seed=0)
            loader._replicas._in_use = 0
            relay.faults.append((70_000, cut))
            assert digests(islice(loader, 12)) == wanted[0]
            assert not relay.faults


@pytest.fixture
def captions(home):
    columns = captioned() | {"z": Values("array", np.zeros((12, 2000)))}
    columns["caption"] = Values("text", [[f"{n}.{k}" for k in range(9)] for n in range(12)])
    put_columns(home, "captions", {"train": columns})
    yield "captions"
    Store(home).remove("captions")


def test_other_columns_travel_once(http, captions):
    def ask(**query):
        query = {"columns": "image,label,caption", "flip": True, **query}
        return safetensors.numpy.load(http.get("/datasets/captions/batch", params=query).content)

    found = ask(view=2, views=json.dumps([{}, {"recipe": "ddpm", "size": 4, "wire": "pixels"}, 0]))
    second, third = ask(view=3, size=4, wire="pixels"), ask(view=4)
    wanted = {**ask(view=2), "pixels@1": second["pixels"], "checksum": found["checksum"]}
    np.testing.assert_equal(found, wanted | {f"{n}@2": third[n] for n in ("images", "log_det")})


def test_add_columns_may_work_in_place_on_each_views_columns(client, captions, asked):
    def function(batch):
        return {"one": batch.z.add_(1)[:, 0]}

    client.add_columns(captions, function, columns=["image", "z"], views=2, flip=True, key="a")
    assert len(asked) == 1
    for variant in range(2):
        ((ones,),) = client.loader(captions, columns=["one"], variant=variant)
        assert ones.tolist() == [1] * 12


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"views": "2"}, "give a JSON list of 1 to 32"),
        ({"views": "[]"}, "give a JSON list"),
        ({"views": "[{},true]"}, "give a JSON list"),
        ({"views": json.dumps([{}] * 33)}, "give a JSON list"),
        ({"views": "[{},1]"}, "views has 1: give the place of an earlier view"),
        ({"views": "[{},-1]"}, "views has -1"),
        ({"views": '[{},{"seed":1}]'}, "unknown parameter 'seed'"),
        ({"views": '[{},{"size":{"a":[]}}]'}, "size="),
        ({"views": f'[{{}},{{"low":{10**400}}}]'}, "low="),
        ({"views": '[{},{"ops":"Nothing()"}]'}, "Nothing"),
        ({"views": '[{},{"wire":"ragged"}]', "recipe": "raw"}, "views need wire=values"),
        ({"views": "[{},0]", "columns": "label"}, "views act on images"),
    ],
)
def test_views_that_have_no_meaning_are_refused(http, query, cause):
    answer = http.get("/datasets/tiny/batch", params=query)
    assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), answer.text
