"""`batchwell import --in-place`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from batchwell.errors import DatasetUnavailable, InvalidInput
from batchwell_service.decoders.pages import PixelFlags
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.files.photographs import as_imported, photograph, write_kinds
from tests.support.processes import run_cli


def test_it_serves_what_a_copy_would_and_names_a_file_that_changes(folder, home, client):
    photograph(400, 400).save(large := write_kinds(folder) / "b/zebra.bmp")
    assert run_cli(home, "import", "in-place", folder, "--in-place").returncode == 0
    copied = import_dataset(Store(home), "copied", folder)
    assert client.describe("in-place")["fingerprint"] == copied.fingerprint
    assert sum(path.stat().st_size for path in home.glob("datasets/in-place/*/*")) < 20_000
    whole = client.dataset("in-place", columns=["image", "path"], transform=lambda image: image)
    for image, path in whole:
        assert np.array_equal(image, as_imported(folder / path))
    travelling = client.loader("in-place", transform=lambda image: image.width, workers=0)
    assert 400 in next(iter(travelling)).images
    assert run_cli(home, "verify", "in-place").returncode == 0

    shutil.move(large, folder / "moved")
    for read in (lambda: whole[len(whole) - 1], lambda: list(travelling)):
        with pytest.raises(DatasetUnavailable, match=r"zebra\.bmp' has changed"):
            read()
    checked = run_cli(home, "verify", "in-place")
    assert checked.returncode == 1 and "zebra.bmp" in checked.stdout + checked.stderr
    shutil.move(folder / "moved", large)
    assert whole[len(whole) - 1][0].size == (400, 400)
    for name in ("in-place", "copied"):
        Store(home).remove(name)
    assert large.exists()


def test_what_cannot_stay_in_place_is_refused(folder, tmp_path):
    def refusal(path, **flags):
        with pytest.raises(InvalidInput, match="--in-place") as refused:
            import_dataset(Store(tmp_path / "home"), "mine", path, in_place=True, **flags)
        return str(refused.value)

    write_kinds(folder)
    assert "exclude each other" in refusal(folder, size=32)
    for kind in ("zip", "gztar"):
        assert "leave the flag out" in refusal(
            Path(shutil.make_archive(tmp_path / "a", kind, folder))
        )
    photograph(9, 9).save(folder / "a/pages.tiff", save_all=True, append_images=[photograph(9, 9)])
    assert "pages.tiff" in refusal(folder, pixels=PixelFlags(pages="all"))
