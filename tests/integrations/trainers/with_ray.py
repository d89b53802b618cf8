"""Serves from two Ray replicas, kills one mid-epoch, and notes the batches that arrived.

Ray looks for its own address and for cloud metadata, so this runs only where there is none.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import ray
from ray import serve

import batchwell
from tests.support.data import digests
from tests.support.processes import wait_until

assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]
cluster = ray.init(
    num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=1 << 28
)
try:
    command = [Path(sys.executable).with_name("serve"), "run", "deploy/ray.yaml", "--non-blocking"]
    subprocess.run([*command, "--address", cluster.address_info["gcs_address"]], check=True)
    wait_until(lambda: serve.status().applications["batchwell"].status == "RUNNING", 200)
    family = psutil.Process().children(recursive=True)
    replicas = [each for each in family if "ServeReplica" in " ".join(each.cmdline())]
    # Only a service that listens on every address answers at this one.
    loader = batchwell.Client("http://127.0.0.2:8000", retry_for=120).loader(
        "shapes", recipe="realnvp"
    )
    seen = []
    for batch in loader:
        seen += digests([batch])
        if len(seen) == 15:
            os.kill(replicas[0].pid, signal.SIGKILL)
    report = {"replicas": len(replicas), "seen": seen, "grid": len(loader.grid(batch.images).png)}
    Path(sys.argv[1]).write_text(json.dumps(report))
finally:
    ray.shutdown()
