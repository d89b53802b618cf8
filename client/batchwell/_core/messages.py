"""The words of errors that several parts raise."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

_PLAIN_WORDS = {
    "Input should be": "it must be",
    "a valid integer": "a whole number",
    "a valid number": "a number",
    "a valid boolean": "true or false",
    "less than or equal to": "at most",
    "greater than or equal to": "at least",
}


def differences(stored: Mapping[str, Any], ours: Mapping[str, Any]) -> str:
    """Name each setting that was stored with another value. An absent one has its default."""
    return "; ".join(
        f"{name}={stored.get(name, 'default')}, not {ours.get(name, 'default')}"
        for name in {**ours, **stored}
        if stored.get(name) != ours.get(name)
    )


def explain(error: ValidationError) -> str:
    """Put pydantic's findings in one line that names each parameter and its value."""
    reasons: dict[object, str] = {}
    for finding in error.errors():
        reason = finding["msg"].removeprefix("Value error, ").partition(", unable to ")[0]
        for theirs, ours in _PLAIN_WORDS.items():
            reason = reason.replace(theirs, ours)
        if name := next(iter(finding["loc"]), None):
            reason = f"{name}={finding['input']!r:.80}: {reason}"
        # Only the first is sure: a list whose one item is wrong is also called too short.
        reasons.setdefault(name, reason)
    return "; ".join(list(reasons.values())[:5])
