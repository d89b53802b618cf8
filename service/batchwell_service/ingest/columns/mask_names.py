"""The file of `--mask-names`, which names the class ids in masks."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.text import read_json, read_text
from batchwell_service.ingest.source.classes import as_id

_IDS = range(2**16)
_NO_NAME = re.compile(r"^#|\t|^__ignore__$").search  # a heading, a table's row, or labelme's id -1
_NUMBERED = re.compile(r"\s*\d+[\s:,;]+\S").match


def read_mask_names(path: Path) -> list[str]:
    """Return a name for each id up to the highest. One that the file lacks is named by its id."""
    if not path.is_file():
        raise InvalidInput(f"--mask-names: {path} is not a file")
    names: dict[int, str] = {}
    for given, name in _pairs(path):
        number = as_id(str(given))
        if number is None or number not in _IDS or number in names or not isinstance(name, str):
            raise InvalidInput(
                f"{path.name} has {name!r:.40} for the id {given!r:.40}: give each id from 0 to "
                f"{_IDS[-1]:,} at most one name"
            )
        names[number] = name.strip()
    if not (named := [number for number, name in names.items() if name]):
        raise InvalidInput(f"{path.name} has no names: mend it, or leave --mask-names out")
    return [names.get(number) or str(number) for number in range(max(named) + 1)]


def _pairs(path: Path) -> Iterable[tuple[Any, Any]]:
    if path.suffix.lower() == ".txt":
        lines = read_text(path).rstrip().splitlines()
        are_numbered = len(lines) > 1 and all(map(_NUMBERED, filter(None, lines)))
        for line in (each for each in lines if are_numbered or _NO_NAME(each.strip())):
            raise InvalidInput(
                f"{path.name} has the line {line!r:.60}: give just a name on each, from the id 0 on"
            )
        return enumerate(lines)
    match read_json(path) if path.suffix.lower() == ".json" else None:
        case {"categories": list(categories)} if all(isinstance(x, dict) for x in categories):
            return [(each.get("id"), each.get("name")) for each in categories]
        case {"id2label": dict(by_id)} | dict(by_id) if int not in map(type, by_id.values()):
            return by_id.items()
    raise InvalidInput(
        f"--mask-names {path.name}: give a .txt with a name on each line, or a .json with COCO's "
        'categories or names by id, as in {"0": "wall"}'
    )
