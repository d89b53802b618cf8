"""What a WebDataset sample keeps of its other members, each by the suffix that it has."""

import io
import json
import re
from collections.abc import Collection, Iterable

import numpy as np

from batchwell_service.ingest.arrays.mapping import naming_npy
from batchwell_service.ingest.files.shard_samples import Member
from batchwell_service.ingest.source.tree import is_image
from batchwell_service.ingest.tables.values import Field, partner

is_label = re.compile(r"(.*\.)?(cls2?|class|label)(\.(txt|id|json))?").fullmatch  # of a kind
is_text = re.compile(
    r"(.*\.)?(json|te?xt|caption|transcript|cls2?|class|label|index|inx|id)"
).fullmatch

_HOLDS_ID = re.compile(r"(.*\.)?(cls2?|class|label|index|inx|id)").fullmatch
_ID = re.compile(r"\s*(0|-?[1-9][0-9]{0,17})\s*").fullmatch


def is_picture(kind: str) -> bool:
    return is_image(f".{kind}")


def is_array(kind: str) -> bool:
    return f".{kind}".endswith(".npy")


def field_of(kind: str) -> Field:
    """`.txt` is the caption, and `.latent.npy` is `latent`."""
    name, _, suffix = kind.rpartition(".")
    if is_picture(kind):
        return Field(name or kind, "the pictures")
    return Field("caption" if kind == "txt" else name or kind, f"the .{suffix}")


def cells_in(
    members: Iterable[tuple[str, Member]], file: str, taken: Collection[str]
) -> dict[Field, object]:
    """Take members with their kinds. `taken` has the keys that are not to be kept."""
    cells, keys = dict[Field, object](), dict[Field, object]()
    for kind, (_, name, data) in members:
        field, name, data = field_of(kind), f"{name} in {file}", data or b""
        if is_picture(kind):
            cells[field] = partner(field.name, name, data)
        elif is_array(kind):
            with naming_npy(name):
                array = np.lib.format.read_array(io.BytesIO(data))
            cells[field] = array.astype(array.dtype.newbyteorder("="), copy=False)
        elif not kind.endswith("json"):
            text = data.decode("utf-8-sig")
            cells[field] = int(text) if _HOLDS_ID(kind) and _ID(text) else text
        elif isinstance(value := json.loads(data.decode("utf-8-sig")), dict):
            keys |= {
                Field(key, f"the .{kind}"): each for key, each in value.items() if key not in taken
            }
        else:
            cells[field] = value
    return cells | keys
