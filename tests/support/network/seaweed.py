"""A real S3 server. It takes its ports without asking, so start it in a network namespace."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote

import httpx
import s3fs

from tests.support.processes import wait_until

# weed also talks to itself through sockets in /tmp that are named for its ports. Two servers with
# the same ports cross wires there, whatever their namespaces.
_PORTS = dict(zip(("s3", "master", "volume", "filer"), count(2000 + os.getpid() % 1500 * 4)))
PORT = _PORTS["s3"]


def put_at_once(key, data):
    """Put up to 64 MiB into the filer's own database. For its first 15 s, weed takes no others."""
    address = f"http://127.0.0.1:{_PORTS['filer']}/buckets/bucket/{quote(key)}"
    httpx.put(address, content=data, trust_env=False, timeout=60).raise_for_status()


@contextmanager
def seaweed(data):
    """Lend a file system that has `bucket`, and put its credentials into the environment."""
    os.environ.update(
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test-secret",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{PORT}",
        AWS_EC2_METADATA_DISABLED="true",
    )
    data.mkdir()
    # Without peers, the master does not wait for an election.
    options = "-ip=127.0.0.1 -s3 -master.telemetry=false -master.peers=none -volume.max=32"
    options += f" -filer.maxMB=64 -filer.saveToFilerLimit={64 << 20}"
    options += "".join(f" -{part}.port={port}" for part, port in _PORTS.items())
    server = subprocess.Popen(
        ["weed", "server", f"-dir={data}", "-master.volumeSizeLimitMB=1024", *options.split()],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )

    def listens():  # asked first, since s3fs pauses for seconds between its tries
        assert server.poll() is None, "weed has ended"
        with suppress(OSError), socket.create_connection(("127.0.0.1", PORT)):
            return True

    def is_ready():
        with suppress(Exception):
            system.makedirs("bucket", exist_ok=True)
            system.pipe_file("bucket/ready", b"yes")
            return True

    try:
        system = s3fs.S3FileSystem()
        wait_until(lambda: listens() and is_ready(), 120)
        yield system
    finally:
        server.kill()
        server.wait()
        for port in _PORTS.values():
            for number in (port, port + 10_000):  # the second is for gRPC
                for left in Path("/tmp").glob(f"seaweedfs-*-{number}.sock"):
                    left.unlink()
