"""A snapshot of what programs may rely on, so that no change of it goes unnoticed."""

import inspect
import re

import typer.main

import batchwell
import batchwell_service
from batchwell import options
from batchwell_service.cli.commands import app
from batchwell_service.settings import Settings
from tests.support.processes import ROOT


def parameters(function):
    """Names, order and defaults, without the annotations."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return re.sub(r"self(, )?", "", str(inspect.Signature(bare)))


def surface(client, http, folder):
    yield from (f"batchwell.{name}" for name in batchwell.__all__)
    for name in batchwell.transforms.__all__:
        yield f"batchwell.transforms.{name}{parameters(getattr(batchwell.transforms, name))}"
    yield f"batchwell.Client{parameters(batchwell.Client)}"
    yield f"batchwell_service.embedded{parameters(batchwell_service.embedded)}"
    loader = client.loader("tiny")
    batch = next(iter(loader))
    made = loader.grid(batch.images), loader.collect(folder / "samples", 1)
    for thing in (client, loader, loader.dataset, loader.stats, batch, *made):
        for name in (name for name in dir(thing) if not name.startswith("_")):
            call = parameters(value) if inspect.ismethod(value := getattr(thing, name)) else ""
            yield f"{type(thing).__name__}.{name}{call}"
    for name in ("preprocess", "postprocess", "to_uint8"):
        yield f"Processor.{name}{parameters(getattr(loader.processor, name))}"
    for kind in (options.LoaderOptions, options.DatasetOptions):
        yield from (f"{kind.__name__} {name}" for name in kind.__annotations__)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"batchwell {name} {flag}" for each in command.params for flag in each.opts)
    yield from (f"BATCHWELL_{name.upper()}" for name in Settings.model_fields)
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}"
            for each in operation.get("parameters", ()):
                default = each["schema"].get("default", "")
                yield f"{method.upper()} {path} {each['name']}={default}".rstrip("=")


def test_the_public_surface_is_the_pinned_one(client, http, tmp_path):
    pinned = (ROOT / "tests/fixtures/public-surface.txt").read_text().splitlines()
    assert sorted(surface(client, http, tmp_path)) == pinned
