import numpy as np
import pytest
from PIL import Image

from tests.support.data import random_split
from tests.support.processes import run_cli

pytestmark = pytest.mark.slow


def test_import_list_info_preview_remove(tmp_path):
    home, source = tmp_path / "home", tmp_path / "source"
    source.mkdir()
    images, labels = random_split(2, (3, 32, 32))
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        np.column_stack([labels, images.reshape(2, -1)]).astype("u1").tofile(source / f"{name}.bin")

    assert "train 10, test 2" in run_cli(home, "import", "mine", source).stdout
    assert "mine             ready    3x32x32" in run_cli(home, "list").stdout
    assert f"{images[:, 0].mean() / 255:.6f}" in run_cli(home, "info", "mine").stdout
    run_cli(home, "preview", "mine", "--split", "test", "-o", tmp_path / "grid.png")
    with Image.open(tmp_path / "grid.png") as grid:
        assert np.array_equal(np.array(grid)[2:34, 2:34], images[0].transpose(1, 2, 0))
    assert run_cli(home, "remove", "mine").returncode == 0
    assert "mine" not in run_cli(home, "list").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["import", "mine", "/no/such/folder"], "does not exist"),
        (["info", "nothing"], "unknown dataset"),
        (["remove", "nothing"], "not in the store"),
        (["serve", "--port", "70000"], "port=70000"),
    ],
)
def test_errors_go_to_stderr_without_a_traceback(tmp_path, arguments, cause):
    result = run_cli(tmp_path, *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ")
    assert cause in result.stderr


def test_serve_says_where_it_is_and_when_its_port_is_taken(service, tmp_path):
    assert f"curl {service.url}/datasets/shapes/preview" in service.log
    assert "cannot listen" in run_cli(tmp_path, "serve", "--port", service.port).stderr
