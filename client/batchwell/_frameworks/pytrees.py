"""Makes a dataclass a pytree for torch and JAX, without importing either."""

import sys
from dataclasses import fields
from typing import Any

_unregistered = {"torch.utils._pytree": True, "jax.tree_util": True}


def register_with_imported(cls: Any) -> None:
    """Register the class with each framework that has been imported since the last call."""
    for module in list(_unregistered):
        # Another thread may be half way through the import, or registering too.
        register = getattr(sys.modules.get(module), "register_pytree_node", None)
        if register and _unregistered.pop(module, False):
            _register(cls, register, for_jax=module.startswith("jax"))


def _register(cls: Any, register: Any, for_jax: bool) -> None:
    names = [field.name for field in fields(cls)]

    def flatten(node: Any) -> tuple[list[Any], None]:
        return [getattr(node, name) for name in names], None

    if for_jax:
        register(cls, flatten, lambda _, children: cls(*children))
    else:
        register(cls, flatten, lambda children, _: cls(*children))
