"""Writing needs a token that says so, and an upload keeps to its limits."""

import itertools
import json
import os
import socket
import time

import httpx
import numpy as np
import pytest

import batchwell
from batchwell._core.local_token import token_path
from batchwell._core.protocol import parts
from batchwell._core.protocol.writes import About, Call, ColumnSpec
from batchwell_service.store.store import Store
from batchwell_service.writing.drafts import Drafts
from tests.support.data import snapshot
from tests.support.network.other_user import needs_root, status_for_another_user
from tests.support.processes import ServiceProcess, wait_until

ROWS = [{"z": 1.0}]
STEPS = "begin", "rows", "first-rows", "commit", "leave", "discard"


def statuses(url, **headers):
    with httpx.Client(base_url=url, headers=headers, trust_env=False) as http:
        return {
            http.post(f"/datasets/tiny/writes/{step}", content=b"{}").status_code for step in STEPS
        }


def test_without_tokens_the_owner_has_one_that_no_page_can_know(service, http):
    assert {path for path in http.get("/openapi.json").json()["paths"] if "writes" in path} == {
        f"/datasets/{{name}}/writes/{step}" for step in STEPS
    }
    assert token_path(service.port).stat().st_mode & 0o777 == 0o600
    as_a_page = {"Origin": "https://example.com", "Content-Type": "text/plain"}
    assert (
        statuses(service.url, **as_a_page) == statuses(service.url, Authorization="Bearer") == {401}
    )
    asking = {**as_a_page, "Access-Control-Request-Method": "POST"}
    preflight = http.options("/datasets/tiny/writes/begin", headers=asking)
    assert "access-control-allow-origin" not in preflight.headers
    assert token_path(service.port).read_text() not in service.log


@needs_root
@pytest.mark.slow
def test_another_user_cannot_write_even_where_anyone_may_read(service, tmp_path):
    path = "/datasets/tiny/writes/discard"
    assert status_for_another_user(service.port, path, "POST") == 403
    with ServiceProcess(tmp_path, no_auth=1) as anyones:
        assert status_for_another_user(anyones.port, "/datasets") == 200
        assert status_for_another_user(anyones.port, path, "POST") == 401
        assert batchwell.Client(anyones.url).create("mine", ROWS)["splits"] == {"train": 1}
        anyones.process.terminate()
        wait_until(lambda: not token_path(anyones.port).exists())


@pytest.mark.slow
def test_only_marked_tokens_write(tmp_path, monkeypatch):
    (file := tmp_path / "tokens").write_text("ann 1234-ann write\nbo 1234-bo\ncy 1234-cy writes\n")
    with ServiceProcess(
        tmp_path / "home", tokens=file, token="shared-1", write_token="w-1"
    ) as service:
        assert not token_path(service.port).exists()
        for token in ("1234-bo", "shared-1"):
            assert statuses(service.url, Authorization=f"Bearer {token}") == {403}
            with pytest.raises(batchwell.BatchwellError, match="may only read"):
                batchwell.Client(service.url, token).create("mine", ROWS)
        assert statuses(service.url, Authorization="Bearer 1234-cy") == {401}
        ann = batchwell.Client(service.url, "1234-ann")
        ann.create("hers", ROWS)
        file.write_text("ann 1234-ann\n")
        wait_until(lambda: statuses(service.url, Authorization="Bearer 1234-ann") == {403})
        monkeypatch.setenv("BATCHWELL_WRITE_TOKEN", "w-1")
        for client, column in ((ann, "a"), (batchwell.Client(service.url), "b")):
            added = client.add_columns("hers", lambda batch, c=column: {c: batch.z}, columns=["z"])
            assert column in added["columns"]


@pytest.fixture
def writer(service, name):
    token = token_path(service.port).read_text()
    url, headers = f"{service.url}/datasets/{name}/writes/", {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False) as http:
        call = Call(id="0" * 32, counts={"train": 4})
        http.post("begin", content=call.model_dump_json()).raise_for_status()
        http.call = call
        yield http


