"""Tells a passing lack of descriptors or memory from a fault that will last."""

import errno

from batchwell.errors import Busy

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)


def raise_if_shortage(error: BaseException) -> None:
    """Raise `Busy`, which clients retry, if the same request may work in a moment."""
    if isinstance(error, OSError) and error.errno in _SHORTAGES:
        raise Busy(f"the service is short of resources ({error.strerror}): ask again") from error
