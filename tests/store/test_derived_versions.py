"""Versions that share files: adding a column, and removing one or the old versions."""

import json
import shutil
import subprocess
import sys
from itertools import chain, islice, repeat

import numpy as np
import pytest

import batchwell
from batchwell_service.store.store import Store
from batchwell_service.upkeep.verifying import verify_versions
from tests.support.columns import Values, add_columns, captioned, put_columns
from tests.support.data import digests, make_batch, snapshot
from tests.support.processes import ROOT, ServiceProcess, run_cli

LAST = ROOT / "tests/fixtures/release-0.2.0"
Z = Values("array", np.arange(12 * 5000.0).reshape(12, -1))


def stored_bytes(home):
    return sum(map(len, snapshot(home / "datasets").values()))


def is_whole(home, name):
    return all(
        "is whole" in str(each) for each in verify_versions(Store(home), name, lambda *_: None)
    )


@pytest.mark.slow
def test_a_new_column_on_an_old_format_copies_no_image_and_voids_no_state(tmp_path):
    home = shutil.copytree(LAST / "store", tmp_path / "store")
    assert run_cli(home, "verify").returncode == 0
    before = snapshot(home)
    for name in Store(home).names():
        count = Store(home).manifest(name).splits["train"].count
        add_columns(home, name, {"train": {"number": Values("array", np.arange(count) * 2)}})
    after = snapshot(home)
    assert not [path for path in after.keys() - before.keys() if "images" in path.name]
    assert {path.name for path in before if before[path] != after[path]} == {"versions.json"}
    with ServiceProcess(home) as service:
        client = batchwell.Client(service.url)
        for removed in (False, True):
            for case in json.loads((LAST / "states.json").read_text()):
                options = {**case["options"], **case["upgrade"], "batch_size": 2}
                loader = client.loader(case["dataset"], **options)
                loader.load_state_dict(case["state"])
                assert digests(islice(chain.from_iterable(repeat(loader)), 6)) == case["next"]
            (batch,) = client.loader("files", columns=["number", "path"], shuffle=False)
            (names,) = LAST.glob("store/datasets/files/*/train-names.jsonl")
            assert batch.path == list(map(json.loads, names.read_text().splitlines()))
            assert batch.number.tolist() == (2 * batch.indices).tolist()
            for name in () if removed else Store(home).names():
                assert run_cli(home, "remove", name, "--old-versions").returncode == 0
        assert run_cli(home, "verify").stdout.count("is whole") == 3


def test_a_new_column_disturbs_no_job_and_no_rank_that_starts(client, home, service, caplog):
    fingerprint = put_columns(home, "grows", {"train": captioned()}).fingerprint
    options = {"columns": ["image", "caption"], "batch_size": 1, "seed": 0}
    expected = [caption for _, caption in client.loader("grows", **options)]
    batches = iter(client.loader("grows", **options))
    first = next(batches).caption
    add_columns(home, "grows", {"train": {"z": Z}})
    assert [first, *(caption for _, caption in batches)] == expected
    assert len(list(client.loader("grows", **options, rank=0, world_size=2))) == 6
    assert len(list(client.loader("grows", columns=["z"], fingerprint=fingerprint))) == 1
    assert not caplog.records
    add_columns(home, "grows", {"train": {"caption": captioned(word="new")["caption"]}})
    with pytest.raises(batchwell.FingerprintMismatch, match="hashes="):
        list(client.loader("grows", **options, rank=0, world_size=2))
    Store(home).remove("grows")


@pytest.mark.slow
def test_removing_a_column_frees_it_in_every_version_and_keeps_the_rest(tmp_path, engine):
    first = put_columns(tmp_path, "data", {"train": captioned() | {"z": Z}})
    put_columns(tmp_path, "data", {"train": captioned(seed=1)})
    add_columns(tmp_path, "data", {"train": {"z": Z}})
    add_columns(tmp_path, "data", {"train": {"y": Values("array", np.arange(12))}})
    assert stored_bytes(tmp_path) > 2 * Z.rows.nbytes
    for column, cause in (("label", "has to stay"), ("zz", "has the columns")):
        assert cause in run_cli(tmp_path, "remove", "data", "--column", column).stderr
    assert run_cli(tmp_path, "remove", "data", "--column", "z").returncode == 0
    assert stored_bytes(tmp_path) < Z.rows.nbytes / 10
    assert (len(Store(tmp_path).versions("data")), is_whole(tmp_path, "data")) == (3, True)
    old = make_batch(engine, Store(tmp_path).open("data", first.fingerprint), "raw", shuffle=False)
    assert np.array_equal(old["images"], captioned()["image"].rows)

    assert (
        run_cli(tmp_path, "remove", "data", "--column", "image", "--old-versions").returncode == 0
    )
    assert (list(tmp_path.rglob("*images*")), is_whole(tmp_path, "data")) == ([], True)
    batch = make_batch(engine, Store(tmp_path).open("data"), columns=["y", "label"])
    assert batch["y"].tolist() == batch["indices"].tolist()
    Store(tmp_path).remove("data")
    assert not list((tmp_path / "datasets").iterdir())


# Forks a change, which SIGKILLs itself at its Nth call into the file system, for each N in turn.
KILLER = """
import itertools, os, shutil, sys
from pathlib import Path
from batchwell_service.store.store import Store
from batchwell_service.upkeep import removing

home, copies = map(Path, sys.argv[1:3])
for fatal in itertools.count():
    store = Store(shutil.copytree(home, copies / str(fatal)))
    if (child := os.fork()) == 0:
        calls = itertools.count()
        def audit(event, _):
            if event.startswith(("open", "os.", "shutil.")) and next(calls) == fatal:
                os.kill(os.getpid(), 9)
        sys.addaudithook(audit)
        removing.remove_column(store, "data", "caption", print)
        removing.remove_old_versions(store, "data", lambda *_: None)
        os._exit(0)
    if os.waitpid(child, 0)[1] != 9:
        break
"""


@pytest.mark.slow
def test_a_removal_that_is_killed_at_any_point_leaves_a_whole_store(tmp_path):
    put_columns(home := tmp_path / "home", "data", {"train": captioned()})
    add_columns(home, "data", {"train": {"y": Values("array", np.arange(12))}})
    subprocess.run([sys.executable, "-c", KILLER, home, tmp_path / "copies"], check=True)
    outcomes = set()
    for copy in (tmp_path / "copies").iterdir():
        with (store := Store(copy)).workspace():  # which clears up
            assert is_whole(copy, "data")
        folders = [store.folder("data", version) for version in store.versions("data")]
        used = {each.place_of(file) for each in folders for file in each.manifest.files()}
        assert set(copy.glob("datasets/data/*/*.npy")) == used
        outcomes.add((len(folders), "caption" in folders[-1].manifest.splits["train"].columns))
    assert outcomes == {(2, True), (2, False), (1, False)}
