"""Every operation, by name. They are found by listing the folders of their kinds."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator

from batchwell._core.protocol.descriptions import ArgumentInfo, OperationInfo
from batchwell_service.engine.ops import choice, colour, erasing, geometry
from batchwell_service.engine.ops.operation import Operation


def _find() -> Iterator[type[Operation]]:
    for kind in (geometry, colour, choice, erasing):
        for found in pkgutil.iter_modules(kind.__path__, f"{kind.__name__}."):
            for _, member in inspect.getmembers(
                importlib.import_module(found.name), inspect.isclass
            ):
                if "example" in vars(member) and issubclass(member, Operation):
                    yield member


OPERATIONS = {operation.__name__: operation for operation in _find()}


def example(name: str) -> str:
    operation = OPERATIONS[name]
    return ", ".join(filter(None, (f"{name}({operation.example})", operation.after_example)))


def describe(name: str) -> OperationInfo:
    operation = OPERATIONS[name]
    return OperationInfo(
        kind=operation.__module__.split(".")[-2],
        description=inspect.cleandoc(operation.__doc__ or "").partition("\n")[0],
        random=operation.random,
        example=example(name),
        arguments=[
            ArgumentInfo(name=argument, required=True)
            if field.is_required()
            else ArgumentInfo(name=argument, required=False, default=field.default)
            for argument, field in operation.model_fields.items()
        ],
    )
