"""The errors for stored files that are not what was written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from batchwell.errors import BatchwellError, DatasetUnavailable
from batchwell_service.system.shortages import raise_if_shortage


def damage_in(path: Path, cause: str) -> DatasetUnavailable:
    """`path` is a file of a version."""
    return DatasetUnavailable(
        f"{path.parents[1].name} is damaged in {path.parent.name}/{path.name} ({cause}): restore "
        "that file from a backup, or import it again with --replace"
    )


@contextmanager
def naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except BatchwellError:
        raise
    except (OSError, ValueError, EOFError, LookupError, TypeError) as error:
        raise_if_shortage(error)
        raise DatasetUnavailable(
            f"the stored copy of {name} cannot be read ({error!s:.200}): unless it is still being "
            "copied in, restore it from a backup, or import it again with --replace. If that is "
            f"refused too, first run `batchwell remove {name}`"
        ) from error
