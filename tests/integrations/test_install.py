"""The package as users get it, outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import ROOT, ServiceProcess, run_cli

pytestmark = [pytest.mark.install, pytest.mark.slow]

TRAINER = """
import importlib.util, sys
import batchwell
assert not any(map(importlib.util.find_spec, ["torch", "fastapi", "PIL", "numba"]))
loader = batchwell.Client(sys.argv[1]).loader("tiny", recipe="crown-ibp", framework="numpy")
(batch,) = loader
(noisy,) = batchwell.Client(sys.argv[1]).loader("tiny", recipe="realnvp", framework="numpy")
assert noisy.images.shape == batch.images.shape
print(batch.images.shape, batch.images.dtype, loader.grid(batch.images).png[1:4])
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def lend_compiled_kernels(packages):
    """Compiling them again takes half a minute. numba's cache goes by a source file's time."""
    for source in (*ROOT.glob("client/**/*.py"), *ROOT.glob("service/**/*.py")):
        installed = packages.joinpath(*source.relative_to(ROOT).parts[1:])
        assert installed.read_bytes() == source.read_bytes()
        shutil.copystat(source, installed)
        for compiled in source.parent.glob(f"__pycache__/{source.stem}.*.nb[ic]"):
            (installed.parent / "__pycache__").mkdir(exist_ok=True)
            shutil.copy(compiled, installed.parent / "__pycache__")


def test_the_base_install_needs_no_torch_and_the_wheel_serves(service, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "base", cwd=tmp_path)
    scripts = tmp_path / "base/bin"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        scripts / "python",
        "install",
        "--no-compile",
        wheel,
        cwd=tmp_path,
    )
    output = run(scripts / "python", "-c", TRAINER, service.url, cwd=tmp_path)
    assert output == "(23, 3, 8, 8) float32 b'PNG'\n"
    assert "[service]" in run_cli(tmp_path, "list", command=[scripts / "batchwell"]).stderr

    # The service's requirements are gigabytes, so they are borrowed from this environment.
    (packages,) = tmp_path.glob("base/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(pytest.__file__).parent.parent))
    lend_compiled_kernels(packages)
    with ServiceProcess(service.home, [scripts / "batchwell"]) as installed:
        trainer = TRAINER.replace("assert not any", "assert all")
        assert run(scripts / "python", "-c", trainer, installed.url, cwd=tmp_path) == output
