"""A service without tokens makes one for writing, which only its own user can read."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from batchwell._core.local_token import token_path
from batchwell_service.api.admission.access import Access

log = logging.getLogger("batchwell")


@contextmanager
def own_token(access: Access, port: int) -> Iterator[None]:
    if access.has_tokens:
        yield
        return
    path, token = token_path(port), secrets.token_urlsafe(32)
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, made = tempfile.mkstemp(dir=path.parent)  # with the mode 600
        with os.fdopen(descriptor, "w") as file:
            file.write(token)
        Path(made).replace(path)
        access.let_write(token)
    except OSError as error:
        log.info("nobody can write without BATCHWELL_WRITE_TOKEN, since %s", error)
    try:
        yield
    finally:
        with suppress(OSError):
            if path.read_text() == token:
                path.unlink()
