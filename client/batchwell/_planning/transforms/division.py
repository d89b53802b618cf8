"""Divides a transform between the service and the trainer."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from batchwell._core.protocol.descriptions import OperationInfo
from batchwell._core.recipe import Recipe
from batchwell._planning.transforms.description import describe, name_of
from batchwell._planning.transforms.local import LocalSteps
from batchwell._planning.transforms.steps import UnknownStep, flatten
from batchwell._planning.transforms.translation import Translation, Translator
from batchwell.errors import InvalidInput, TooLarge

Planned = TypeVar("Planned")

log = logging.getLogger("batchwell")

_ONLY_THE_SERVICES = "A processor holds only steps that the service runs"
_NO_ONE_SHAPE = "ops: a batch has one shape"
_FINAL = "augment", "buckets", "columns"  # refusals that running a step here would only hide
_NOT_ABOUT_IMAGES = {"one_hot"}


class Division:
    """A transform's steps, and the recipe for each number of them up to the first unknown one."""

    def __init__(
        self, options: Mapping[str, Any], operations: Mapping[str, OperationInfo], channels: int
    ) -> None:
        if not callable(transform := options["transform"]):
            raise InvalidInput(f"transform={transform!r:.80}: give one callable, such as a Compose")
        self._options, exact = options, bool(options.get("exact"))
        self._steps = list(flatten(transform))
        self._translations: list[Translation] = []
        self._why_unknown = ""
        try:
            for translation in Translator(operations, exact).translations(self._steps, channels):
                self._translations.append(translation)
        except UnknownStep as unknown:
            self._why_unknown = str(unknown)
        self._given = {name for name, value in Recipe.among(options).items() if value is not None}
        fields = self._translations[-1].fields
        excluded = {"ops", *fields} & self._given
        if "mean" in fields:  # these would change the range that Normalize was written for
            excluded |= {"logit", "low", "high"} & self._given
        if options.get("dtype") == "uint8":  # it would undo ToTensor
            excluded.add("dtype")
        if options.get("recipe"):
            excluded.add("recipe")
        if excluded:
            raise InvalidInput(f"transform and {min(excluded)} exclude each other: give only one")

    def whole(self, plan: Callable[[Mapping[str, Any]], Planned]) -> Planned:
        """Plan all the steps on the service, or say which one it cannot run."""
        last = self._translations[-1]
        if self._why_unknown:
            raise InvalidInput(
                f"transform: the service cannot run {self._name(last.steps)}, since "
                f"{self._why_unknown}. {_ONLY_THE_SERVICES}"
            )
        self._refuse_pil_result()
        try:
            return plan({**self._options, **last.fields})
        except InvalidInput as error:
            if not str(error).startswith("ops"):
                raise
            raise InvalidInput(f"transform: {error}. {_ONLY_THE_SERVICES}") from None

    def longest(
        self, plan: Callable[[Mapping[str, Any]], Planned], batched: bool
    ) -> tuple[Planned, LocalSteps | None]:
        """Plan as many steps as the service accepts, and return the rest with that plan.

        The results are `batched` in a loader, and stay apart in a dataset.
        """
        if batched:
            self._refuse_pil_result()
        # These would apply half way through, where nobody would expect them.
        beside = sorted(self._given - _NOT_ABOUT_IMAGES)
        if self._options.get("log_det"):
            beside.append("log_det")
        why = self._why_unknown
        for translation in reversed(self._translations):
            rest = tuple(self._steps[translation.steps :])
            if beside and rest:
                raise InvalidInput(
                    f"{beside[0]} needs the service to run the whole transform, and it cannot run "
                    f"{self._name(translation.steps)} ({why}): leave one of them out"
                )
            try:
                planned = self._plan_part(plan, translation, batched)
                break
            except (InvalidInput, TooLarge) as refusal:
                if not translation.steps or beside or str(refusal).startswith(_FINAL):
                    raise
                why = str(refusal)
                if batched and not rest and self._would_fail_here_too(refusal):
                    raise type(refusal)(f"transform: {why}") from None
        if rest and not (self._options.get("views") and self._options.get("view")):
            log.warning(
                "the service runs %d of the transform's %d steps, and %s the rest, from %s on (%s)",
                translation.steps,
                len(self._steps),
                "the loader" if batched else "this process",
                self._name(translation.steps),
                why,
            )
        if batched:
            described = tuple(map(describe, rest))
            return planned, LocalSteps(translation.image, rest, described) if rest else None
        wraps = translation.image == "tv_tensor" and self._options.get("framework") != "numpy"
        local = rest or wraps or translation.image == "PIL"
        return planned, LocalSteps(translation.image, rest) if local else None

    def _refuse_pil_result(self) -> None:
        if not self._why_unknown and self._translations[-1].image == "PIL":
            raise InvalidInput(
                "transform: it has no tensor step, and a batch cannot hold PIL images. Add "
                "ToTensor(), or use client.dataset"
            )

    def _would_fail_here_too(self, refusal: Exception) -> bool:
        return str(refusal).startswith(_NO_ONE_SHAPE) and self._options.get("batch_size") != 1

    def _plan_part(
        self, plan: Callable[[Mapping[str, Any]], Planned], translation: Translation, batched: bool
    ) -> Planned:
        options = {**self._options, **translation.fields}
        untouched = translation.image == "PIL" and not translation.ops
        if batched and untouched and options.get("wire") in (None, "auto"):
            with suppress(InvalidInput):  # if they are stored as pixels
                return plan({**options, "wire": "files"})
        try:
            return plan(options)
        except (InvalidInput, TooLarge) as refusal:
            if translation.dtype != "uint8" or self._given - _NOT_ABOUT_IMAGES:
                raise
            if batched and translation.steps == len(self._steps):
                raise
            try:  # a dataset's items, and what local steps are given, need not have one shape
                return plan({**options, "wire": "ragged"})
            except InvalidInput:
                raise refusal from None

    def _name(self, place: int) -> str:
        return f"{name_of(self._steps[place])} (step {place + 1})"
