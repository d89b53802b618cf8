"""One flipped bit in any file of a store is never served, whenever it was flipped."""

import os
import shutil

import httpx
import numpy as np
import pytest

from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.columns import Values, add_columns, captioned, put_columns
from tests.support.files.photographs import photograph
from tests.support.processes import ROOT, ServiceProcess, run_cli

OLD = ROOT / "tests/fixtures/release-0.2.0/store/datasets"
IMAGES = "recipe=standard&ops=CenterCrop(5)&one_hot=true&columns=image,label"
QUERIES = {
    "arrays": IMAGES,  # format 1
    "files": IMAGES,  # format 2
    "pixels": IMAGES,
    "kept": f"{IMAGES},path",
    "packed": IMAGES,
    "columns": "columns=image,label,caption,texts,segmentation,z",
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    home, folder = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("photographs")
    shutil.copytree(OLD, home / "datasets")
    for number in range(6):
        (folder / str(number % 2)).mkdir(exist_ok=True)
        photograph(30 + number, 40).save(
            folder / f"{number % 2}/{number}.{('jpg', 'png')[number > 3]}"
        )
    import_dataset(Store(home), "kept", folder)
    import_dataset(Store(home), "packed", folder, ops="Resize(20)")
    rng = np.random.default_rng(0)
    texts = Values("text", [["a", "b" * 9000][: 1 + n % 2] for n in range(12)])
    masks = Values("mask", rng.integers(0, 3, (12, 6, 6)))
    put_columns(home, "columns", {"train": captioned() | {"texts": texts, "segmentation": masks}})
    add_columns(home, "columns", {"train": {"z": Values("array", rng.random((12, 20_000)))}})
    return home / "datasets"


def flip(path, seed):
    """Flip one bit, as the disk would: the size and the time of writing stay."""
    status, rng = path.stat(), np.random.default_rng(seed)
    header = 128 if path.suffix == ".npy" and seed % 4 else 0
    at = rng.integers(header, status.st_size if header or path.suffix != ".npy" else 128)
    path.chmod(0o600)
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, at)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1 << rng.integers(8)]), at)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def answers(http, name, like, splits):
    """Return every batch and plan, with None for each that was refused as damaged."""
    found = []
    for split in splits:
        for route in ("batch", "plan"):
            response = http.get(f"/datasets/{name}/{route}?{QUERIES[like]}&split={split}")
            assert response.status_code in (200, 424), response.text
            content = response.content if route == "batch" else response.json()
            if route == "plan" and response.is_success:
                unhashed = (
                    ("class_names", "hashes") if like in ("arrays", "files", "pixels") else ()
                )
                for key in ("dataset", "replaced_seconds_ago", "local_files", *unhashed):
                    del content[key]
            found.append(content if response.is_success else None)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("running", [False, True])
def test_each_file_of_each_format(originals, tmp_path, running):
    shutil.copytree(originals, datasets := tmp_path / "datasets")
    cases = []
    for like in QUERIES:
        files = sorted(p.relative_to(originals / like) for p in (originals / like).rglob("*.*"))
        for file in files * (3 if like == "columns" else 2):
            shutil.copytree(originals / like, datasets / (name := f"copy{len(cases)}"))
            cases.append((name, like, datasets / name / file))
    for seed, (*_, path) in enumerate(() if running else cases):
        flip(path, seed)
    with (
        ServiceProcess(tmp_path) as service,
        httpx.Client(base_url=service.url, timeout=60) as http,
    ):
        splits = {like: http.get(f"/datasets/{like}").json()["splits"] for like in QUERIES}
        whole = {like: answers(http, like, like, splits[like]) for like in QUERIES}
        assert all(map(all, whole.values()))
        refused = set()
        for seed, (name, like, path) in enumerate(cases):
            if running:
                assert answers(http, name, like, splits[like]) == whole[like]
                flip(path, seed)
            served = answers(http, name, like, splits[like])
            assert all(a in (None, b) for a, b in zip(served, whole[like], strict=True)), path
            refused |= {path.name} if None in served else set()
        assert "Traceback" not in service.log
    # The names are not asked for. The other flips that pass fell on padding, or on unused words.
    # A running service has read the checksums already, and goes on serving the right bytes.
    unread = {"checksums.bin"} if running else set()
    assert {path.name for *_, path in cases if "names" not in path.name} - unread <= refused


@pytest.mark.slow
def test_a_store_that_cannot_be_written_is_checked_in_memory(originals, tmp_path, monkeypatch):
    from batchwell_service.settings import Settings

    def refuse(*_):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr("batchwell_service.store.store.write_durably", refuse)
    shutil.copytree(OLD, tmp_path / "datasets")
    before = sorted(tmp_path.rglob("*"))
    split = Settings(home=tmp_path).library().pull("files", lambda *_: None).split("test")
    (names,) = OLD.glob("files/*/test-names.jsonl")
    assert f'"{split.column("path").first_of(1)}"' == names.read_text().splitlines()[1]
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_verify_keeps_an_old_formats_checksums_and_spoilt_ones_are_made_again(tmp_path):
    shutil.copytree(OLD, tmp_path / "datasets")
    assert run_cli(tmp_path, "verify").returncode == 0
    kept = {path: path.read_bytes() for path in tmp_path.glob("datasets/*/*/checksums.bin")}
    assert len(kept) == 3
    for seed, path in enumerate(kept):
        flip(path, seed)
    assert run_cli(tmp_path, "verify").returncode == 0
    assert {path: path.read_bytes() for path in kept} == kept


def test_a_first_batch_reads_only_its_own_blocks_and_columns(tmp_path, engine):
    from batchwell import DatasetUnavailable
    from tests.support.data import make_batch

    z = np.arange(40 * 20_000.0).reshape(40, -1)
    put_columns(tmp_path, "data", {"train": captioned(40) | {"z": Values("array", z)}})
    (folder,) = tmp_path.glob("datasets/data/version-*")
    (folder / "train-images.npy").unlink()
    (path := folder / "train@z.npy").chmod(0o600)
    np.load(path, mmap_mode="r+")[30, 10_000] = -1
    options = {"dataset": Store(tmp_path).open("data"), "columns": ["z"], "shuffle": False}
    assert np.array_equal(make_batch(engine, **options, batch_size=29)["z"], z[:29])
    with pytest.raises(DatasetUnavailable, match=r"train@z\.npy .*fails its checksum"):
        make_batch(engine, **options, positions=[30])
