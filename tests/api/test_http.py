"""The routes, on a real uvicorn, read with stock libraries."""

import numpy as np
import pytest
import safetensors.numpy

from tests.support.data import put, random_split


def split_frames(data):
    while data:
        end = 8 + int.from_bytes(data[:8], "little")
        yield data[8:end]
        data = data[end:]


def test_a_batch_is_a_safetensors_document(http, stored):
    response = http.get("/datasets/tiny/batch?batch_size=5")
    batch = safetensors.numpy.load(response.content)
    assert {name: (str(each.dtype), each.shape) for name, each in batch.items()} == {
        "checksum": ("uint8", (8,)),
        "images": ("float32", (5, 3, 8, 8)),
        "labels": ("int64", (5,)),
        "indices": ("int64", (5,)),
        "mask": ("bool", (5,)),
        "log_det": ("float32", (5,)),
    }
    images, labels = stored["tiny"]["train"]
    assert np.array_equal(batch["images"], images[batch["indices"]] / np.float32(255))
    assert np.array_equal(batch["labels"], labels[batch["indices"]])
    assert response.headers["Batchwell-Backend"] == "cpu"


def test_labels_are_one_hot_over_all_classes_or_minus_one(http):
    batch = safetensors.numpy.load(http.get("/datasets/tiny/batch?recipe=glow&classes=2").content)
    assert batch["labels"].tolist() == [[0, 0, 1, 0, 0, 0, 0, 0, 0, 0]] * 3
    batch = safetensors.numpy.load(http.get("/datasets/unlabelled/batch?recipe=glow").content)
    assert batch["labels"].tolist() == [-1] * 9


def test_links_walk_the_epoch_that_a_stream_sends(http):
    query = "?recipe=realnvp&batch_size=5&seed=4"
    responses = [http.get(f"/datasets/tiny/batch{query}")]
    while "next" in responses[-1].links:
        responses.append(http.get(responses[-1].url.join(responses[-1].links["next"]["url"])))
    batches = [response.content for response in responses]
    assert len(batches) == 5
    assert list(split_frames(http.get(f"/datasets/tiny/stream{query}").content)) == batches
    part = http.get(f"/datasets/tiny/stream{query}&step=1&count=2")
    assert list(split_frames(part.content)) == batches[1:3]


def test_a_plan_is_resolved(http):
    plan = http.get("/datasets/tiny/plan?recipe=crown-ibp&batch_size=4&world_size=2&size=6").json()
    assert (plan["samples"], plan["steps"], plan["image_shape"]) == (23, 3, [3, 6, 6])
    assert plan["recipe"]["mean"] == http.get("/datasets/tiny/stats").json()["mean"]
    assert plan["selection"]["shuffle"] is plan["selection"]["augment"] is True
    assert np.shape(plan["tables"]["values"]) == np.shape(plan["tables"]["log_det"]) == (3, 256)
    other = http.get("/datasets/tiny/plan?recipe=realnvp&split=test").json()
    assert other["tables"] is None
    assert other["selection"]["shuffle"] is other["selection"]["augment"] is False


def test_describing_routes(http):
    states = {each["name"]: each["state"] for each in http.get("/datasets").json()}
    assert (states["tiny"], states["shapes"], states["cifar10"]) == ("ready", "ready", "absent")
    info = http.get("/datasets/tiny").json()
    assert (info["splits"], info["image_shape"]) == ({"train": 23, "test": 11}, [3, 8, 8])
    assert http.get("/datasets/cifar").json()["name"] == "cifar10"
    assert len(http.get("/recipes").json()) == 10
    assert http.get("/health").json()["backend"] == "cpu"
    assert http.get("/ready").status_code == 200


def test_openapi_is_typed(http):
    paths = http.get("/openapi.json").json()["paths"]
    parameters = {p["name"]: p for p in paths["/datasets/{name}/batch"]["get"]["parameters"]}
    assert parameters["dequantize"]["schema"]["enum"] == ["none", "edge", "uniform"]
    assert parameters["classes"]["schema"]["type"] == "array"
    assert parameters["bits"]["schema"]["maximum"] == 8
    plan = paths["/datasets/{name}/plan"]["get"]["responses"]["200"]
    assert plan["content"]["application/json"]["schema"]["$ref"].endswith("/Plan")


