"""This client with a newer service, and this service with an older client."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
import safetensors.torch
import torch

import batchwell
from batchwell._protocol.wire import pack_length
from tests.support.data import digests

NEW_TENSORS = {
    "boxes": torch.ones((2, 1, 2, 1, 4), dtype=torch.int32),
    "scale": torch.tensor(1.0, dtype=torch.float64),
    "none": torch.ones((0, 3)),
    "rank_5": torch.ones((1, 1, 1, 1, 3)),
    "large": torch.ones(3_000_001, dtype=torch.int8),
}


@pytest.fixture
def newer(http):
    """A relay that adds tensors to each batch, and the field `sharpen` to the preset `ddpm`.

    With seed 2 it has a newer finish stage. With seed 3 its batches come from an older replica.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
            server.queries.append(dict(query))
            sharpen = query.pop("sharpen", [1, 2] if query.get("recipe") == "ddpm" else None)
            status = 200
            if path.endswith("plan"):
                plan = http.get(path, params=query).json()
                plan["finish_version"] += query.get("seed") == "2"
                plan["recipe"]["sharpen"] = sharpen
                body = json.dumps(plan).encode()
            elif query.get("seed") == "3" and query["wire"] == "pixels":
                status, body = 422, b'{"detail": "this recipe needs wire=values"}'
            else:
                streamed = query.pop("count", None)
                batch = http.get("/datasets/tiny/batch", params=query).content
                body = safetensors.torch.save(safetensors.torch.load(batch) | NEW_TENSORS)
                body = pack_length(len(body)) + body if streamed else body
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        server.queries = []
        with batchwell.Client(f"http://127.0.0.1:{server.server_port}", retry_for=0) as client:
            yield client, server.queries
        server.shutdown()


@pytest.mark.parametrize("wire", ["auto", "values"])
def test_unknown_tensors_and_fields_that_are_off_change_nothing(client, newer, wire):
    newer_client, queries = newer
    ours, theirs = (each.loader("tiny", wire=wire, batch_size=9) for each in (client, newer_client))
    assert digests(theirs) == digests(ours)
    assert theirs.state_dict() == ours.state_dict()
    assert torch.equal(theirs.dataset[3][0], ours.dataset[3][0])
    assert queries[-1]["wire"] == ("pixels" if wire == "auto" else "values")


@pytest.mark.parametrize("wire", ["auto", "pixels"])
def test_an_unknown_field_is_passed_back_and_finished_by_the_service(newer, wire):
    client, queries = newer
    loader = client.loader("tiny", recipe="ddpm", wire=wire)
    for use in (loader, loader.dataset, client.loader("tiny", recipe=loader.recipe, bits=5)):
        list(use)
        assert (queries[-1]["sharpen"], queries[-1]["wire"]) == ("1,2", "values")
    with pytest.raises(batchwell.StateMismatch, match="sharpen"):
        client.loader("tiny", flip=True, low=-1).load_state_dict(loader.state_dict())
    for local in (lambda: loader.processor, lambda: loader.bits_per_dim(0, 0)):
        with pytest.raises(batchwell.InvalidInput, match=r"sharpen.*upgrade"):
            local()


def test_the_first_client_is_refused_what_it_would_get_wrong(http):
    def plan(query):
        return http.get(f"/datasets/tiny/plan?{query}", headers={"User-Agent": "batchwell/0.1.0"})

    assert plan("recipe=realnvp").status_code == plan("recipe=glow&wire=pixels").status_code == 200
    assert "use wire=values" in plan("recipe=realnvp&wire=pixels").json()["detail"]
    for preset in ("imagenet", "dit&split=test"):
        refused = plan(f"recipe={preset}")
        assert (refused.status_code, "upgrade batchwell" in refused.text) == (422, True)
        assert http.get(f"/datasets/tiny/plan?recipe={preset}").status_code == 200


@pytest.mark.parametrize("seed", [2, 3])
def test_noise_is_left_to_a_service_with_another_finish_stage(client, newer, seed):
    newer_client, queries = newer
    options = {"recipe": "realnvp", "batch_size": 9, "seed": seed}
    ours, theirs = (each.loader("tiny", **options) for each in (client, newer_client))
    assert digests(theirs) == digests(ours)
    assert theirs.dataset[3][0].shape == (3, 8, 8)
    assert queries[-1]["wire"] == "values"
    assert any(query.get("wire") == "pixels" for query in queries) == (seed == 3)
