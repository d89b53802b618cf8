"""A full disk names its folder, and is left as it was."""

import errno
import json
import os
import subprocess
import sys
import tarfile

import pytest

from batchwell import BatchwellError, InvalidInput
from batchwell_service.store.store import Store
from tests.support.data import random_split
from tests.support.files import layouts
from tests.support.processes import ROOT, environment

OWN_MOUNTS = ("unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []))


@pytest.mark.slow
def test_every_way_to_fill_a_real_disk_names_the_folder(folder, tmp_path):
    (small := tmp_path / "small").mkdir()
    probe = [*OWN_MOUNTS, "mount", "-t", "tmpfs", "tmpfs", small]
    if sys.platform != "linux" or subprocess.run(probe).returncode:
        pytest.skip("this needs a mount namespace")
    layouts.keras(folder, {split: random_split(50, (3, 32, 32)) for split in ("train", "test")})
    with tarfile.open(folder / "all.tar", "w") as archive:
        archive.add(folder / "all.npz", "all.npz")
    result = subprocess.run(
        [*OWN_MOUNTS, sys.executable, "-m", "tests.ingest.full_disk", small, folder / "all.npz"],
        env=environment(),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert len(found) == 6
    for way, (message, left) in found.items():
        dry = way.startswith("dry")
        place = f"the temporary folder {small}" if dry else f"the store {small}/home"
        assert f"{place} is full (No space left on device)" in message
        assert ("TMPDIR" if dry else "BATCHWELL_HOME") in message
        assert left == [".scratch", "home"], way


def test_a_quota_is_named_though_a_reader_blamed_its_file(tmp_path):
    with pytest.raises(BatchwellError, match=r"is full \(Disk quota"), Store(tmp_path).workspace():
        try:
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        except OSError:
            raise InvalidInput("the file is damaged") from None