def part(call, kind="array", rows=None, numbers=(0, 1), split="train", column="a", **spec):
    spec = {"dtype": "uint8", "shape": (2,), **spec} if kind == "array" else spec
    about = About(split=split, specs={column: ColumnSpec(kind=kind, **spec)}, call=call)
    rows = [np.ones(2, "u1")] * len(numbers) if rows is None else rows
    return parts.pack(parts.Part(about, np.array(numbers), {column: rows}))


def test_malformed_rows_get_a_4xx_and_change_nothing(writer, home):
    call = writer.call
    bodies = [
        b"",
        b"\xff" * 64,
        part(call)[:-1],
        part(None),
        part(call.model_copy(update={"id": "1" * 32})),
        part(call, numbers=(1, 0)),
        part(call, numbers=(0, 2)),
        part(call, numbers=(2, 3)),
        part(call, numbers=range(5)),
        part(call, split="../up"),
        part(call, column="../up"),
        part(call, column="image"),
        part(call, shape=(3,)),
        part(call, shape=(2**30, 2**30)),
        part(call, shape=(1,) * 8 + (2,)),
        part(call, shape=(), variants=True, rows=[np.uint8(1)] * 2),
        part(call, dtype="bool", rows=[np.array([True, False])] * 2, shape=(0,)),
        part(call, "class", [-2, 0]),
        part(call, "text", [[], ["a"]]),
        part(call, "text", [["a" * (2**20 + 1)], ["a"]]),
        part(call, "image", [np.zeros((2, 3, 3), "u1")] * 2),
        part(call, "image", [b"P5 60000 60000 255 "] * 2),
        part(call, "mask", [np.zeros((0, 3), "u2")] * 2),
    ]
    before = snapshot(home / ".scratch")
    for number, body in enumerate(bodies):
        assert writer.post("rows", content=body).status_code in (404, 413, 422), number
    for step, body in itertools.product(("begin", "commit"), (b"[" * 10**5, b'{"id": 1}')):
        assert writer.post(step, content=body).status_code == 422
    early = {"call": call.model_dump(), "counts": {"train": 4}}
    assert writer.post("commit", content=json.dumps(early)).status_code == 422
    assert {
        path: data for path, data in snapshot(home / ".scratch").items() if path in before
    } == before
    assert writer.post("rows", content=part(call)).json()["stored"] == {"train": 2}


@pytest.mark.slow
def test_oversized_and_endless_bodies_are_cut_off_and_large_parts_are_halved(tmp_path):
    with ServiceProcess(tmp_path, write_token="w-1", max_body_bytes=1 << 20) as service:
        head = "POST /datasets/a/writes/rows HTTP/1.1\r\nHost: localhost\r\n"
        head += "Authorization: Bearer w-1\r\n"
        chunk = b"10000\r\n" + bytes(1 << 16) + b"\r\n"
        for rest, chunks in ((f"Content-Length: {1 << 40}", 0), ("Transfer-Encoding: chunked", 20)):
            with socket.create_connection(("127.0.0.1", service.port), 10) as connection:
                connection.sendall(f"{head}{rest}\r\n\r\n".encode() + chunk * chunks)
                assert connection.recv(12) == b"HTTP/1.1 413"
        client, z = batchwell.Client(service.url, "w-1"), np.arange(40 * 20_000).reshape(40, -1)
        client.create("a", z, columns=["z"])
        assert np.array_equal(next(iter(client.loader("a", columns=["z"], shuffle=False))).z, z)


def test_a_write_that_cannot_fit_is_refused_at_its_first_rows(client, name):
    class Huge:
        def __len__(self):
            return 10**8

        def __getitem__(self, index):
            return {"z": np.zeros(1 << 20)}

    with pytest.raises(batchwell.TooLarge, match="disk has room for"):
        client.create(name, Huge())


def test_drafts_are_cleared_away_after_a_week(tmp_path):
    drafts, folders = Drafts(Store(tmp_path)), {}
    for days in (6, 8):
        drafts.begin(f"days{days}", call := Call(id="0" * 32, counts={"train": 1}), False)
        folders[days], then = drafts.folder_of(f"days{days}", call), time.time() - days * 86400
        for path in (*folders[days].iterdir(), folders[days]):
            os.utime(path, (then, then))
    drafts.sweep()
    assert {days: folder.exists() for days, folder in folders.items()} == {6: True, 8: False}
