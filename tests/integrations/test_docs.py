"""The README and the docs: their code runs, their links lead somewhere, their tables are whole."""

import re
import subprocess

import pytest

from batchwell import Recipe
from batchwell._core.protocol.selection import Selection
from batchwell_service.engine.ops.registry import OPERATIONS
from batchwell_service.engine.presets import PRESETS
from batchwell_service.settings import Settings
from tests.support.processes import ROOT, environment, run_warm

pytestmark = pytest.mark.slow

PAGES = {page.name: page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}


def blocks(name, language):
    return "\n".join(re.findall(rf"(?s)```{language}\n(.*?)```", PAGES[name].read_text()))


@pytest.mark.parametrize("name", sorted(name for name in PAGES if blocks(name, "python")))
def test_python_blocks(service, tmp_path, name):
    script = blocks(name, "python") + "print('ran to the end')"
    printed = run_warm("-c", script, url=service.url, cwd=tmp_path, BATCHWELL_HOME=str(tmp_path))
    assert printed.endswith("ran to the end\n")


@pytest.mark.parametrize("name", sorted(name for name in PAGES if blocks(name, "sh")))
def test_shell_blocks(service, tmp_path, name):
    variables = environment(url=service.url)
    assert (
        subprocess.run(["sh", "-ec", blocks(name, "sh")], env=variables, cwd=tmp_path).returncode
        == 0
    )


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links(name):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text()):
        target = PAGES[name].parent / (file or name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("operating.md", [name.upper() for name in Settings.model_fields]),
        ("transforms.md", [*OPERATIONS, *Recipe.model_fields, *PRESETS]),
        ("training.md", list(Selection.model_fields)),
    ],
)
def test_everything_is_documented(page, names):
    assert [name for name in names if f"`{name}`" not in PAGES[page].read_text()] == []


def test_the_python_reference_has_every_public_name():
    pinned = (ROOT / "tests/fixtures/public-surface.txt").read_text()
    names = set(re.findall(r"(?m)^(?:batchwell[\w.]*\.|[A-Z][a-z]\w+[. ])(\w+)", pinned))
    assert len(names) > 100
    assert sorted(names - set(re.findall(r"\w+", PAGES["python.md"].read_text()))) == []
