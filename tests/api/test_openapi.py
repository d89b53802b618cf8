"""Requests generated from the OpenAPI document, valid and not, never get a 500."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.processes import ServiceProcess, environment

pytestmark = pytest.mark.slow

# Nearly every random name would end at a 404, so most requests are given a real one.
HOOKS = """
import gc, schemathesis

gc.freeze()
gc.set_threshold(100_000)

@schemathesis.hook
def before_call(context, case, **_):
    if len(str(case.query)) % 8:
        if case.path_parameters:
            case.path_parameters["name"] = "tiny"
        if isinstance(case.query, dict):
            if "dataset" in case.query:
                case.query["dataset"] = "tiny"
            for name in ("fingerprint", "recipe", "split"):
                case.query.pop(name, None)
"""


def test_schemathesis_finds_no_server_error(home, tmp_path):
    (tmp_path / "hooks.py").write_text(HOOKS)
    (tmp_path / "schemathesis.toml").write_text('hooks = "hooks"')
    with ServiceProcess(home, log_level="debug", max_response_bytes=1 << 20) as service:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{service.url}/openapi.json",
        ]
        command += ["--checks=not_a_server_error", "--seed=1", "--max-examples=40", "--no-shrink"]
        command += ["--phases=coverage,fuzzing", "--suppress-health-check=all"]
        bare = {"PATH": os.defpath}  # requests searches the whole environment for each request
        result = subprocess.run(
            command, cwd=tmp_path, env=bare, capture_output=True, text=True, timeout=400
        )
        assert result.returncode == 0, result.stdout[-4000:]
        assert service.log.count("/datasets/tiny/batch 200") > 5
        assert "Traceback" not in service.log


def test_every_routes_example_runs_and_sends_the_headers_that_it_lists(home, tmp_path):
    with ServiceProcess(home, token="a-token") as service:
        variables = environment(url=service.url, token="a-token")
        variables["PATH"] = f"{sys.prefix}/bin:{variables['PATH']}"
        for methods in httpx.get(f"{service.url}/openapi.json").json()["paths"].values():
            for operation in (each for each in methods.values() if "writes" not in each["tags"]):
                command = ["sh", "-ec", operation["x-example"] + " --dump-header headers"]
                subprocess.run(
                    command, env=variables, cwd=tmp_path, check=True, capture_output=True
                )
                sent = set(re.findall(r"(?m)^(batchwell-\w+)", (tmp_path / "headers").read_text()))
                listed = {name.lower() for name in operation["responses"]["200"].get("headers", ())}
                assert sent == listed - {"link"}


def test_every_field_of_every_answer_has_a_meaning(http):
    document = http.get("/openapi.json").json()
    models = document["components"]["schemas"]
    answers = [
        operation["responses"]
        for methods in document["paths"].values()
        for operation in methods.values()
        if "writes" not in operation["tags"]
    ]
    named = lambda part: set(re.findall(r"#/components/schemas/([\w-]+)", str(part)))  # noqa: E731
    reached = named(answers)
    while more := named([models[name] for name in reached]) - reached:
        reached |= more
    fields = [(name, *each) for name in reached for each in models[name]["properties"].items()]
    assert {"Plan", "Text", "JobInfo"} < reached
    assert [(name, field) for name, field, schema in fields if "description" not in schema] == []
