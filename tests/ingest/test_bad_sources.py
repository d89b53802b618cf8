"""Damaged, hostile and oversized sources, and imports that die."""

import gzip
import io
import os
import pickle
import resource
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwell import InvalidInput, TooLarge
from batchwell_service.ingest.layouts.idx import read_pair
from batchwell_service.store.store import Store
from tests.support.data import digests, put, random_split, snapshot
from tests.support.files import layouts
from tests.support.files.layouts import encode, write
from tests.support.importing import read_back, values_of
from tests.support.processes import COMMAND, environment, run_cli

COLOUR = {"train": random_split(10, (3, 32, 32)), "test": random_split(5, (3, 32, 32))}
GREY = {"train": random_split(10, (1, 28, 28)), "test": random_split(5, (1, 28, 28))}
PNG = encode(np.zeros((2, 2), np.uint8))
BINARY = partial(layouts.cifar10, dump=None)


@pytest.mark.parametrize("harm", ["missing", "halved"])
@pytest.mark.parametrize(
    ("writer", "splits", "file"),
    [
        (layouts.cifar10, COLOUR, "data_batch_3"),
        (BINARY, {**COLOUR, "train": COLOUR["test"]}, "data_batch_3.bin"),
        (layouts.cifar100, COLOUR, "test"),
        (layouts.chrabaszcz, COLOUR, "train_data_batch_10"),
        (partial(layouts.chrabaszcz, dump=None), COLOUR, "val_data.npz"),
        (layouts.idx, GREY, "t10k-labels-idx1-ubyte"),
        (partial(layouts.idx, name="{0}-{1}-idx{2}-ubyte.gz"), GREY, "train-images-idx3-ubyte.gz"),
        (layouts.parquet, COLOUR, "train-00001-of-00002.parquet"),
        (layouts.npy, COLOUR, "test_images.npy"),
        (layouts.edm, COLOUR, "00000/img00000002.png"),
        (layouts.save_to_disk, COLOUR, "train/data-00001-of-00002.arrow"),
        (layouts.emnist, GREY, "emnist-letters-test-labels-idx1-ubyte.gz"),
        (layouts.stl10, {"train": random_split(3, (3, 96, 96))}, "train_X.bin"),
    ],
)
def test_a_missing_or_halved_file_is_named(take_in, folder, writer, splits, file, harm):
    writer(folder, splits)
    path = folder / file
    path.unlink() if harm == "missing" else os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(
        InvalidInput,
        match=file.split(".")[0].replace("train/", "").replace("test_images", "test.*images"),
    ):
        take_in(folder)


@pytest.mark.parametrize(
    ("writer", "splits", "file"),
    [
        (layouts.idx, GREY, "t10k-labels"),
        (layouts.cifar10, COLOUR, "test_batch"),
        (layouts.npz, COLOUR, "test.npz"),
    ],
)
def test_counts_that_differ(take_in, folder, writer, splits, file):
    images, labels = splits["test"]
    writer(folder, {**splits, "test": (images, labels[:4])})
    with pytest.raises(InvalidInput, match=file):
        take_in(folder)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data.zip", "<!DOCTYPE html><title>Quota exceeded</title>", "not an archive"),
        ("train_32x32.mat", "<html>" * 99, "train_32x32.mat is not a whole MATLAB"),
        ("notes.txt", "hello", r"(?s)Found: notes.txt.*Expected.*IDX.*class/"),
        ("a_train.csv", "label,a\n" + "1," * 784 + "256", "line 2 has 256"),
        ("a_train.csv", "1," * 784 + "1\n" + "1," * 500, "line 2 has 500 cells"),
        ("a_train.csv", "1," * 700 + "," + "1," * 84, "line 1: .*invalid value ''"),
        ("a_train.csv", "p," * 784 + "label", "has no row of 784 levels"),
        ("a_train.csv", "label,é".encode("utf-16"), "not UTF-8"),
        ("x.npy", np.full((2, 4, 4), 0.5), r"\(x \* 255\).round\(\).astype\('uint8'\)"),
        ("x.npy", np.zeros((2, 8, 8, 2), "u1"), "C = 1, 3 or 4"),
        ("x.npy", np.zeros((8, 8, 3), "u1"), "a single HWC image"),
        ("x.npy", np.zeros((2, 3, 9, 3), "u1"), "could be NHWC or NCHW"),
        ("x.npy", np.array([print]), "not a whole .npy array of numbers"),
    ],
    ids=range(13),
)
def test_a_refusal_names_its_cause(take_in, folder, name, content, cause):
    np.save(folder / name, content) if name.endswith(".npy") else write(folder / name, content)
    with pytest.raises(InvalidInput, match=cause):
        take_in(folder / name)


