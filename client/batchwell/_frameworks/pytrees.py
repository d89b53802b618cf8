"""Makes `Batch` a pytree for torch and JAX, without importing either."""

import sys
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
    def flatten(node: Any) -> tuple[list[Any], Any]:
        values = node.as_dict()
        return list(values.values()), (tuple(values), node.columns)

    def unflatten(children: Any, context: Any) -> Any:
        return cls.from_dict(dict(zip(context[0], children, strict=True)), context[1])

    if for_jax:
        register(cls, flatten, lambda context, children: unflatten(children, context))
    else:
        register(cls, flatten, unflatten)
