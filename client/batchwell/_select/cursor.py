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
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from batchwell._protocol.plan import Plan
from batchwell._protocol.selection import Selection
from batchwell._select.position import Position
from batchwell.errors import InvalidInput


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
    loads: int  # the cursor's counts when it began
    namings: int
    follows_a_look: bool
    counts: bool = False
    leads: bool = False  # whether the next pass follows on from it
    left_out_of_a_state: bool = False


class Cursor:
    """A loader's position. Methods take the selection as sharded now, which sets a step's size."""

    def __init__(self, plan: Plan, advance: bool) -> None:
        self._first, self._samples, self._advance = plan.selection, plan.samples, advance
        # An evaluation after two looks must not lack a batch, so there each look takes an epoch.
        self._looks_continue = self._first.is_training and bool(self._first.augment)
        self._mark = _Mark()
        self._open: list[Pass] = []
        self._loop: Pass | None = None  # the open pass whose position a state holds
        self._looked = False
        self._inner_looks: _Mark | None = None  # how far those in this step of the loop have got
        self._loads = self._namings = self.passes_begun = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": [], "_loop": None, "_inner_looks": None}

    def name_epoch(self, epoch: int) -> None:
        if not self._first.endless:
            self._mark = replace(self._mark, named_epoch=Selection(epoch=epoch).epoch)
            self._inner_looks, self._namings = None, self._namings + 1

    def load(self, position: Position) -> None:
        self._mark, self._loop, self._inner_looks = _Mark(position), None, None
        self._looked, self._loads = False, self._loads + 1

    def position(self, sharded: Selection) -> Position:
        """Return what a state holds: the next pass's start, if `set_epoch` has named another."""
        for each in self._open:
            each.left_out_of_a_state |= each.counts and each is not self._loop
        if self._loop and self._mark.named_epoch in (None, self._loop.position.epoch):
            return self._loop.position
        if self._mark.named_epoch is not None:
            return self._next_start(self._mark, sharded)
        return self._position(self._mark, sharded)

    @contextmanager
    def a_pass(self, sharded: Selection, begun_before: int) -> Iterator[Pass]:
        """`begun_before` is `passes_begun` when the iterator was made."""
        if self._loop and self.passes_begun > begun_before and not self._loop.leads:
            self._lead(self._loop)  # side by side, as in zip(loader, loader): each gets an epoch
        start = self._next_start(self._inner_looks or self._mark, sharded)
        ours = Pass(start, start, self._loads, self._namings, self._looked)
        if not self._loop or self._mark.named_epoch not in (None, self._loop.position.epoch):
            self._loop = ours
        self._open.append(ours)
        self.passes_begun += 1
        try:
            yield ours
        except GeneratorExit:
            self._close(ours)
            raise
        except BaseException:
            if ours.counts:
                self._lead(ours, continues=True)
            raise
        else:
            self._lead(ours)
        finally:
            self._open.remove(ours)
            if self._loop is ours:
                self._loop = self._inner_looks = None

    def give(self, ours: Pass, position: Position) -> None:
        ours.position = position
        if ours.leads:
            self._lead(ours)

    def go_on(self, ours: Pass) -> None:
        """The pass has been asked for another batch."""
        if ours.loads != self._loads:  # an iterator from before a load must not undo it
            ours.counts = True
            return
        if ours.left_out_of_a_state:
            raise InvalidInput(
                "a state was saved while a second loop ran inside this one, and it holds that "
                "loop's position: give the inner loop a loader of its own"
            )
        # After another pass has taken over, it must again take two batches in a row to lead.
        ours.leads = self._loop is ours or not ours.counts
        ours.counts, self._loop = True, ours
        if ours.leads:
            self._lead(ours)

    def _lead(self, ours: Pass, continues: bool = False) -> None:
        if ours.loads == self._loads:
            self._mark, ours.leads = self._after(ours, continues), True
            self._looked, self._inner_looks = False, None

    def _close(self, ours: Pass) -> None:
        if ours.loads != self._loads:
            return
        if ours.counts:
            if self._loop is ours:
                self._lead(ours)
            return
        self._looked = True
        if ours.follows_a_look and self._loop is ours:
            self._mark = self._after(ours, self._looks_continue)
        elif ours.follows_a_look and self._loop:
            self._inner_looks = self._after(ours, self._looks_continue)

    def _after(self, ours: Pass, continues: bool) -> _Mark:
        """The pass uses up the name of its epoch, but not one that was given since."""
        named_since = self._mark.named_epoch if ours.namings != self._namings else None
        return _Mark(ours.position, continues, named_since)

    def _position(self, mark: _Mark, sharded: Selection) -> Position:
        first = self._first
        skipped = first.offset + first.step * sharded.global_batch_size
        position = mark.position or Position(first.epoch, skipped)
        return position.wrapped(self._samples) if first.endless else position

    def _next_start(self, mark: _Mark, sharded: Selection) -> Position:
        position, named = self._position(mark, sharded), mark.named_epoch
        if named is not None:
            return position if mark.continues and named == position.epoch else Position(named, 0)
        steps_left = sharded.model_copy(update=position._asdict()).count_steps(self._samples)
        if sharded.endless or (mark.continues and steps_left):
            return position
        return Position(position.epoch + self._advance, 0)
