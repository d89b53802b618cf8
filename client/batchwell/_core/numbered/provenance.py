"""What stored rows record about how they were made."""

import hashlib
import json
import os
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from batchwell._core.disk import file_digest
from batchwell._core.messages import differences
from batchwell.errors import InvalidInput, StateMismatch

MAX_KEY_CHARACTERS = 1024
ANOTHER_PATH = "pick another path, or delete that one"
_OPTIONAL = ("fingerprint", "key")


@dataclass(frozen=True)
class Provenance:
    """Settings that all rows share, and two names that are compared where both sides have them."""

    settings: dict[str, Any]
    fingerprint: str | None  # of the dataset
    key: str | None  # the user's name for the model

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Provenance":
        settings = json.loads(json.dumps(record))  # so that a tuple equals the list it is stored as
        fingerprint, key = (settings.pop(name, None) for name in _OPTIONAL)
        return cls(settings, fingerprint, key)

    def record(self) -> dict[str, Any]:
        return {**self.settings, "fingerprint": self.fingerprint, "key": self.key}

    def joined(
        self, stored: "Provenance", where: object, way_out: str = ANOTHER_PATH
    ) -> "Provenance":
        """Return what is true of both sides' rows together, or refuse to join them."""
        known = {name: getattr(self, name) or getattr(stored, name) for name in _OPTIONAL}
        joint = replace(self, **known)
        theirs = {name: getattr(stored, name) or known[name] for name in _OPTIONAL}
        if changed := differences({**stored.settings, **theirs}, joint.record()):
            raise StateMismatch(
                f"{where} holds samples that were made with {changed}: {way_out}. "
                "To go on with those samples, give every rank those values"
            )
        return joint


def checked_key(key: Any) -> str | None:
    """Return a key as text. Other objects are refused, since their text may hold an address."""
    if key is None:
        return None
    named = isinstance(key, str | os.PathLike | Integral) and not isinstance(key, bool)
    if not (named and 0 < len(str(key)) <= MAX_KEY_CHARACTERS):
        raise InvalidInput(
            f"key={key!r:.80}: give a whole number, a path, or a text of 1 to "
            f"{MAX_KEY_CHARACTERS:,} characters, which names the model's weights"
        )
    if isinstance(key, str | os.PathLike) and os.path.isfile(key):  # noqa: PTH113
        return f"{key} ({file_digest(Path(key), 'sha256')[:16]})"  # last.pt changes
    return str(key)


def key_of_write(key: Any) -> str | None:
    """Here a folder's files count too. That of `collect` may hold its own output."""
    text = checked_key(key)
    if not (isinstance(key, str | os.PathLike) and os.path.isdir(key)):  # noqa: PTH112
        return text
    files = sorted(path for path in Path(key).rglob("*") if path.is_file())
    digests = [(path.relative_to(key).as_posix(), file_digest(path, "sha256")) for path in files]
    return f"{text} ({hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:16]})"
