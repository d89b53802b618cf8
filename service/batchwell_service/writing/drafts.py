"""Which draft a call belongs to, and whether it may add to it.

Every call that adds to a draft must agree with the call that stored its first rows: by its key, or
by making those rows again. So two sources are never joined, however their requests interleave.
"""

import base64
import hashlib
import json
import math
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import Timeout
from pydantic import BaseModel

from batchwell._core.disk import sync
from batchwell._core.dtypes import DTYPES
from batchwell._core.numbered.recheck import ROWS
from batchwell._core.numbered.runs import Seat, next_seat
from batchwell._core.protocol import parts
from batchwell._core.protocol.parts import Part
from batchwell._core.protocol.writes import Call, Receipt, check_alike
from batchwell.errors import Busy, InvalidInput, NotFound, TooLarge
from batchwell_service.store.files import check_name, delete_file, delete_folder, write_durably
from batchwell_service.store.store import Store
from batchwell_service.writing.checks import check_room
from batchwell_service.writing.draft import Draft

_STATE, _FIRST_ROWS, _ASSEMBLING = "state.json", "first-rows.part", "assembling"
_ASSEMBLED = "assembled"  # is there once an assembly has begun
_ABANDONED_SECONDS, _IDLE_SECONDS = 7 * 86400, 600
_MAX_DRAFTS, _MAX_CALLS = 256, 1 << 16
_WAY_OUT = "to start anew, call client.discard({!r})"


class State(BaseModel):
    """All that is known of a draft, besides its rows."""

    name: str
    can_resume: bool
    opening: str  # random, and new whenever the folder is
    seats: dict[str, Seat] = {}  # by call
    first: Call | None = None  # the call that stored the first rows
    finished: bool = False  # then only the first rows are kept
    left: list[int] = []  # the ranks that have been told so
    earlier: list[str] = []  # the calls of the finished write whose place this one took

    @property
    def is_over(self) -> bool:
        """Whether its callers all know that it is finished, so that none will call again."""
        latest = max(self.seats.values(), default=None)
        return self.finished and latest is not None and len(set(self.left)) >= latest.world_size


