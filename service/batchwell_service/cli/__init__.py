"""The `batchwell` command. The base install has it too, and is told what to add."""

import sys

from batchwell.errors import BatchwellError
from batchwell_service.system.terminal import printable


def main() -> None:
    try:
        from batchwell_service.cli.commands import app

        app(prog_name="batchwell")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error.name} is missing: install batchwell with its extra, [service]")
    except (BatchwellError, OSError) as error:
        sys.exit("error: " + printable(str(error), keep="\n"))