REFUSED = [
    ("tiny", "batchsize=4", 422, "did you mean batch_size"),
    ("tiny", "batch_size=0", 422, "batch_size='0'"),
    ("tiny", "batch_size=", 422, "batch_size=''"),
    ("tiny", "seed=18446744073709551616", 422, "seed="),
    ("tiny", "seed=1&seed=2", 422, "both '1' and '2'"),
    ("tiny", "epoch=4294967296", 422, "epoch="),
    ("tiny", "recipe=nvp", 422, "realnvp"),
    ("tiny", "split=val", 422, "train, test"),
    ("tiny", "split=holdout", 422, "holdout=N"),
    ("tiny", "holdout=23", 422, "holdout=23"),
    ("tiny", "classes=10", 422, "0..9"),
    ("tiny", "classes=1,x", 422, "classes='x'"),
    ("tiny", "rank=2&world_size=2", 422, "rank=2"),
    ("tiny", "positions=23", 422, "0..22"),
    ("tiny", "positions=1&step=1", 422, "positions and step=1"),
    ("tiny", "positions=" + ",".join("0" * 513), 422, "at most 512"),
    ("tiny", "pad_crop=1&translate=0.1", 422, "pad_crop=1 and translate=0.1"),
    ("tiny", "logit=0.1&low=-1", 422, "logit=0.1 and low=-1"),
    ("tiny", "logit=0.5", 422, "logit='0.5'"),
    ("tiny", "logit=1e-50", 422, "not be finite"),
    ("tiny", "low=2", 422, "low=2.0 must be less"),
    ("tiny", "low=nan", 422, "low='nan'"),
    ("tiny", "high=1e300", 422, "not be finite"),
    ("tiny", "high=70000&dtype=float16", 422, "dtype=float16"),
    ("tiny", "gaussian=20000&dtype=float16", 422, "gaussian=20000"),
    ("tiny", "mean=0&std=1e-45", 422, "not be finite"),
    ("tiny", "mean=0.5", 422, "give both"),
    ("tiny", "mean=0,0&std=1,1", 422, "3 channel"),
    ("tiny", "normalize=dataset&mean=0&std=1", 422, "exclude"),
    ("tiny", "dtype=uint8&dequantize=edge", 422, "exclude"),
    ("tiny", "fingerprint=abc", 422, "fingerprint='abc'"),
    ("unlabelled", "one_hot=true", 422, "no labels"),
    ("tiny", "step=1", 404, "step=1 is past the end"),
    ("tiny", "offset=23", 404, "offset=23"),
    ("nothing", "", 404, "shapes, svhn, tiny"),
    ("%00..", "", 404, "unknown dataset"),
    ("tiny", "fingerprint=" + "0" * 64, 409, "no such version"),
    ("tiny", "size=2049", 413, "2048 px"),
    ("tiny", "size=1024", 413, "batch_size=128"),
    ("cifar10", "", 424, "batchwell import cifar10"),
]


@pytest.mark.parametrize(("name", "query", "status", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_wrong_request_names_its_cause_on_every_route(http, name, query, status, cause):
    for route in ("plan", "batch", "stream", "preview"):
        response = http.get(f"/datasets/{name}/{route}?{query}")
        assert response.status_code == status, route
        assert cause in response.json()["detail"]


def test_a_running_service_sees_imports_and_keeps_replaced_versions(http, home):
    old = put(home, "changing", {"train": random_split(4)})
    before = http.get("/datasets/changing/batch").content
    put(home, "changing", {"train": random_split(4, seed=1)}, replace=True)
    assert http.get("/datasets/changing/batch").content != before
    assert http.get(f"/datasets/changing/batch?fingerprint={old}").content == before