def test_a_pickle_runs_nothing(take_in, folder):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(folder / "sprung"),)

    layouts.cifar10(folder, COLOUR)
    for payload, cause in ((Trap(), "mkdir"), (np.array([None]), "not of numbers")):
        write(folder / "test_batch", pickle.dumps({"data": payload}))
        with pytest.raises(InvalidInput, match=f"test_batch.*{cause}"):
            take_in(folder)
    assert not (folder / "sprung").exists()


def tar_of(path, *members):
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


def test_nothing_is_written_or_read_outside(take_in, folder, tmp_path):
    secret = write(tmp_path / "secret.png", PNG)
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("..\\..\\..\\..\\out.png", PNG)
    tar_of(folder / "b.tar", ("../../../../out.png", PNG))
    tar_of(folder / "c.tar", ("x.png", str(secret)))
    for path in folder.iterdir():
        with pytest.raises(InvalidInput, match=r"outside the archive|links to no file"):
            take_in(path)
    inside = tar_of(
        folder / "d.tar", (f"{tmp_path}/out.png", PNG), (f"{tmp_path}/link.png", "out.png")
    )
    with pytest.raises(InvalidInput, match="cannot name a dataset"):
        take_in(inside, "../out")
    assert len(take_in(inside).train.images) == 2
    assert not list(tmp_path.rglob("out*"))


@pytest.mark.parametrize("length", [1024, 1100, 1540])
def test_a_cut_tar_does_not_pass_for_a_short_one(take_in, folder, length):
    os.truncate(tar_of(folder / "a.tar", ("1.png", PNG), ("2.png", PNG)), length)
    with pytest.raises(InvalidInput, match="damaged or cut short"):
        take_in(folder / "a.tar")


def test_bombs_are_refused_from_their_headers(take_in, folder):
    """None holds the data that it claims, so unpacking any would give another error."""
    member = tarfile.TarInfo("x.png")
    member.size = 1 << 31
    write(folder / "a.tar.gz", gzip.compress(member.tobuf() + bytes(1024)))
    for name, inner in (("b.zip", "x.png"), ("c.npz", "images.npy")):
        with zipfile.ZipFile(folder / name, "w") as archive:
            archive.writestr(inner, b"")
            archive.filelist[0].file_size = 1 << 31
    layouts.idx(folder / "d", GREY)
    write(folder / "d/train-images-idx3-ubyte", struct.pack(">4B3I", 0, 0, 8, 3, 1 << 31, 28, 28))
    for path in list(folder.iterdir()):
        with pytest.raises(TooLarge, match="would unpack to"):
            take_in(path)
    for side in (10_001, 60_000):
        header = b"IHDR" + struct.pack(">2I", side, side) + PNG[24:29]
        write(
            folder / "e.png", PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]
        )
        with pytest.raises(InvalidInput, match="limit of 100,000,000 pixels"):
            take_in(folder / "e.png")


