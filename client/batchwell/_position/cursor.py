"""Where a loader is, and where its next pass begins. docs/training.md has the rules in prose.

    The last pass that counted    The next pass starts             After set_epoch(e)
    ----------------------------  -------------------------------  -----------------------
    none, or one that raised, or  at the position. If no step is   at the position if that
    a state was loaded since      left there, as in the row below  is in e, else at e, 0
    ended, or was left early      at 0 of the next epoch with      at e, 0
                                  `advance`, else of the same one

An endless loader always goes on at the position, and ignores `set_epoch`.

A pass counts when it is asked for a second batch, or ends. One that is closed before is a look.
Nothing tells the two apart at their first batch, so a look after a look gets the same batch again.
That second look moves the loader on, and so does each further one in a row.

An open pass falls behind when another counts, or a state is loaded. One more batch from it is like
a look, as from an iterator kept for previews. With a second in a row, or its end, it counts again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from batchwell._core.protocol.plan import Plan
from batchwell._core.protocol.schedule import Position, Schedule
from batchwell._core.protocol.selection import Selection
from batchwell._core.scopes import scope
from batchwell.errors import InvalidInput

_LOADED = (
    "a state was loaded after this iterator began, and it would go on from its old place: "
    "call iter(loader) after load_state_dict"
)
_SAVED = (
    "a state was saved that holds the position of another loop over this loader, and not this "
    "one's: give one of the two a loader of its own"
)


@dataclass(frozen=True)
class _Mark:
    """What decides where the next pass starts."""

    position: Position | None = None  # None until a pass or a state moves it
    continues: bool = True  # the first row of the table
    named_epoch: int | None = None


@dataclass(eq=False)
class Pass:
    """One iterator, from its first `next` on."""

    start: Position
    position: Position  # after the last batch that it gave
    namings: int  # calls of `set_epoch` before it began
    follows_a_look: bool
    counts: bool = False
    behind: int = 0  # the batches in a row that it must be asked for, to count again
    why_not: str = ""  # it may never count again


class Cursor:
    """A loader's position. Methods take the selection as sharded now, which sets a step's size."""

    def __init__(self, plans: Sequence[Plan], advance: bool, has_local_steps: bool = False) -> None:
        """`plans` are those of the loader's views."""
        self._first, self._plan, self._advance = plans[0].selection, plans[0], advance
        # An evaluation after two looks must not lack a batch, so there each look takes an epoch.
        self._looks_continue = self._first.is_training and bool(self._first.augment)
        may_be_random = has_local_steps or any(plan.is_random for plan in plans)
        self._epochs_differ = self._first.shuffle or may_be_random
        self._mark = _Mark()
        self._open: list[Pass] = []
        self._loop: Pass | None = None  # the open pass whose position a state holds
        self._looked = False
        self._before_looks: _Mark | None = None  # if looks in a row have moved the mark
        self._inner_looks: _Mark | None = None  # how far those in this step of the loop have got
        self._last_named: int | None = None
        self._namings = self.passes_begun = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": [], "_loop": None, "_inner_looks": None}

    def name_epoch(self, epoch: int) -> None:
        if self._first.endless:
            return
        epoch = Selection(epoch=epoch).epoch
        if epoch != self._last_named:  # a new epoch takes back what looks have used of it
            self._set(self._before_looks or self._mark)
        self._mark, self._last_named = replace(self._mark, named_epoch=epoch), epoch
        self._inner_looks, self._namings = None, self._namings + 1

    def load(self, position: Position) -> None:
        self._set(_Mark(position))
        self._loop = self._last_named = None
        for each in self._open:
            each.behind, each.why_not = 2, _LOADED

    def position(self, sharded: Selection) -> Position:
        """Return what a state holds: the next pass's start, if `set_epoch` has named another."""
        for each in self._open:
            each.why_not = each.why_not or (_SAVED if each.behind else "")
        if self._loop and self._mark.named_epoch in (None, self._loop.position.epoch):
            return self._loop.position
        if self._mark.named_epoch is not None:
            return self._next_start(self._mark, sharded)
        return self._position(self._mark, sharded)

    @scope
    def a_pass(self, sharded: Selection, begun_before: int) -> Iterator[Pass]:
        """`begun_before` is `passes_begun` when the iterator was made."""
        if self._loop and self.passes_begun > begun_before:
            self._lead(self._loop)  # side by side, as in zip(loader, loader): each gets an epoch
        start = self._next_start(self._inner_looks or self._mark, sharded)
        ours = Pass(start, start, self._namings, self._looked)
        if not self._loop or self._mark.named_epoch not in (None, self._loop.position.epoch):
            self._loop = ours
        self._open.append(ours)
        self.passes_begun += 1
        try:
            yield ours
        except GeneratorExit:
            if not (ours.counts or ours.behind):
                self._end_look(ours)
            raise
        except BaseException:
            if ours.counts and not ours.behind:
                self._lead(ours, continues=True)
            raise
        else:
            if ours.why_not != _LOADED:
                self._lead(ours)
        finally:
            self._open.remove(ours)
            if self._loop is ours:
                self._loop = self._inner_looks = None

    def give(self, ours: Pass, position: Position) -> None:
        ours.position = position
        if ours.counts and not ours.behind:
            self._lead(ours)

    def go_on(self, ours: Pass) -> None:
        """The pass has been asked for another batch."""
        ours.counts = True
        if ours.behind > 1:
            ours.behind -= 1
        else:
            self._lead(ours)

    def _lead(self, ours: Pass, continues: bool = False) -> None:
        """Have the state hold this pass's position, and the next pass follow on from it."""
        if ours.why_not:
            raise InvalidInput(ours.why_not)
        self._set(self._after(ours, continues))
        self._loop = ours
        for each in self._open:
            each.behind = 0 if each is ours else 2

    def _set(self, mark: _Mark) -> None:
        self._mark, self._looked = mark, False
        self._before_looks = self._inner_looks = None

    def _end_look(self, ours: Pass) -> None:
        self._looked = True
        if not (ours.follows_a_look and (self._looks_continue or self._epochs_differ)):
            return
        moved = self._after(ours, self._looks_continue)
        if self._loop is ours:
            self._before_looks, self._mark = self._before_looks or self._mark, moved
        elif self._loop:
            self._inner_looks = moved

    def _after(self, ours: Pass, continues: bool) -> _Mark:
        """The pass uses up the name of its epoch, but not one that was given since."""
        named_since = self._mark.named_epoch if ours.namings != self._namings else None
        return _Mark(ours.position, continues, named_since)

    def _position(self, mark: _Mark, sharded: Selection) -> Position:
        start = mark.position or Position(self._first.epoch, self._first.offset)
        return self._schedule(sharded, start).position(0 if mark.position else self._first.step)

    def _schedule(self, sharded: Selection, start: Position) -> Schedule:
        return self._plan.schedule(sharded.model_copy(update=start._asdict()))

    def _next_start(self, mark: _Mark, sharded: Selection) -> Position:
        position, named = self._position(mark, sharded), mark.named_epoch
        if named is not None:
            return position if mark.continues and named == position.epoch else Position(named, 0)
        if sharded.endless or (mark.continues and self._schedule(sharded, position).steps):
            return position
        return Position(position.epoch + self._advance, 0)
