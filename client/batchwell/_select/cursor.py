"""Where a loader is, and where its next pass begins. docs/training.md has the rules in prose.

    State       Entered by                  The next pass starts            After set_epoch(e)
    ----------  --------------------------  ------------------------------  -----------------------
    continuing  a new loader, a loaded      at the position. If no step is  at the position if that
                state, a pass that raised   left there, as after a pass     is in e, else at e, 0
    passed      a pass that began, whether  at 0 of the next epoch with     at e, 0
                it ended or was left early  `advance`, else of the same one

An endless loader is always continuing, and ignores `set_epoch`.

A saved state holds the position. If `set_epoch` has named another epoch than that of a pass under
way, it holds the start of the next pass instead.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ValidationError

from batchwell._protocol.selection import Count, Selection
from batchwell._select.position import Position
from batchwell._select.read_ahead import warn_if_lightning_reads_ahead
from batchwell._select.repeats import RepeatWatch
from batchwell._views import Views
from batchwell.errors import StateMismatch, differences, explain

STATE_VERSION = 1


class _State(BaseModel):
    """What `state_dict` returns, as it is checked on loading."""

    version: int
    epoch: Count
    offset: Count
    fingerprint: str
    recipe: dict[str, Any]
    selection: dict[str, Any]


class Cursor:
    """A loader's position. Methods take the selection as sharded now, which sets a step's size."""

    def __init__(self, views: Views, advance: bool | None) -> None:
        self._plan, self._views = views.each[0].fetcher.plan, views
        selection = self._plan.selection
        random_ops = any(each.fetcher.plan.random_ops for each in views.each)
        by_default = selection.split == "train" or random_ops or selection.weighted
        self._advances = by_default if advance is None else advance
        self._repeats = RepeatWatch(
            self._plan, watch_second_pass=advance is None and not by_default
        )
        self._reached: Position | None = None  # None until a pass or a state moves it
        self._continues = True  # "continuing" in the table above, or else "passed"
        self._named_epoch: int | None = None
        self._loads = self._open_passes = 0

    def name_epoch(self, epoch: int) -> None:
        if not self._plan.selection.endless:
            self._named_epoch = Selection(epoch=epoch).epoch

    @contextmanager
    def a_pass(self, sharded: Selection) -> Iterator[tuple[Position, Callable[[Position], None]]]:
        """Give where the pass starts, and a function for it to say where it has got to."""
        loads, start = self._loads, self._next_start(sharded)
        if sharded.endless:
            warn_if_lightning_reads_ahead()
        else:
            self._repeats.note_pass(
                start, named=self._named_epoch is not None, resumed=self._continues
            )

        def reach(position: Position) -> None:
            self._repeats.note_position(start, position)
            if self._loads == loads:  # an iterator from before a load must not undo it
                self._reached, self._continues = position, False

        reach(start)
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
        if changed := differences(theirs, ours):
            raise StateMismatch(
                f"the state was saved with {changed}: "
                "give the loader the state's values, or start it afresh"
            )
        self._reached = Position(state.epoch, state.offset)
        self._continues, self._named_epoch = True, None
        self._loads += 1

    def _position(self, sharded: Selection) -> Position:
        first = self._plan.selection
        skipped = first.offset + first.step * sharded.global_batch_size
        position = self._reached or Position(first.epoch, skipped)
        return position.wrapped(self._plan.samples) if first.endless else position

    def _next_start(self, sharded: Selection) -> Position:
        position, named = self._position(sharded), self._named_epoch
        if named is not None:
            return position if self._continues and named == position.epoch else Position(named, 0)
        steps_left = sharded.model_copy(update=position._asdict()).count_steps(self._plan.samples)
        if sharded.endless or (self._continues and steps_left):
            return position
        return Position(position.epoch + self._advances, 0)

    def _identity(self) -> dict[str, Any]:
        """Defaults are left out, so that a field added later does not void an old state."""
        return {
            "fingerprint": self._plan.fingerprint,
            "recipe": self._plan.recipe.changed(),
            "selection": {**self._plan.selection.identity(), **self._views.identity()},
        }


def _flat(identity: dict[str, Any]) -> dict[str, Any]:
    flat = {"fingerprint": identity["fingerprint"], **identity["recipe"], **identity["selection"]}
    return {**flat, "classes": sorted(set(flat["classes"]))} if "classes" in flat else flat
