"""Imports from s3:// and http:// addresses."""

import os
import shutil
import subprocess
import sys

import pytest

from batchwell import InvalidInput
from batchwell_service.ingest.files.remote_copy import copy_here
from batchwell_service.store.store import Store
from tests.support.data import random_split, snapshot
from tests.support.files import layouts
from tests.support.network.mirror import Mirror
from tests.support.processes import ISOLATED, ROOT, environment, run_cli

SPLITS = {"train": random_split(20), "test": random_split(6, seed=1)}


@pytest.mark.slow
def test_a_real_s3_server_gives_what_the_folder_does(take_in, folder, tmp_path):
    if not shutil.which("weed") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("this needs SeaweedFS and a network namespace")
    layouts.image_folders(folder / "pets", SPLITS, "{split}/[a] é {number}.png")
    for split, (_, labels) in SPLITS.items():
        rows = (f"[a] é {n}.png,{label}\n" for n, label in enumerate(labels))
        layouts.write(folder / f"pets/{split}/labels.csv", "".join(rows))
    shutil.make_archive(folder / "pets", "zip", folder / "pets")
    result = subprocess.run(
        [
            *ISOLATED,
            sys.executable,
            "-m",
            "tests.ingest.s3",
            folder,
            tmp_path / "s3",
            "pets",
            "pets.zip",
            "none",
        ],
        env=environment(home=tmp_path / "remote"),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    store, local = Store(tmp_path / "remote"), take_in(folder / "pets")
    assert (store.names(), len(local.class_names)) == (["pets", "pets.zip"], 10)
    assert {store.manifest(name).fingerprint for name in store.names()} == {local.fingerprint}
    assert store.manifest("pets").provenance["source"] == "s3://bucket/pets"
    assert "s3://bucket/none has no files" in result.stderr
    assert os.listdir(tmp_path / "remote/.scratch") in ([], ["store.lock"])  # noqa: PTH208


@pytest.mark.slow
def test_an_http_address_keeps_its_secrets_and_a_cut_is_noticed(take_in, folder, tmp_path):
    layouts.keras(folder, SPLITS)
    with Mirror(folder) as mirror:
        base = mirror.url("").replace("://", "://me:hunter2@")
        runs = [
            run_cli(
                tmp_path / manner, "import", "mine", f"{base}{manner}/x/all.npz?signature=hunter2"
            )
            for manner in ("works", "truncates", "forbids")
        ]
    assert [run.returncode for run in runs] == [0, 1, 1]
    assert take_in(folder).fingerprint in runs[0].stdout
    assert "403" in runs[2].stderr
    assert "hunter2" not in str([(run.stdout, run.stderr) for run in runs])
    assert snapshot(tmp_path / "truncates") == {}


def test_other_schemes_and_a_missing_extra(tmp_path, monkeypatch):
    with pytest.raises(InvalidInput, match="give a path, or an s3://"):
        copy_here("ftp://127.0.0.1/x", tmp_path, False)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InvalidInput, match=r"pip install 'batchwell\[remote\]'"):
        copy_here("s3://bucket/x", tmp_path, False)