@settings(max_examples=200)
@given(st.integers(0, 39), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_idx_file_is_read_within_its_bytes_or_refused(folder, start, patch, removed):
    layouts.idx(folder, {"train": random_split(2, (1, 3, 4))})
    images, labels = sorted(folder.iterdir())
    data = images.read_bytes()
    images.write_bytes(data := data[:start] + patch + data[start + removed :])
    try:
        (chunk,) = read_pair("train", images, labels)
    except (InvalidInput, TooLarge):
        return
    assert (chunk.images.tobytes(), chunk.images.shape) == (
        data[16:],
        (2, 1, *struct.unpack(">2I", data[8:16])),
    )


# Forks an import, which SIGKILLs itself at its Nth call into the file system, for each N in turn.
KILLER = """
import itertools, os, shutil, sys
from pathlib import Path
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.ingest.layouts import all_layouts
from batchwell_service.store.store import Store

all_layouts()
import pyarrow; pyarrow.array([0])  # which imports pandas, in 300 operations that are not ours
home, source, copies = map(Path, sys.argv[1:])
for fatal in itertools.count():
    shutil.copytree(home, copies / str(fatal))
    if (child := os.fork()) == 0:
        calls = itertools.count()
        def audit(event, _):
            if event.startswith(("open", "os.", "shutil.")) and next(calls) == fatal:
                os.kill(os.getpid(), 9)
        sys.addaudithook(audit)
        import_dataset(Store(copies / str(fatal)), "mine", source, replace=True)
        os._exit(0)
    if os.waitpid(child, 0)[1] != 9:
        break
"""


@pytest.mark.slow
def test_sigkill_at_any_point_leaves_the_old_or_the_new(take_in, folder, tmp_path):
    masks = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
    for number, mask in enumerate(masks):
        write(folder / f"images/{number}.png", encode(~mask))
        write(folder / f"images/{number}.txt", f"caption {number}")
        write(folder / f"masks/{number}.png", encode(mask))
    source = shutil.make_archive(tmp_path / "data", "zip", folder)
    new, old = take_in(folder).fingerprint, put(tmp_path / "old", "mine", GREY)
    subprocess.run(
        [sys.executable, "-c", KILLER, tmp_path / "old", source, tmp_path / "copies"], check=True
    )
    outcomes = []
    for home in sorted((tmp_path / "copies").iterdir(), key=lambda path: int(path.name)):
        outcomes.append(Store(home).open("mine").manifest.fingerprint)
        assert np.array_equal(
            Store(home).open("mine", old).split("test").column("image").values, GREY["test"][0]
        )
        if outcomes[-1] == new:
            stored = read_back(home, "mine")
            assert values_of(stored, "caption") == ["caption 0", "caption 1", "caption 2"]
            assert np.array_equal(values_of(stored, "segmentation"), masks)
        put(home, "next", GREY)
        assert len(list(home.glob("datasets/mine/version-*"))) == len({old, outcomes[-1]})
        assert [path.name for path in (home / ".scratch").iterdir()] in ([], ["store.lock"])
    assert outcomes.count(old) > 30
    assert outcomes == [old] * outcomes.count(old) + [new] * max(1, outcomes.count(new))


def test_a_write_that_fails_as_on_a_full_disk_changes_nothing(folder, tmp_path):
    BINARY(folder, COLOUR)
    put(tmp_path / "home", "mine", GREY)
    before = snapshot(tmp_path / "home")
    result = subprocess.run(
        [*COMMAND, "import", "mine", folder, "--replace"],
        env=environment(home=tmp_path / "home"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (1, "error: [Errno 27] File too large\n")
    assert snapshot(tmp_path / "home") == before


def test_replace_does_not_change_an_epoch_under_way(client, home, folder):
    put(home, "replaced", {"train": random_split(40)})
    expected = digests(client.loader("replaced", batch_size=4))
    loader = client.loader("replaced", batch_size=4)
    first = digests([next(batches := iter(loader))])
    loader.load_state_dict(loader.state_dict())  # so that the rest is a new request
    batches.close()
    BINARY(folder, COLOUR)
    summary = run_cli(home, "import", "replaced", folder, "--replace").stdout
    assert "files skipped    0" in summary
    assert first + digests(loader) == expected
    assert client.loader("replaced").image_shape == (3, 32, 32)
