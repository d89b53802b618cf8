"""FOLDER DATA KEY...: put a folder into SeaweedFS, and import each key. Run it isolated."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import s3fs

from tests.support.processes import COMMAND, wait_until


def main(folder, data, *keys):
    os.environ.update(
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test-secret",
        AWS_ENDPOINT_URL="http://127.0.0.1:8333",
        AWS_EC2_METADATA_DISABLED="true",
    )
    Path(data).mkdir()
    options = (
        "-ip=127.0.0.1 -s3 -master.telemetry=false -master.volumeSizeLimitMB=16 -volume.max=32"
    )
    server = subprocess.Popen(
        ["weed", "server", f"-dir={data}", *options.split()], stderr=subprocess.DEVNULL
    )
    try:
        bucket = s3fs.S3FileSystem()

        def made():
            with suppress(Exception):
                bucket.makedirs("bucket", exist_ok=True)
                bucket.pipe_file("bucket/ready", b"yes")
                return True

        wait_until(made, 120)
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            bucket.pipe_file(f"bucket/{file.relative_to(folder)}", file.read_bytes())
        for key in keys:
            subprocess.run([*COMMAND, "import", key, f"s3://bucket/{key}"])
    finally:
        server.kill()
        server.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
