"""Warns, once for each loader, when its passes repeat batches in a way that is seldom meant."""

import warnings

from batchwell._protocol.plan import Plan
from batchwell._select.position import Position

_TRAINERS_FRAME = 6  # this, note_pass, the cursor, contextlib, the loader's iterator, its caller


class RepeatWatch:
    """Sees each pass begin and go on."""

    def __init__(self, plan: Plan, watch_second_pass: bool) -> None:
        selection, recipe = plan.selection, plan.recipe
        augments = recipe.model_copy(update={"dequantize": "none", "gaussian": 0}).is_random(
            bool(selection.augment)
        )
        asked = {"shuffle": selection.shuffle, "augment": augments, "gaussian": recipe.gaussian}
        self._asked = [name for name in asked if asked[name] and watch_second_pass]
        self._split, self._samples = selection.split, plan.samples
        self._warned = False
        self._last_named: int | None = None
        self._unnamed_start: Position | None = None
        self._first_step: Position | None = None
        self._ran_ahead_to = -1  # the last epoch that a pass went into by itself, after a named one

    def note_pass(self, start: Position, named: bool, resumed: bool) -> None:
        if self._asked and not (named or resumed):
            self._warn(
                f"each pass over {self._split} repeats the first, in spite of "
                f"{' and '.join(self._asked)}. Give advance=True for a new epoch on each pass, or "
                "advance=False to keep this"
            )
        if (
            named
            and self._last_named is not None
            and self._last_named < start.epoch <= self._ran_ahead_to
        ):
            self._warn(
                f"set_epoch({start.epoch}) goes back to an epoch that this loader has already "
                "served, as when Lightning cycles a short loader beside a long one. "
                "There, give it endless=True, and the Trainer limit_train_batches. In a loop of "
                "your own, give advance=False, or name the epoch of every pass"
            )
        if named:
            self._last_named, self._ran_ahead_to = start.epoch, -1
        self._unnamed_start, self._first_step = None if named else start, None

    def note_position(self, start: Position, position: Position) -> None:
        if start == self._unnamed_start and position != start:
            self._first_step = self._first_step or position
            # One batch is only a look at some images, unless it is the whole epoch.
            if position != self._first_step or position.offset == self._samples:
                self._ran_ahead_to = start.epoch

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(message, stacklevel=_TRAINERS_FRAME)