class Drafts:
    """A store's unfinished writes. Processes that share the store may serve the same one."""

    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, store.home / ".scratch"
        self._open: dict[Path, tuple[str, Draft]] = {}
        self._locks = {digit: threading.Lock() for digit in "0123456789abcdef"}

    def folder_of(self, name: str, call: Call) -> Path:
        """Calls share one if they add the same columns to the same splits, or create by one key."""
        added = [call.columns, sorted(call.counts)]
        which = added if call.adds_columns else {"key": call.key} if call.key else call.id
        digest = hashlib.sha256(json.dumps([name, which]).encode()).hexdigest()
        return self._folder / f"draft-{digest[:32]}"

    def was_cut_short(self, name: str, call: Call) -> bool:
        """Whether an earlier call may have been killed when its version was already listed."""
        folders = [self.folder_of(name, call)] if call.adds_columns else self._folders()
        assembled = (each for each in folders if (each / _ASSEMBLED).exists())
        states = filter(None, map(_read_state, assembled))
        return any(each.name == name and not each.is_over for each in states)

    def begin(self, name: str, call: Call, is_taken: bool) -> Receipt:
        """A call whose columns `is_taken` may repeat a finished write, and then adds nothing."""
        for split in call.counts:
            check_name(split, "split")
        self.sweep(superseded=None if call.adds_columns else name)
        with self._locked(folder := self.folder_of(name, call)):
            state = _read_state(folder)
            is_new = state is None or call.id not in (*state.seats, *state.earlier)
            repeats = state and call.adds_columns and is_taken and not state.is_over
            if state is None or (is_new and state.finished and not repeats):
                state = self._renew(folder, name, call, state)
            if is_new:
                if len(state.seats) >= _MAX_CALLS:
                    raise TooLarge(f"this write has had too many calls: {_WAY_OUT.format(name)}")
                self._check_provenance(state, call)
                state.seats[call.id] = next_seat(state.seats.values(), call.rank, call.world_size)
                _write_state(folder, state)
            if state.finished:
                stored = {split: count or 0 for split, count in call.counts.items()}
                bits = {split: b"\xff" * -(-count // 8) for split, count in stored.items()}
            else:
                splits = self._draft(folder, state).splits.items()
                stored = {split: rows.count for split, rows in splits}
                bits = {split: rows.bits() for split, rows in splits if call.adds_columns}
        return Receipt(
            stored=stored, which={s: base64.b64encode(b).decode() for s, b in bits.items()}
        )

    def add(self, name: str, call: Call, part: Part, nbytes: int) -> Receipt:
        with self.opened(name, call) as (folder, state):
            self._check_provenance(state, call)
            first = state.first or call
            vouched_for = first.id == call.id or (call.key and call.key == first.key)
            if not (vouched_for or part.about.has_rechecked or call.id in state.earlier):
                return Receipt(must_recheck=True)
            if state.finished or call.id in state.earlier:
                return Receipt()
            draft = self._draft(folder, state)
            check_room(folder, _check_fit(draft, call, part) + nbytes + draft.log_bytes)
            if state.first is None:
                write_durably(
                    folder / _FIRST_ROWS, parts.pack(part.take(range(len(part.numbers))[:ROWS]))
                )
                _write_state(folder, state.model_copy(update={"first": call}))
            draft.add(part)
            return Receipt(stored={split: rows.count for split, rows in draft.splits.items()})

    def first_rows(self, name: str, call: Call) -> bytes:
        with self.opened(name, call) as (folder, state):
            if state.first is None:
                raise NotFound("this write has no rows yet")
            return (folder / _FIRST_ROWS).read_bytes()

    def progress(self, name: str, call: Call) -> tuple[Draft | None, bool]:
        """Return the draft unless it is finished, and whether all the call's ranks have begun."""
        with self.opened(name, call) as (folder, state):
            if state.finished or call.id in state.earlier:
                return None, True
            run = state.seats[call.id].run
            begun = sum(seat.run == run for seat in state.seats.values())
            return self._draft(folder, state), begun >= call.world_size

    def finish(self, name: str, call: Call) -> None:
        with self.opened(name, call) as (folder, state):
            _write_state(folder, state.model_copy(update={"finished": True}))
            self._open.pop(folder, None)
            for path in folder.iterdir():
                if path.name not in (_STATE, _FIRST_ROWS, _ASSEMBLED, f"{_ASSEMBLING}.lock"):
                    delete_file(path)

    def leave(self, name: str, call: Call) -> None:
        with suppress(NotFound), self.opened(name, call) as (folder, state):
            if not state.can_resume:
                self._delete(folder)
            elif state.finished and call.id in state.seats:
                _write_state(folder, state.model_copy(update={"left": [*{*state.left, call.rank}]}))

    def discard(self, name: str) -> None:
        for folder in self._folders():
            with self._locked(folder):
                if (state := _read_state(folder)) and state.name == name:
                    self._delete(folder)

    def sweep(self, superseded: str | None = None) -> None:
        """Delete the drafts that were abandoned, and a name's idle ones that cannot be resumed."""
        for folder in self._folders():
            with suppress(OSError, Busy):
                idle = time.time() - max(
                    each.stat().st_mtime for each in (folder, *folder.iterdir())
                )
                if idle > _IDLE_SECONDS:
                    self._open.pop(folder, None)
                    state = _read_state(folder)
                    is_useless = not state or (state.name == superseded and not state.can_resume)
                    if idle > _ABANDONED_SECONDS or is_useless:
                        with self._locked(folder):
                            self._delete(folder)

    @contextmanager
    def opened(self, name: str, call: Call) -> Iterator[tuple[Path, State]]:
        with self._locked(folder := self.folder_of(name, call)):
            if not (state := _read_state(folder)) or call.id not in (*state.seats, *state.earlier):
                raise NotFound(
                    f"this write to {name} was discarded, or was begun on another store: call again"
                )
            yield folder, state

    @contextmanager
    def assembling(self, folder: Path) -> Iterator[None]:
        """Let one process at a time make a version of a draft, and none delete it meanwhile."""
        try:
            held = self._store.lock(f"{folder.name}/{_ASSEMBLING}").acquire(blocking=False)
        except Timeout:
            raise Busy("this write is being stored: ask again", (0, None)) from None
        with held:
            (folder / _ASSEMBLED).touch()
            yield

    def _folders(self) -> list[Path]:
        return sorted(self._folder.glob(f"draft-{'[0-9a-f]' * 32}"))

    @contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        """Drafts share a few locks, since a lock's file cannot safely be deleted."""
        with self._locks[digit := folder.name[-1]], self._store.lock(f"drafts-{digit}"):
            yield

    def _renew(self, folder: Path, name: str, call: Call, before: State | None) -> State:
        self._delete(folder)
        for other in self._folders() if len(self._folders()) >= _MAX_DRAFTS else ():
            if (state := _read_state(other)) and state.is_over:
                delete_folder(other)
        if len(self._folders()) >= _MAX_DRAFTS:
            raise TooLarge(
                f"the store has {_MAX_DRAFTS} unfinished writes: client.discard ends some"
            )
        check_room(self._folder, 0)
        folder.mkdir()
        sync(self._folder)
        can_resume, earlier = (
            bool(call.key or call.adds_columns),
            list(before.seats if before else ()),
        )
        return State(name=name, can_resume=can_resume, opening=uuid.uuid4().hex, earlier=earlier)

    def _delete(self, folder: Path) -> None:
        if folder.exists():
            with self.assembling(folder):
                (folder / _STATE).unlink(missing_ok=True)  # first, so that a kill leaves no half
            self._open.pop(folder, None)
            delete_folder(folder)

    def _draft(self, folder: Path, state: State) -> Draft:
        opening, draft = self._open.get(folder, (None, None))
        if draft is None or opening != state.opening:
            self._open[folder] = state.opening, (draft := Draft(folder))
        draft.catch_up()
        return draft

    def _check_provenance(self, state: State, call: Call) -> None:
        if state.first and call.id not in state.earlier:
            what = ", ".join(call.columns) or "this dataset"
            where, way_out = f"the write of {what} to {state.name}", _WAY_OUT.format(state.name)
            call.provenance().joined(state.first.provenance(), where, way_out)


def _check_fit(draft: Draft, call: Call, part: Part) -> int:
    """Refuse a part that does not go on from the others. Return what its arrays will yet need."""
    split, specs = part.about.split, part.about.specs
    rows = draft.splits.get(split)
    if rows and list(rows.specs.items()) != list(specs.items()):
        theirs, ours = (
            ", ".join(f"{n} {s}" for n, s in each.items()) for each in (rows.specs, specs)
        )
        raise InvalidInput(f"{split}'s first rows had {theirs:.300}, and these have {ours:.300}")
    check_alike({name: each.specs for name, each in draft.splits.items()} | {split: specs})
    stored = rows.count if rows else 0
    if not call.adds_columns and (part.numbers[0] > stored or (np.diff(part.numbers) > 1).any()):
        raise InvalidInput(f"{split} has {stored:,} rows: send the next ones, in order")
    arrays = [spec for spec in specs.values() if spec.kind == "array"]
    row_bytes = sum(math.prod(spec.shape) * DTYPES[spec.dtype][1].itemsize for spec in arrays)
    return row_bytes * max(0, (call.counts[split] or 0) - stored - len(part.numbers))


def _read_state(folder: Path) -> State | None:
    try:
        return State.model_validate_json((folder / _STATE).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _write_state(folder: Path, state: State) -> None:
    write_durably(folder / f"{_STATE}.new", state.model_dump_json().encode())
    (folder / f"{_STATE}.new").replace(folder / _STATE)
    sync(folder)
