"""What pyproject.toml requires is enough for what the docs promise."""

import re
import subprocess
import sys

import numpy as np
from packaging.requirements import Requirement
from packaging.version import Version
from PIL import Image

from tests.support.processes import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def floors(*lists):
    found = sorted(
        (requirement.name, Version(clause.version))
        for texts in lists
        for requirement in map(Requirement, texts)
        for clause in requirement.specifier
        if clause.operator == ">="
    )
    return dict(found)  # of two for one package, the higher


def test_the_run_on_the_lowest_versions_pins_every_floor():
    pins = subprocess.check_output(["make", "--silent", "floors"], cwd=ROOT, text=True).split()
    expected = floors(PROJECT["dependencies"], *EXTRAS.values())
    assert sorted(pins) == sorted(f"{name}=={version}" for name, version in expected.items())


def test_the_services_environment_has_what_the_readme_imports():
    blocks = "".join(
        re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    )
    lists = re.findall(r"^(?:import|from) (\w+(?:, \w+)*)", blocks, re.MULTILINE)
    imported = set(", ".join(lists).split(", ")) - sys.stdlib_module_names
    assert imported - floors(PROJECT["dependencies"], EXTRAS["service"]).keys() == {"batchwell"}


def test_score_requires_a_torch_whose_autocast_takes_a_device():
    assert floors(EXTRAS["score"])["torch"] >= Version("2.4")


def test_every_pillow_that_is_allowed_reads_avif(take_in, folder):
    assert floors(EXTRAS["service"])["pillow"] >= Version("11.3")
    Image.new("RGB", (16, 12), (200, 90, 30)).save(folder / "a.avif", quality=100)
    (image,) = take_in(folder).train.images
    assert np.abs(image.transpose(1, 2, 0) - np.array([200, 90, 30])).max() <= 2
