"""Divides a transform between the service and the trainer."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from batchwell._core.protocol.descriptions import OperationInfo
from batchwell._core.recipe import Recipe
from batchwell._planning.transforms.local import LocalSteps
from batchwell._planning.transforms.steps import UnknownStep, flatten
from batchwell._planning.transforms.translation import Translation, Translator
from batchwell.errors import InvalidInput, TooLarge

Planned = TypeVar("Planned")

log = logging.getLogger("batchwell")

_USE_A_DATASET = "client.dataset takes any transform, and runs such steps itself"
_NOT_ABOUT_IMAGES = {"one_hot"}


class Division:
    """A transform's steps, and the recipe for each number of them up to the first unknown one."""

    def __init__(
        self, options: Mapping[str, Any], operations: Mapping[str, OperationInfo], channels: int
    ) -> None:
        if not callable(transform := options["transform"]):
            raise InvalidInput(f"transform={transform!r:.80}: give one callable, such as a Compose")
        self._options = options
        self._steps = list(flatten(transform))
        self._translations: list[Translation] = []
        self._why_unknown = ""
        try:
            for translation in Translator(operations).translations(self._steps, channels):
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
                f"{self._why_unknown}. {_USE_A_DATASET}"
            )
        if last.image == "PIL":
            raise InvalidInput(
                "transform: it has no tensor step, and a batch cannot hold PIL images. Add "
                "ToTensor(), or use client.dataset"
            )
        try:
            return plan({**self._options, **last.fields})
        except InvalidInput as error:
            if not str(error).startswith("ops"):
                raise
            raise InvalidInput(f"transform: {error}. {_USE_A_DATASET}") from None

    def longest(
        self, plan: Callable[[Mapping[str, Any]], Planned]
    ) -> tuple[Planned, LocalSteps | None]:
        """Plan as many steps as the service accepts, and return the rest with that plan."""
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
                planned = self._plan_part(plan, translation)
                break
            except (InvalidInput, TooLarge) as refusal:
                if not translation.steps or beside or str(refusal).startswith("augment"):
                    raise
                why = str(refusal)
        if rest:
            log.warning(
                "the service runs %d of the transform's %d steps, and this process the rest, from "
                "%s on (%s)",
                translation.steps,
                len(self._steps),
                self._name(translation.steps),
                why,
            )
        wraps = translation.image == "tv_tensor" and self._options.get("framework") != "numpy"
        local = rest or wraps or translation.image == "PIL"
        return planned, LocalSteps(translation.image, rest) if local else None

    def _plan_part(
        self, plan: Callable[[Mapping[str, Any]], Planned], translation: Translation
    ) -> Planned:
        options = {**self._options, **translation.fields}
        try:
            return plan(options)
        except (InvalidInput, TooLarge) as refusal:
            if translation.dtype != "uint8" or self._given - _NOT_ABOUT_IMAGES:
                raise
            try:  # a dataset's items, unlike a batch, need not have one shape
                return plan({**options, "wire": "ragged"})
            except InvalidInput:
                raise refusal from None

    def _name(self, place: int) -> str:
        step = self._steps[place]
        return f"{getattr(step, '__name__', type(step).__name__)} (step {place + 1})"
