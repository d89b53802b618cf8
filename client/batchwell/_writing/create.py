"""`Client.create`."""

import hashlib
import json
import logging
import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tqdm import tqdm

from batchwell._core.protocol.descriptions import DatasetInfo
from batchwell._core.protocol.writes import Call, Commit, check_alike
from batchwell._core.schema import LABEL
from batchwell._writing.sources import Source
from batchwell._writing.upload import Upload, Writes
from batchwell._writing.values import KINDS
from batchwell.errors import InvalidInput

log = logging.getLogger("batchwell")


def open_sources(
    splits: Any, columns: Sequence[str] | None, kinds: Mapping[str, str], variants: Collection[str]
) -> dict[str, Source]:
    """Read enough of each split to refuse what can be seen to be wrong."""
    for option, names in (("columns", columns), ("variants", variants)):
        if isinstance(names, str) or len(set(names or ())) < len(names or ()):
            raise InvalidInput(f"{option}={names!r:.80}: give a list of different names")
    for name in (name for name, kind in kinds.items() if kind not in KINDS):
        raise InvalidInput(f"kinds has {kinds[name]!r:.80} for {name}: use {', '.join(KINDS)}")
    if not (datasets := splits if isinstance(splits, Mapping) else {"train": splits}):
        raise InvalidInput("there are no splits: give a dataset, or a dict of them by name")
    sources = {
        str(split): Source(str(split), dataset, columns, kinds, variants)
        for split, dataset in datasets.items()
    }
    known = {
        name for each in sources.values() for pair in each.table.names.items() for name in pair
    }
    for name in sorted({*kinds, *variants} - known):
        raise InvalidInput(f"kinds or variants names {name!r:.80}, and the items have {known}")
    check_alike({split: source.table.specs for split, source in sources.items()})
    for source in sources.values():
        source.refuse_random()
    return sources


def create(
    writes: Writes,
    sources: Mapping[str, Source],
    class_names: Sequence[str] | None,
    replace: bool,
    workers: int,
    key: str | None,
) -> DatasetInfo:
    if workers and any(each.count is None for each in sources.values()):
        raise InvalidInput("workers need a dataset with __len__ and __getitem__: leave it out")
    names = _class_names(sources, class_names)
    notes = list(dict.fromkeys(note for each in sources.values() for note in each.table.notes))
    for note in notes:
        log.warning("%s", note)
    call = Call(
        id=uuid.uuid4().hex,
        replace=replace,
        key=key,
        counts={split: source.count for split, source in sources.items()},
        settings={
            "columns": str([each.table.specs for each in sources.values()])[: 1 << 16],
            "class_names": hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16],
        },
    )
    upload, counts = Upload(writes, call), {}
    if upload.begun.dataset:
        upload.leave()
        return upload.begun.dataset
    try:
        for split, source in sources.items():
            counts[split] = _send(upload, source, workers, f"{writes.name}/{split}")
        receipt = upload.commit(Commit(call=call, counts=counts, class_names=names, notes=notes))
    except BaseException:
        if not key:  # nothing can go on with its rows
            upload.leave(patient=False)
        raise
    assert receipt.dataset
    return receipt.dataset


def _send(upload: Upload, source: Source, workers: int, title: str) -> int:
    """Send the rows that are not stored yet, and return how many the split has."""
    start = upload.begun.stored.get(source.table.split, 0)
    rows = source.rows(start, workers)
    with tqdm(rows, title, source.count, initial=start, unit=" samples", disable=None) as shown:
        return start + upload.send_all(source.table, enumerate(shown, start))


def _class_names(
    sources: Mapping[str, Source], given: Sequence[str] | None
) -> dict[str, list[str]]:
    if isinstance(given, str):
        raise InvalidInput(f"class_names={given!r:.80}: give a list, with a name for each class id")
    names: dict[str, list[str]] = {}
    for split, source in sources.items():
        for column, own in source.class_names().items():
            if (first := names.setdefault(column, own)) != own:
                raise InvalidInput(
                    f"{split} numbers its classes as {own!s:.100}, and an earlier split as "
                    f"{first!s:.100}, so one {column} would mean two things: give all splits the "
                    "same classes"
                )
    return names if given is None else names | {LABEL: list(map(str, given))}
