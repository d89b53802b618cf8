"""FOLDER SCRATCH: put a folder into SeaweedFS, import it, and print JSON. Run it isolated."""

import json
import os
import random
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

from batchwell import InvalidInput
from batchwell_service.cli.commands import app
from batchwell_service.ingest.files.remote_copy import copy_here
from tests.support.network.proxy import Relay, cut
from tests.support.network.seaweed import PORT, put_at_once, seaweed

MIB = 1 << 20


def refusal(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except InvalidInput as error:
        return str(error)


def main(folder, scratch):
    def copy(key, **variables):
        os.environ.update(variables)
        bucket.clear_instance_cache()
        return copy_here(f"s3://bucket/{key}", scratch, 30, False)

    found = {}
    with seaweed(scratch / "s3") as bucket:
        for file in filter(Path.is_file, folder.rglob("*")):
            put_at_once(str(file.relative_to(folder)), file.read_bytes())
        for key in ("pets", "pets.zip", "none"):
            found[key] = refusal(app, ["import", key, f"s3://bucket/{key}"], standalone_mode=False)

        large = random.Random(0).randbytes(MIB) * 51  # s3fs takes over 50 MiB in ranges
        put_at_once("large", large)
        put_at_once("changes", large[:MIB])
        with Relay(SimpleNamespace(port=PORT), [(MIB, cut)]) as relay:
            copy("ready", AWS_ENDPOINT_URL=relay.url)
            tracemalloc.start()
            copied = copy_here("s3://bucket/large", scratch, 30, False)
            found["peak"] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            found["whole after a cut"] = copied.read_bytes() == large and not relay.faults

            def replace(_relay):
                put_at_once("changes", large[:MIB][::-1])

            relay.faults.append((MIB // 2, replace))
            found["changes"] = refusal(copy, "changes")
            found["denied"] = refusal(copy, "pets", AWS_SECRET_ACCESS_KEY="hunter2")
    print(json.dumps(found))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
