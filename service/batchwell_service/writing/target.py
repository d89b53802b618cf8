"""Whether a call may change a dataset as it is now."""

import hashlib
import json
from pathlib import Path

from batchwell._core.protocol.writes import Call
from batchwell.errors import AlreadyExists, FingerprintMismatch, InvalidInput
from batchwell_service.ingest.oddities import check_official
from batchwell_service.ingest.published import CATALOGUE
from batchwell_service.store.manifest import Manifest


def source_of(call: Call) -> str | None:
    """Return what names the rows of a call that has a key. Its columns are stored with that."""
    record = json.dumps(call.provenance().record(), sort_keys=True)
    return hashlib.sha256(record.encode()).hexdigest()[:16] if call.key else None


def draws_of(call: Call) -> str:
    """Return what is equal for two calls whose functions get the same crops and flips."""
    return hashlib.sha256(json.dumps(call.settings, sort_keys=True).encode()).hexdigest()[:16]


def is_written(call: Call, current: Manifest | None) -> bool:
    """Whether the same call, with the same key, has been finished before."""
    if (
        current is None
        or call.replace
        or not call.key
        or not call.counts.keys() <= current.splits.keys()
    ):
        return False
    for split in call.counts:
        columns = current.splits[split].columns
        sources = [
            name in columns and columns[name].source for name in call.columns or list(columns)[:1]
        ]
        if set(sources) != {source_of(call)}:
            return False
    return True


def conflict(name: str, call: Call, current: Manifest | None) -> AlreadyExists | None:
    """Return the refusal of a call that would replace something unasked."""
    if call.replace or current is None:
        return None
    if not call.adds_columns:
        return AlreadyExists(f"{name} is already in the store: give replace=True, or another name")
    for split in call.counts:
        for column in sorted(current.splits[split].columns.keys() & set(call.columns)):
            return AlreadyExists(
                f"{name}'s {split} already has the column {column}: give replace=True, or return "
                "another name"
            )
    return None


def check_base(name: str, call: Call, current: Manifest | None) -> None:
    """New columns belong to the samples that they were made from."""
    if not (current and current.fingerprint == call.fingerprint) or any(
        current.hash_of(split, column) != digest
        for split, hashes in call.inputs.items()
        for column, digest in hashes.items()
    ):
        raise FingerprintMismatch(
            f"columns are added to the current version of {name}, and these were made from "
            f"another: call client.discard({name!r}), and add them again without fingerprint="
        )
    if not (call.columns and call.counts.items() <= current.counts.items()):
        raise InvalidInput(
            f"{name} has the splits {current.counts}: add at least one column to some"
        )


def check_catalogue_name(name: str, counts: dict[str, int | None], made: Manifest | None) -> None:
    """Programs expect the published dataset under such a name."""
    if entry := CATALOGUE.get(name):
        official = all(count in (None, entry.counts.get(split)) for split, count in counts.items())
        try:
            if official and made:
                check_official(name, Path(name), made)
        except InvalidInput:
            official = False
        if not official:
            raise InvalidInput(
                f"this is not the official {name}, which programs expect under that name: give it "
                f"another, such as my-{name}"
            )
