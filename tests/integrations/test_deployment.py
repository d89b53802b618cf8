"""Replicas behind nginx and on Ray Serve, a Slurm job, and the files that deploy them."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import kubernetes_validate
import pytest
import yaml

import batchwell
from batchwell_service.settings import Settings
from tests.support.data import digests
from tests.support.network.careless import metrics
from tests.support.processes import (
    ISOLATED,
    ROOT,
    ServiceProcess,
    environment,
    free_port,
    wait_until,
)

pytestmark = pytest.mark.slow


def require(*command):
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"`{' '.join(command)}` does not work here")


@contextmanager
def nginx(folder, *replicas):
    """The shipped configuration, with only its addresses changed."""
    address = f"127.0.0.1:{free_port()}"
    site = (ROOT / "deploy/nginx.conf").read_text().replace("listen 8080", f"listen {address}")
    for number, replica in enumerate(replicas, 1):
        site = site.replace(f"replica-{number}:8000", f"127.0.0.1:{replica.port}")
    assert "replica-" not in site
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
    main = "daemon off; worker_processes 2; pid nginx.pid; events {}"
    main += f"http {{ access_log off; {paths}\n{site} }}"
    (folder / "nginx.conf").write_text(main)
    with subprocess.Popen(
        ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "errors.log"]
    ) as process:
        try:
            yield f"http://{address}"
        finally:
            process.terminate()


def test_nginx_hides_a_sigkill_and_a_rolling_restart(client, home, tmp_path):
    require("nginx", "-v")
    options = {"recipe": "realnvp", "limit": 3000, "world_size": 2, "framework": "numpy"}
    expected = [digests(client.loader("shapes", rank=rank, **options)) for rank in range(2)]
    done = Event()

    def train(rank):
        loader, passes = batchwell.Client(url).loader("shapes", rank=rank, **options), 0
        while not done.is_set():
            loader.set_epoch(0)
            for batch, digest in zip(loader, expected[rank], strict=True):
                assert digests([batch]) == [digest]
                done.wait(0.02)  # a model's step
            passes += 1
        return passes

    def restart(replica, gently):
        wait_until(lambda: metrics(replica)["in_flight_bytes"])  # it is mid-stream
        if gently:
            replica.process.terminate()
            assert replica.process.wait(60) == 0
        replica.kill()
        replica.start().wait()

    with (
        ServiceProcess(home, no_auth=1) as one,  # nginx's workers may be another user's
        ServiceProcess(home, no_auth=1) as other,
        nginx(tmp_path, one, other) as url,
        ThreadPoolExecutor() as threads,
    ):
        trainers = [threads.submit(train, rank) for rank in range(2)]
        try:
            for replica, gently in ((one, False), (other, True), (one, True)):
                restart(replica, gently)
        finally:
            done.set()
        assert min(trainer.result() for trainer in trainers) > 1


def test_ray_serve_hides_a_killed_replica(client, home, tmp_path):
    require(*ISOLATED, "true")
    command = [
        *ISOLATED,
        sys.executable,
        "-m",
        "tests.integrations.trainers.with_ray",
        tmp_path / "report",
    ]
    variables = {**environment(home=home, token="for-ray"), "RAY_USAGE_STATS_ENABLED": "0"}
    variables["RAY_worker_niceness"] = "0"  # or the other tests starve its replicas
    result = subprocess.run(
        command, env=variables, cwd=ROOT, capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr[-4000:]
    report = json.loads((tmp_path / "report").read_text())
    assert report["seen"] == digests(client.loader("shapes", recipe="realnvp"))
    assert (report["replicas"], report["grid"] > 0) == (2, True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_kubernetes_manifests_fit_their_schemas_and_our_settings():
    folder = ROOT / "deploy/kubernetes"
    files = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    files.append("import-job.yaml")
    manifests = [yaml.safe_load((folder / file).read_text()) for file in files]
    for manifest in manifests:
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
    (container,) = manifests[0]["spec"]["template"]["spec"]["containers"]
    names = {variable["name"].removeprefix("BATCHWELL_").lower() for variable in container["env"]}
    assert "token" in names <= Settings.model_fields.keys()
    pods = [manifests[n]["spec"]["template"]["spec"] for n in (0, -1)]
    assert [pod["enableServiceLinks"] for pod in pods] == [False, False]


def test_the_systemd_unit_is_valid(tmp_path):
    require("systemd-analyze", "--version")
    unit = (ROOT / "deploy/batchwell.service").read_text()
    (tmp_path / "batchwell.service").write_text(unit.replace("/opt/batchwell", sys.prefix))
    command = ["systemd-analyze", "verify", "--recursive-errors=no", tmp_path / "batchwell.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    names = {name.lower() for name in re.findall(r"BATCHWELL_(\w+)=", unit)}
    assert "tokens" in names <= Settings.model_fields.keys()


def test_the_slurm_script_serves_a_job_of_two_tasks(home, tmp_path):
    require("slurmd", "-V")
    require(*ISOLATED, "true")
    task = """
import os, batchwell
client, rank = batchwell.Client(retry_for=0), int(os.environ["SLURM_PROCID"])
(batch,) = client.loader("tiny", rank=rank, world_size=2, framework="numpy")
print(f"got {len(batch.indices)} as {[job['job'] for job in client.jobs()]}")
"""
    job = ["--ntasks=2", "--output=log", ROOT / "deploy/slurm.sh", sys.executable, "-c", task]
    variables = environment(home=home) | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    command = [*ISOLATED, sys.executable, "-m", "tests.integrations.slurm", tmp_path, *job]
    result = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    got = re.findall("got .*", (tmp_path / "log").read_text())
    assert sorted(got) == ["got 11 as ['slurm 1 train']", "got 12 as ['slurm 1 train']"]


def test_the_compose_file_is_valid_and_needs_a_token():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    require(*compose, "version")
    command = [*compose, "--profile", "*", "config", "--services"]
    without, given = (
        subprocess.run(command, cwd=ROOT, env=os.environ | token, capture_output=True, text=True)
        for token in ({}, {"BATCHWELL_TOKEN": "any"})
    )
    assert "choose a token" in without.stderr
    assert sorted(given.stdout.split()) == ["batchwell", "gpu", "nginx", "replica-1", "replica-2"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from importing Ray
def test_a_ray_replica_without_a_gpu_takes_none(monkeypatch):
    from batchwell_service.ray_app import replica_settings

    monkeypatch.setenv("BATCHWELL_TOKEN", "for-ray")
    assert [replica_settings(gpus).device for gpus in (0, 0.5)] == ["cpu", "auto"]
