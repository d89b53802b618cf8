"""What buckets ask of the columns and the recipe."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from batchwell._core.protocol.buckets import MadeInBuckets, Sides, spell_buckets, spell_sides
from batchwell._core.protocol.selection import Selection
from batchwell._core.schema import IMAGE
from batchwell.errors import InvalidInput
from batchwell_service.engine.ops.pipeline import Pipeline
from batchwell_service.engine.ops.shapes import Shapes
from batchwell_service.store.version import Split


def made_in_buckets(
    split: Split, columns: Sequence[str], selection: Selection
) -> dict[str, MadeInBuckets]:
    """Return how those of the columns were made that were made in the selection's buckets."""
    made = {}
    for name in columns:
        if how := name in split.entries and split.entries[name].in_buckets:
            if how.buckets == selection.buckets:
                made[name] = how
            elif how.shapes:
                raise InvalidInput(
                    f"columns: {name}'s shape follows the buckets that it was made in: give "
                    f"buckets={list(how.buckets)}, or in a URL {spell_buckets(how.buckets)}"
                )
    return made


def sides_column(split: Split, columns: Sequence[str], selection: Selection) -> str:
    """Return the column whose height and width count as a sample's."""
    entries, made = split.entries, made_in_buckets(split, columns, selection)
    sources = (each.sides_of for each in made.values())
    name = next(chain(split.of_kind(columns, "image", "mask"), sources), IMAGE)
    for column, how in made.items():
        source = entries.get(how.sides_of)
        if how.shapes and not (source and source.identity == how.sides_identity):
            raise InvalidInput(
                f"columns: {column} was made from another {how.sides_of} than this: add it again, "
                "with replace=True"
            )
    if name not in entries:
        raise InvalidInput(
            f"columns: buckets and original_size go by an image's size, and {split.name} has no "
            f"column {IMAGE}: ask for a column of images too"
        )
    return name


@lru_cache(maxsize=256)
def channels_after(pipeline: Pipeline, buckets: tuple[Sides, ...], channels: int) -> int:
    """Refuse ops that may give a bucket's images another size, or several numbers of channels."""
    for sides in buckets:
        outputs = pipeline.trace(Shapes((channels, *sides))).outputs
        if len(outputs) > 1 or tuple(outputs.table[0, 1:]) != sides:
            raise InvalidInput(
                f"buckets resize and crop each image, and then {pipeline.text} may turn "
                f"{spell_sides((channels, *sides))} into {outputs.describe(-1)}: leave out the "
                "steps, the size or the preset that change the shape"
            )
    return int(outputs.channels[0])
