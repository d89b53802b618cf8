"""Serves from two Ray replicas, kills one mid-epoch, and notes the batches that arrived.

Ray looks for its own address and for cloud metadata, so this runs only where there is none.
"""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import ray
from ray import serve

import batchwell
from batchwell_service.ray_app import build
from tests.support.data import digests

assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]
ray.init(
    num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=1 << 28
)
try:
    serve.run(build({"replicas": "2"}))
    family = psutil.Process().children(recursive=True)
    replicas = [each for each in family if "ServeReplica" in " ".join(each.cmdline())]
    loader = batchwell.Client("http://127.0.0.1:8000", retry_for=120).loader(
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
