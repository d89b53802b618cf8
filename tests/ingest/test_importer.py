"""The import's main path: its dry run, its workers and `--size`."""

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from batchwell import BatchwellError
from batchwell_service.ingest import decoding, importer
from batchwell_service.store.store import Store
from tests.support.data import random_split, snapshot
from tests.support.files import layouts
from tests.support.files.layouts import encode, write
from tests.support.importing import read_back, run_import
from tests.support.references.replay import needs_pillow_13


def plant(folder, *shapes):
    rng = np.random.default_rng(0)
    pictures = [Image.fromarray(rng.integers(0, 256, shape, "u1")) for shape in shapes]
    for number, picture in enumerate(pictures):
        write(folder / f"{'ab'[number > 0]}/{number}.png", encode(picture))
    return pictures


@pytest.mark.parametrize("flags", ["", "--size 4", "--crop 1,1,3,3", "--ops Resize(4)"])
def test_a_dry_run_prints_what_the_import_stores(folder, tmp_path, capsys, flags):
    plant(folder, (8, 8), (8, 8), (6, 9))
    run_import(tmp_path / "home", folder, f"{flags} --dry-run")
    assert not (tmp_path / "home").exists()
    dry = capsys.readouterr().out.splitlines()
    run_import(tmp_path / "home", folder, flags)
    dry.remove("train            a 1, b 2")
    assert dry[1:] == capsys.readouterr().out.splitlines()[1:]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"crop": (0, 0, 7, 7)}, "reaches outside b/2.png"),
        ({"size": 4096}, "b/2.png .* past the pixel limit"),
        ({"ops": "Resize(4096)"}, "b/2.png"),
        ({}, "b/9.png cannot be read"),
        ({"replace": False}, "already in the store"),
    ],
)
def test_a_dry_run_refuses_as_the_import_does(take_in, folder, tmp_path, options, cause):
    plant(folder, (8, 8), (8, 8), (2, 90))
    take_in(folder)
    write(folder / "b/9.png", "no image")
    store, before, messages = Store(tmp_path / "home"), snapshot(tmp_path / "home"), set()
    for run in (importer.dry_run, importer.import_dataset):
        with pytest.raises(BatchwellError, match=cause) as refusal:
            run(store, "mine", folder, **{"replace": True, **options})
        messages.add(str(refusal.value))
    assert len(messages) == 1 and snapshot(tmp_path / "home") == before


def test_a_dry_run_writes_no_image(folder, tmp_path, monkeypatch):
    plant(folder, (300, 300), (300, 300))
    sizes = []

    def measure(*_):
        (built,) = tmp_path.glob("batchwell-*/built")
        sizes.append(sum(path.stat().st_size for path in built.iterdir()))

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(importer, "check_official", measure)
    importer.dry_run(Store(tmp_path / "home"), "mine", folder)
    assert sizes == [0]


@needs_pillow_13
@pytest.mark.parametrize("size", [1, 12, 37])
def test_size_is_torchvisions_resize_and_centre_crop(take_in, folder, size):
    pictures = plant(folder, (12, 12, 3), (37, 50, 3), (64, 13, 3), (1500, 12, 3), (1, 3, 3))
    theirs = transforms.Compose([transforms.Resize(size), transforms.CenterCrop(size)])
    ours = layouts.nhwc(take_in(folder, size=size).train.images)
    assert np.array_equal(ours, list(map(theirs, pictures)))


def test_the_workers_are_counted_by_the_setting_and_need_no_working_folder(
    folder, tmp_path, monkeypatch
):
    images, labels = random_split(20, (3, 4, 4))
    layouts.image_folders(folder, {"train": (images, labels)}, "{number:04}.png")
    counts, pool = [], decoding._pool
    monkeypatch.setattr(decoding, "_TASK_IMAGES", 2)
    monkeypatch.setattr(decoding, "_pool", lambda count: counts.append(count) or pool(count))
    monkeypatch.setenv("BATCHWELL_THREADS", "3")
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()  # even root cannot enter it
    run_import(tmp_path / "home", folder)
    assert np.array_equal(read_back(tmp_path / "home", "mine").train.images, images)
    assert counts == [3]
