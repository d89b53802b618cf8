"""Where a loader is, and where its next pass begins. docs/training.md has the rules in prose."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from batchwell.errors import StateMismatch, explain
from batchwell.plan import Count, Plan, Selection

STATE_VERSION = 1

# With these equal, an offset names the same samples. Batch size and world size are not among them.
_ORDER_FIELDS = {"split", "holdout", "classes", "limit", "shuffle", "augment", "seed"}


class Position(NamedTuple):
    epoch: int
    offset: int  # samples that all ranks together have consumed


class _State(BaseModel):
    version: int
    epoch: Count
    offset: Count
    fingerprint: str
    recipe: dict[str, Any]
    selection: dict[str, Any]


class Cursor:
    """Its methods take the selection as it is sharded now, since that decides what a step is."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._reached: Position | None = None  # None until a pass or a state moves it
        self._continues = True  # whether the next pass goes on from the position
        self._named_epoch: int | None = None
        self._loads = self._open_passes = 0

    def name_epoch(self, epoch: int) -> None:
        self._named_epoch = Selection(epoch=epoch).epoch

    @contextmanager
    def a_pass(self, sharded: Selection) -> Iterator[tuple[Position, Callable[[Position], None]]]:
        """Give where the pass starts, and a function for it to say where it has got to."""
        loads = self._loads

        def reach(position: Position) -> None:
            if self._loads == loads:  # an iterator from before a load must not undo it
                self._reached, self._continues = position, False

        reach(start := self._next_start(sharded))
        self._named_epoch = None
        self._open_passes += 1
        try:
            yield start, reach
        except (Exception, KeyboardInterrupt):
            self._continues = True
            raise
        finally:
            self._open_passes -= 1

    def state(self, sharded: Selection) -> dict[str, Any]:
        position = self._position(sharded)
        names_this_pass = self._open_passes and self._named_epoch == position.epoch
        if self._named_epoch is not None and not names_this_pass:
            position = self._next_start(sharded)
        return {"version": STATE_VERSION, **position._asdict(), **self._identity()}

    def load(self, fields: Mapping[str, Any]) -> None:
        if isinstance(fields, Mapping) and fields.get("version", STATE_VERSION) != STATE_VERSION:
            raise StateMismatch(f"the state has version {fields['version']!r}: upgrade batchwell")
        try:
            state = _State.model_validate(fields)
        except ValidationError as error:
            raise StateMismatch(f"this is not a loader's state: {explain(error)}") from None
        ours, theirs = _flat(self._identity()), _flat(state.model_dump(mode="json"))
        if differences := [
            f"{name}={theirs.get(name, 'default')}, not {ours.get(name, 'default')}"
            for name in {**ours, **theirs}
            if ours.get(name) != theirs.get(name)
        ]:
            raise StateMismatch(
                f"the state was saved with {'; '.join(differences)}: "
                "give the loader the state's values, or start it afresh"
            )
        self._reached = Position(state.epoch, state.offset)
        self._continues, self._named_epoch = True, None
        self._loads += 1

    def _position(self, sharded: Selection) -> Position:
        first = self._plan.selection
        skipped = first.offset + first.step * sharded.global_batch_size
        return self._reached or Position(first.epoch, skipped)

    def _next_start(self, sharded: Selection) -> Position:
        position, named = self._position(sharded), self._named_epoch
        if named is not None:
            return position if self._continues and named == position.epoch else Position(named, 0)
        steps_left = sharded.model_copy(update=position._asdict()).count_steps(self._plan.samples)
        if self._continues and steps_left:
            return position
        return Position(position.epoch + (sharded.split == "train"), 0)

    def _identity(self) -> dict[str, Any]:
        """Defaults are left out, so that a field added later does not void an old state."""
        selection = self._plan.selection.changed()
        return {
            "fingerprint": self._plan.fingerprint,
            "recipe": self._plan.recipe.changed(),
            "selection": {name: selection[name] for name in selection if name in _ORDER_FIELDS},
        }


def _flat(identity: dict[str, Any]) -> dict[str, Any]:
    flat = {"fingerprint": identity["fingerprint"], **identity["recipe"], **identity["selection"]}
    return {**flat, "classes": sorted(set(flat["classes"]))} if "classes" in flat else flat
