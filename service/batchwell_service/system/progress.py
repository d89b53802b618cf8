"""How a long task tells of its progress."""

from collections.abc import Callable

Report = Callable[[int, int | None], None]  # bytes done, and in all as far as is known
