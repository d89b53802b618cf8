"""Fields of a shard or a file of arrays that are not named as labels, but may be."""

from collections.abc import Iterable

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE
from batchwell_service.ingest.source.headings import (
    says_description,
    says_file,
    says_id,
    says_split,
)
from batchwell_service.ingest.source.split_names import words_of
from batchwell_service.ingest.source.unused_files import first_few


def could_name_labels(heading: str) -> bool:
    """`species_id` could, and `image_id`, `original_width` and `seed` could not."""
    last = "".join(words_of(heading)[-1:])
    other = says_id(heading) or says_file(heading) or says_split(heading) or says_description(last)
    return not other and last not in ("key", "uid", "seed")


def unrecognised_labels(where: str, fields: Iterable[str]) -> InvalidInput:
    return InvalidInput(
        f"nothing in {where} is named label, but {first_few(sorted(fields), 8)} could hold "
        f"classes: choose with --label-column NAME, or {TAKE_THE_IMAGES_ALONE}"
    )
