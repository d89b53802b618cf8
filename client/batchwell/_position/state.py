"""What `state_dict` returns: a position, and all that decides which bytes follow it."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from pydantic import BaseModel, ValidationError

from batchwell._core.messages import differences, explain
from batchwell._core.protocol.schedule import Position
from batchwell._core.protocol.selection import Count, Offset, Selection
from batchwell._core.recipe import Augmentation, Recipe
from batchwell._core.schema import LABEL
from batchwell._planning.views import Views
from batchwell.errors import InvalidInput, StateMismatch

STATE_VERSION = 1

_AUGMENTATIONS = Recipe.marked(Augmentation)
_ONLY_IF_SET = "bucket_offsets", "local_steps"


class State(BaseModel):
    """Defaults are left out, so that a field added later does not void an old state."""

    version: int
    epoch: Count
    offset: Count
    bucket_offsets: list[Offset] | None = None
    fingerprint: str
    hashes: dict[str, str] = {}
    recipe: dict[str, Any]
    selection: dict[str, Any]
    local_steps: list[str] = []  # ranks do not compare these: a step may hold its rank

    @classmethod
    def of(cls, views: Views, position: Position, seed: int) -> "State":
        plan = views.each[0].fetcher.plan
        selection = plan.selection.model_copy(update={"seed": seed})
        return cls(
            version=STATE_VERSION,
            **position._asdict(),
            fingerprint=plan.fingerprint,
            hashes=plan.hashes,
            recipe=plan.recipe.changed(),
            selection={**selection.identity(), **views.identity()},
            local_steps=views.local_steps,
        )

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> "State":
        if isinstance(fields, Mapping) and fields.get("version", STATE_VERSION) != STATE_VERSION:
            raise StateMismatch(f"the state has version {fields['version']!r}: upgrade batchwell")
        try:
            return cls.model_validate(cls.model_validate(fields).model_dump(mode="json"))
        except ValidationError as error:
            raise StateMismatch(f"this is not a loader's state: {explain(error)}") from None

    @property
    def position(self) -> Position:
        return Position(self.epoch, self.offset, tuple(self.bucket_offsets or ()) or None)

    @property
    def seed(self) -> int:
        try:
            return Selection(seed=self.selection.get("seed")).seed
        except InvalidInput as error:
            raise StateMismatch(f"this is not a loader's state: {error}") from None

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude={name for name in _ONLY_IF_SET if not getattr(self, name)})

    def flat(self) -> dict[str, Any]:
        flat = {"fingerprint": self.fingerprint, **self.recipe, **self.selection}
        if "classes" in flat:
            flat["classes"] = sorted(set(flat["classes"]))
        return {**flat, **self.position._asdict()}

    def check_resumes_in(self, ours: "State") -> None:
        saved, wanted = self.flat(), ours.flat()
        in_both = self.hashes.keys() & ours.hashes.keys()
        may_have_variants = in_both - {LABEL}
        if not (may_have_variants or _AUGMENTATIONS.keys() & {*saved, *wanted}):  # no byte changes
            saved["augment"] = wanted["augment"]
        if changed := differences(saved, wanted):
            raise StateMismatch(
                f"the state was saved with {changed}: "
                "give the loader the state's values, or start it afresh"
            )
        for theirs, own in zip_longest(self.local_steps, ours.local_steps, fillvalue="none"):
            if theirs != own:
                raise StateMismatch(
                    f"the state was saved with the local step {theirs}, not {own}: give the loader "
                    "the same transform, or start it afresh. To go on with this one, set "
                    "state['local_steps'] = loader.state_dict().get('local_steps', [])"
                )
        for column in sorted(name for name in in_both if self.hashes[name] != ours.hashes[name]):
            raise StateMismatch(
                f"the state was saved with other {'class names' if column == LABEL else column}: "
                "give the loader fingerprint=state['fingerprint'] and hashes=state['hashes'], or "
                "start it afresh. To go on with the new ones, delete state['hashes']"
            )
