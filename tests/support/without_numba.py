"""A trainer with the base install."""

from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def trainer_without_numba():
    """test_install.py has a real one."""
    with (
        patch("batchwell._delivery.cpu.has_kernels", return_value=False),
        patch("batchwell._planning.planner.has_kernels", return_value=False),
    ):
        yield
