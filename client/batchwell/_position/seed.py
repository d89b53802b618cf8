"""A loader's seed: the one that was given, or a loaded state's, or on a training split torch's."""

import hashlib
import sys
import time
from collections import Counter

from batchwell._position.group import Group
from batchwell.errors import InvalidInput

_SEEDED_BELOW = 2**32  # an unseeded generator starts from 64 random bits
_WAIT_SECONDS, _POLL_SECONDS = 10, 0.01

_loaders_made: Counter[str] = Counter()


class Seed:
    """In a group it is rank 0's, which leaves a note of it when it reads it.

    Another rank may get there first, and cannot wait for long, since it may only be looking at a
    batch alone. It then guesses, and the ranks compare once the pass counts.
    """

    def __init__(self, given: int | None, from_torch: bool, loader: str) -> None:
        """`loader` describes it in the same words on every rank."""
        self.is_given, self._from_torch = given is not None, from_torch and given is None
        self._value = None if self._from_torch else given or 0
        self._guess: int | None = None
        self._announced = False
        self._torchs: int | None = None  # as this rank saw it at its forecast, or as it read it
        name = hashlib.sha256(loader.encode()).hexdigest()[:16]
        _loaders_made[name] += self._from_torch
        self._key = f"seed/{name}/{_loaders_made[name]}"

    def forecast(self, group: Group | None) -> None:
        """Tell the others what the seed will be, unless torch is seeded again."""
        if group and self._value is None and self._torchs is None:
            self._torchs = _torchs_seed()
            if group.rank == 0:
                group.first(f"{self._key}/forecast", str(_counted(self._torchs)))

    def read(self, group: Group | None) -> int:
        if self._value is None:
            self.forecast(group)
            if group and group.rank:
                return self._rank_0s(group)
            self._torchs = _torchs_seed()
            self._value = _counted(self._torchs)
        if group and group.rank == 0 and not self._announced:
            self._announced = True
            group.first(self._key, str(self._value))
        return self._value

    def for_a_state(self, group: Group | None) -> int:
        """A state in a pass's first step has the seed that the pass guessed."""
        return self._guess if self._value is None and self._guess is not None else self.read(group)

    def read_without_group(self) -> int:
        """For ranks that share an epoch and cannot compare. Theirs may be seed + rank."""
        seed = self.read(None)
        if self._from_torch and self._torchs == seed:
            raise InvalidInput(
                f"torch is seeded with {seed}, and ranks that are not a whole torch.distributed "
                "group cannot tell whether they all are: give every rank's loader the same seed="
            )
        return seed

    def keep(self, seed: int) -> None:
        """A pass with this seed has counted."""
        self._value = seed if self._value is None else self._value

    def load(self, seed: int) -> None:
        self._value, self._from_torch = seed, False

    def _rank_0s(self, group: Group) -> int:
        # If this rank has not been seeded since its forecast, then nor has rank 0.
        trusts_forecast = self._torchs == _torchs_seed()
        deadline = time.monotonic() + _WAIT_SECONDS
        while (note := group.read(self._key)) is None:
            forecast = trusts_forecast and group.read(f"{self._key}/forecast")
            if forecast or time.monotonic() > deadline:
                self._guess = int(forecast) if forecast else _counted(_torchs_seed())
                return self._guess
            time.sleep(_POLL_SECONDS)
        self._value = int(note)
        return self._value


def _torchs_seed() -> int:
    torch = sys.modules.get("torch")
    return torch.initial_seed() if torch else _SEEDED_BELOW


def _counted(seed: int) -> int:
    return seed if seed < _SEEDED_BELOW else 0
