"""What `Recipe` and `Selection` share: strict validation, and their spelling in a URL."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, TypeVar, cast

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from batchwell._core.messages import explain
from batchwell.errors import InvalidInput

Item = TypeVar("Item")
Mark = TypeVar("Mark")
Group = TypeVar("Group", bound="Parameters")


def _as_sequence(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    if hasattr(value, "tolist"):  # an array or a tensor
        value = value.tolist()
    return [value] if isinstance(value, int | float) else value


CommaList = Annotated[tuple[Item, ...], Field(min_length=1), BeforeValidator(_as_sequence)]


def refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    """Raise for the first name that is not known, with the nearest one that is."""
    for name in given:
        if name not in known:
            near = get_close_matches(name[:80], known, n=1)
            way_out = f"did you mean {near[0]}?" if near else f"use {', '.join(known) or 'none'}"
            raise InvalidInput(f"unknown parameter {name[:80]!r}: {way_out}")


def spell(value: Any) -> str:
    """Write a value as a query string has it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


class Parameters(BaseModel):
    """A frozen group of query parameters. `None` or `"none"` puts one back to its default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def __init__(self, /, **fields: Any) -> None:
        refuse_unknown(fields, type(self).model_fields)
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InvalidInput(explain(error)) from None

    @model_validator(mode="before")
    @classmethod
    def _drop_cleared(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {
            name: value
            for name, value in fields.items()
            if not (value is None or (isinstance(value, str) and value == "none"))
        }

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_switch_for_number(cls, value: Any, info: ValidationInfo) -> Any:
        """pydantic would take `classes=True` for class 1, and `gaussian=True` for a sigma of 1."""
        field = cls.model_fields[info.field_name or ""]
        if field.annotation in (bool, bool | None) or (value is False and field.default == 0):
            return value
        given = _as_sequence(value)
        items = given if isinstance(given, tuple | list) else [given]
        if any(isinstance(each, bool | np.bool_) for each in items):
            raise ValueError("it takes a value, and is no switch")
        return value

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return this group's parameters from a mixed set."""
        fields = cls.model_fields
        return {name: value for name, value in options.items() if name in fields}

    @classmethod
    def pick(cls: type[Group], options: Mapping[str, Any]) -> Group:
        """Build this group from its parameters in a mixed set."""
        given = cls.among(options)
        if all(each is None or type(each) is str for each in given.values()):
            return cast(Group, _from_texts(cls, **given))
        return cls(**given)

    @classmethod
    def marked(cls, kind: type[Mark]) -> dict[str, Mark]:
        """Return the fields whose annotation carries a mark of this kind, with their marks."""
        marks = (
            (name, each) for name, field in cls.model_fields.items() for each in field.metadata
        )
        return {name: mark for name, mark in marks if isinstance(mark, kind)}

    def changed(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, ready for JSON."""
        return self.model_dump(mode="json", exclude_defaults=True)


@lru_cache(maxsize=64)
def _from_texts(group: type[Parameters], /, **texts: str | None) -> Parameters:
    """A request is read several times, and most of it is the same as the one before."""
    return group(**texts)
